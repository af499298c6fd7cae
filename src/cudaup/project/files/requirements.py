"""pip's requirements format: https://pip.pypa.io/en/stable/reference/requirements-file-format/"""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlencode, urlsplit

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cudaup.project.files.project import (
    Dependency,
    Index,
    Origin,
    Project,
    Source,
    applies,
    read_text,
)
from cudaup.project.snapshot import ARCHIVES, pyproject

LONG_OPTIONS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
}
# These change how pip goes about it, and not what is installed.
_IGNORED = (
    "--prefer-binary",
    "--require-hashes",
    "--only-binary",
    "--no-binary",
    "--no-build-isolation",
    "--no-cache-dir",
    "--use-feature",
    "--trusted-host",
)
_URL = re.compile(r"[a-z][a-z0-9+]*://|file:", re.IGNORECASE)


def read(path: Path, including: tuple[Path, ...] = (), named_by: Origin | None = None) -> Project:
    if named_by and path.resolve() in including:
        raise named_by.error(f"{path} includes itself.")
    including = (*including, path.resolve())
    origins = lines(read_text(path, named_by), str(path))
    return sum((parse(origin, path.parent, including) for origin in origins), Project())


def lines(text: str, file: str) -> Iterator[Origin]:
    """The logical lines: continued ones joined, and comments and empty ones left out."""
    parts: list[str] = []
    for number, line in enumerate([*text.splitlines(), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := " ".join(" ".join(parts).split()):
                yield Origin(file, number - len(parts) + 1, joined)
            parts = []


def parse(origin: Origin, folder: Path, including: tuple[Path, ...] = ()) -> Project:
    """One logical line, whose paths start from `folder`."""
    text = re.sub(r"\$\{([A-Z0-9_]+)\}", lambda name: os.environ.get(name[1], name[0]), origin.text)
    if re.search(r"https?://[^/\s]+@", text, re.IGNORECASE):
        # The line is not quoted, and must not reach a plan, a log or a host's history.
        raise origin.error("this URL holds a login. Keep that in ~/.netrc, here and on the hosts.")
    if text.startswith("-"):
        return _option(text, origin, folder, including)
    text, *options = re.split(r" (?=--[a-z])", text)
    hashes = tuple(_hash(option, origin) for option in options if not option.startswith(_IGNORED))
    origin = replace(origin, text=origin.text.partition(" --hash")[0])
    if _is_location(text):
        return Project(sources=(_source(text, origin, folder),))
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        raise origin.error(f"{text[:100]!r} is not a requirement. {_why(text, error)}") from None
    condition = marker(requirement.marker, origin)
    if not requirement.url:
        return Project(dependencies=(Dependency(requirement, origin, hashes),))
    source = replace(
        _source(requirement.url, origin, folder),
        name=canonicalize_name(requirement.name),
        extras=tuple(sorted(requirement.extras)),
        marker=condition,
    )
    return Project(sources=(source,))


def split_extras(text: str) -> tuple[str, tuple[str, ...]]:
    found = re.fullmatch(r"(.+)\[([\w\s,.-]*)\]", text)
    return (found[1], tuple(found[2].replace(",", " ").split())) if found else (text, ())


def marker(text: Marker | str | None, origin: Origin) -> str | None:
    """An environment marker in its usual spelling, if it can be evaluated."""
    try:
        applies(text)
    except (ValueError, KeyError):
        raise origin.error(f"{str(text).strip()!r} is not an environment marker.") from None
    return str(Marker(str(text))) if text else None


def git_url(repository: str, revision: str | None, subdirectory: str | None) -> str:
    repository = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", repository)  # As scp writes it.
    url = f"git+{repository.removeprefix('git+')}" + (f"@{revision}" if revision else "")
    return url + (f"#subdirectory={subdirectory}" if subdirectory else "")


def _why(text: str, error: InvalidRequirement) -> str:
    if re.fullmatch(r"[\w.-]+ ?= ?\d\S*", text):
        return "pip's format has == where conda's has =."
    return f"{str(error).splitlines()[0]}."


def _hash(option: str, origin: Origin) -> str:
    found = re.fullmatch(r"--hash[= ]sha256:([0-9a-f]{64})", option.lower())
    if not found:
        raise origin.error(f"{option!r} is not --hash=sha256:DIGEST, the one option of a package.")
    return found[1]


def _option(text: str, origin: Origin, folder: Path, including: tuple[Path, ...]) -> Project:
    found = re.fullmatch(r"(--[\w-]*|-.?)[ =]*(.*)", text)
    assert found
    option, value = LONG_OPTIONS.get(found[1].lower(), found[1].lower()), found[2]
    if option in _IGNORED:
        return Project()
    if option == "--pre":
        return Project(prereleases=True)
    if option not in (*LONG_OPTIONS.values(), "--extra-index-url"):
        raise origin.error(f"cudaup does not take the option {option}.")
    if not value:
        raise origin.error(f"{option} needs a value.")
    if re.fullmatch(r"(['\"])[^'\"]*\1", value):
        [value] = shlex.split(value)
    if option == "--editable":
        named = re.match(r"[\w.\[\], -]+@", value)
        line = replace(origin, text=value if named or _is_location(value) else f"./{value}")
        sources = parse(line, folder).sources
        return Project(sources=tuple(replace(s, origin=origin, editable=True) for s in sources))
    if option in ("--requirement", "--constraint"):
        included = read(folder / value.replace("\\", "/"), including, origin)
        if option == "--requirement":
            return included
        limits = included.dependencies + included.constraints
        return Project(constraints=limits, indexes=included.indexes)
    if not re.fullmatch(r"https?://\S+", value, re.IGNORECASE):
        raise origin.error(
            f"{option} needs an http or https URL that the hosts can reach. "
            "A local wheel is named by its path, on a line of its own."
        )
    return Project(indexes=(Index(option, value, origin),))


def _is_location(text: str) -> bool:
    """Whether it is a path or URL with no name before it."""
    head = re.split(r"\s*[;@\[]", text)[0]
    return bool(_URL.match(text) or re.search(r"^\.|[/\\]", head) or head.endswith(ARCHIVES))


def _source(text: str, origin: Origin, folder: Path) -> Source:
    text, *markers = re.split(r" ;|; " if _URL.match(text) else ";", text, maxsplit=1)
    condition = marker("".join(markers).strip(), origin)
    location, extras = split_extras(text.strip())
    name = None
    if _URL.match(location):
        location, _, fragment = location.partition("#")
        fields = {key: values[0] for key, values in parse_qs(fragment).items()}
        if egg := re.match(r"[\w.-]+", fields.pop("egg", "")):
            name = canonicalize_name(egg[0])
        if not location.lower().startswith("file:"):
            location += f"#{urlencode(fields, safe='/')}" if fields else ""
            return Source(location, origin, name, extras, condition)
        location = unquote(urlsplit(location).path)
    path = Path(os.path.abspath(folder / location.replace("\\", "/")))
    if not os.path.exists(path):
        raise origin.error(f"there is no {path}.")
    if path.is_dir() and not (pyproject(path) or (path / "setup.py").exists()):
        raise origin.error(
            f"{path} has no pyproject.toml or setup.py. "
            "If it is a submodule, run `git submodule update --init --recursive`."
        )
    return Source(str(path), origin, name, extras, condition)
