"""uv, run on the controller to solve for a host."""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from cudaup.catalog.files import parse_toml
from cudaup.errors import BadInput, CudaupError
from cudaup.model.machine import Machine
from cudaup.project.pylock import Lock, Package

# The releases of glibc that uv has a platform for.
_MANYLINUX = (17, 28, *range(31, 41))


class Unsolved(CudaupError):
    """uv found no answer. The message is uv's own."""

    @property
    def is_conflict(self) -> bool:
        """Whether the requirements are at fault, and not the network or a build."""
        return "No solution found" in str(self)

    @property
    def unbuilt(self) -> str | None:
        """The requirement whose setup script failed here."""
        found = re.search(r"Failed to (?:download and )?build `([^`]+)`", str(self))
        was_run = re.search("build backend|Failed to resolve requirements from", str(self))
        return found[1] if found and was_run else None

    @property
    def lacks_torch(self) -> bool:
        """Whether that script imports torch, or asks for it."""
        return bool(re.search(r"No module named 'torch'|torch<0", str(self)))

    @property
    def unparsed(self) -> list[str]:
        """The releases whose metadata today's standards reject."""
        found = re.findall(r"Metadata for `(\S+)` \(v(\S+)\) could not be parsed", str(self))
        return [f"{name}=={version}" for name, version in found]

    @property
    def summary(self) -> str:
        """On one line, without its hints about uv's own flags."""
        text = re.sub(r"(?m)^\s*(error|cause): |^warning: .*", "", str(self).split("\nhint:")[0])
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        if "error sending request" in text or "Git operation failed" in text:
            url = re.search(r"https?://[^\s`)]+", text)
            return f"Could not reach {url[0] if url else 'its source'}: {lines[-1]}."
        return " ".join(lines).removeprefix("No solution found when resolving dependencies ")


@dataclass(frozen=True)
class Problem:
    python: str
    machine: Machine
    requirements: Sequence[str]
    """Lines of a requirements file, options included."""
    constraints: Sequence[str] = ()
    overrides: Sequence[str] = ()
    excluded: Sequence[str] = ()
    """Packages to leave out, whatever depends on them."""
    as_of: date | None = None
    exempt: Mapping[str, date | None] = field(default_factory=dict)
    """Packages that have a date of their own, or none."""
    metadata: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The dependencies to assume for some releases, by name==version."""
    prereleases: bool = False
    only_binary: Sequence[str] = ()
    build_constraints: Sequence[str] = ()
    preferred: Sequence[str] = ()
    """Pins to keep, as far as the rest allows."""


def solve(problem: Problem, *options: str) -> list[Package]:
    return Lock.model_validate(parse_toml(pylock(problem, *options))).packages


def pylock(problem: Problem, *options: str) -> str:
    """The answer, as the text of a pylock.toml."""
    machine = problem.machine
    assert machine.glibc
    glibc = max((minor for minor in _MANYLINUX if minor <= machine.glibc.minor), default=17)
    arguments = [
        *("pip", "compile", "requirements.in", "--output-file=pylock.toml", "--no-sources"),
        f"--python-version={problem.python}",
        f"--python-platform={machine.arch}-manylinux_2_{glibc}",
        *(f"--only-binary={name}" for name in problem.only_binary),
    ]
    if problem.prereleases:
        arguments.append("--prerelease=allow")
    if problem.as_of:
        arguments.append(f"--exclude-newer={_end_of(problem.as_of)}")
        for name, day in problem.exempt.items():
            arguments.append(f"--exclude-newer-package={name}={_end_of(day) if day else 'false'}")
    files = {"requirements.in": problem.requirements, "uv.toml": _metadata(problem.metadata)}
    if problem.preferred:
        files["pylock.toml"] = _previous_output(problem.preferred)
    for option, lines in (
        ("constraints", problem.constraints),
        # Reading a package's metadata must not download gigabytes of torch to build it with.
        ("build-constraints", ["torch<0", *problem.build_constraints]),
        ("overrides", problem.overrides),
        ("excludes", problem.excluded),
    ):
        if lines:
            files[f"{option}.txt"] = lines
            arguments.append(f"--{option}={option}.txt")
    # In a folder of its own, so that no project's [tool.uv] table changes the answer.
    with tempfile.TemporaryDirectory(prefix="cudaup-") as folder:
        for name, lines in files.items():
            Path(folder, name).write_text("\n".join(lines), "utf-8")
        _run([*arguments, *options], Path(folder))
        return Path(folder, "pylock.toml").read_text("utf-8")


def export(lock: Path, folder: Path, extras: Iterable[str], groups: Iterable[str]) -> str:
    """What a uv.lock holds for the project in `folder`, less local packages, as requirements."""
    arguments = ["export", "--frozen", "--no-default-groups", "--no-emit-local", "--no-annotate"]
    arguments += [*(f"--extra={each}" for each in extras), *(f"--group={each}" for each in groups)]
    try:
        return _run(arguments, folder)
    except Unsolved as error:
        raise BadInput(f"{lock}: {error.summary}") from None


def _run(arguments: list[str], folder: Path) -> str:
    options = ["--quiet", "--color=never", "--no-python-downloads", f"--python={sys.executable}"]
    run = subprocess.run(
        [sys.executable, "-m", "uv", *arguments, *options],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if run.returncode:
        raise Unsolved(re.sub(r"://[^/@ ]*@", "://***@", run.stderr))
    return run.stdout


def _end_of(day: date) -> str:
    return f"{day}T23:59:59Z"


def _previous_output(pins: Sequence[str]) -> list[str]:
    """Write the lock that uv is to update. Which build of a release is taken is left open."""
    lines = ['lock-version = "1.0"', 'created-by = "cudaup"', "packages = ["]
    for name, _, version in (pin.partition("+")[0].partition("==") for pin in pins):
        if version and " @ " not in name:
            lines.append(f"{{ name = {json.dumps(name)}, version = {json.dumps(version)} }},")
    return [*lines, "]"]


def _metadata(metadata: Mapping[str, Sequence[str]]) -> list[str]:
    lines = []
    for release, requirements in metadata.items():
        name, _, version = release.partition("==")
        table = {"name": name, "version": version, "requires-dist": list(requirements)}
        lines += ["[[dependency-metadata]]", *(f"{k} = {json.dumps(v)}" for k, v in table.items())]
    return lines
