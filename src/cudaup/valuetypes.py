"""The types of value that settings take: how each is parsed, and how a shell completes it."""

import os
import posixpath
import re
from collections.abc import Iterable
from datetime import date

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from cudaup import bundlefile, lockfile
from cudaup.catalog import Catalog
from cudaup.catalog.rows import series, version
from cudaup.errors import BadInput
from cudaup.model.bundle import Bundle
from cudaup.model.lock import Lock
from cudaup.model.machine import Gpu
from cudaup.model.request import NONE, SLURM, Constraint, Wave
from cudaup.spelling import nearest

_RELEASE = r"[0-9]{1,9}(\.[0-9]{1,9}){0,3}"
_LATEST = ("latest", "stable", "newest", "auto", "true")
_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}
_SECONDS = {"m": 60, "h": 3600, "d": 86400}
_SYSTEM_FOLDERS = re.compile(r"/|/usr|/(bin|boot|dev|etc|lib|lib64|proc|run|sbin|sys)(/.*)?")


class ValueType:
    metavar = "TEXT"
    """Its name in --help. LIST also takes a Python list; FILE and FOLDER complete as paths."""

    def parse(self, key: str, text: str, catalog: Catalog) -> object:
        """Turn text into the value of the Request's field, or raise BadInput."""
        raise NotImplementedError

    def completions(self, catalog: Catalog) -> Iterable[str]:
        """List the values that a shell offers. Each is one word."""
        return ()

    def spellings(self, number: float, catalog: Catalog) -> list[str]:
        """List what may have been typed, where pyinfra or Python has read it as a float."""
        return [repr(number)]


class Text(ValueType):
    """Text that matches a pattern."""

    def __init__(self, metavar: str, pattern: str, expected: str) -> None:
        self.metavar, self.pattern, self.expected = metavar, pattern, expected

    def parse(self, key: str, text: str, catalog: Catalog) -> str:
        if not re.fullmatch(self.pattern, text, re.ASCII):
            raise BadInput(f"{key}={text!r} is not {self.expected}.")
        return text

    def spellings(self, number: float, catalog: Catalog) -> list[str]:
        return [repr(number), f"{number!r}0"]


class Choice(ValueType):
    def __init__(self, metavar: str, *choices: str) -> None:
        self.metavar, self.choices = metavar, choices

    def parse(self, key: str, text: str, catalog: Catalog) -> str:
        if text.lower() not in self.choices:
            raise BadInput(f"{key}={text!r} is not one of {', '.join(self.choices)}.")
        return text.lower()

    def completions(self, catalog: Catalog) -> Iterable[str]:
        return self.choices


class Boolean(ValueType):
    def parse(self, key: str, text: str, catalog: Catalog) -> bool:
        if text.lower() not in _TRUTH:
            raise BadInput(f"{key}={text!r} is neither true nor false.")
        return _TRUTH[text.lower()]


class Seconds(ValueType):
    """A number of seconds, or of minutes, hours or days with that letter after it."""

    metavar = "SECONDS"

    def __init__(self, minimum: int = 1) -> None:
        self.minimum = minimum

    def parse(self, key: str, text: str, catalog: Catalog) -> int:
        found = re.fullmatch(r"([0-9]{1,6}) ?([smhd]?)", text.lower())
        if not found or int(found[1]) < self.minimum:
            raise BadInput(f"{key}={text!r} is not a number of seconds, or a time such as 90m.")
        return int(found[1]) * _SECONDS.get(found[2], 1)


class WaveSize(ValueType):
    metavar = "HOSTS"

    def parse(self, key: str, text: str, catalog: Catalog) -> Wave:
        found = re.fullmatch(r"([1-9][0-9]{0,5})|([1-9][0-9]?|100) ?%", text)
        if not found:
            raise BadInput(f"{key}={text!r} is not a number of hosts, or a percentage such as 10%.")
        return Wave(int(found[1] or found[2]), is_percentage=bool(found[2]))


class DrainCommand(ValueType):
    """A command for the shell, `slurm`, or None for `none`."""

    metavar = "COMMAND"

    def parse(self, key: str, text: str, catalog: Catalog) -> str | None:
        if not text.replace("\n", "").replace("\t", "").isprintable():
            raise BadInput(f"{key} has a control character in it.")
        return {SLURM: SLURM, "none": None, "false": None}.get(text.lower(), text or None)

    def completions(self, catalog: Catalog) -> Iterable[str]:
        return [SLURM]


class Version(ValueType):
    """A constraint on the version of one of the catalog's topics, or None for `auto`."""

    metavar = "VERSION"

    def __init__(self, topic: str, example: str) -> None:
        self.topic, self.example = topic, example

    def parse(self, key: str, text: str, catalog: Catalog) -> object:
        return None if text.lower() == "auto" else self.constraint(key, text)

    def constraint(self, key: str, text: str) -> Constraint:
        """Parse `latest`, a version (2.15 is any 2.15.x), a version+variant, or a specifier."""
        body, plus, variant = text.lower().replace(" ", "").partition("+")
        body = self._bare(body)
        if body in _LATEST:
            body, specifier = "latest", ""
        elif re.fullmatch(_RELEASE, body):
            specifier = f"=={body}.*"
        else:
            specifier = f"=={body}" if body[:1].isdigit() else body
        try:
            parsed = SpecifierSet(specifier)
        except InvalidSpecifier:
            parsed = None
        if parsed is None or not body.strip(",") or not re.fullmatch(r"[a-z0-9.*,<>=!~]+", body):
            raise BadInput(
                f"{key}={text!r} is not a version. Give latest, a version such as {self.example}, "
                f"or a specifier such as '>={self.example}'."
            )
        if plus and not (self.topic in ("torch", "jax") and re.fullmatch(r"cu(da)?\d+", variant)):
            raise BadInput(f"{key}={text!r} names no CUDA build. One is written torch=2.7.0+cu128.")
        return Constraint(body + plus + variant, parsed, variant or None)

    def _bare(self, text: str) -> str:
        """Drop what people write around a version: v2.15, 2.x, python3.9, cuda-12.1, cu121."""
        if self.topic == "cuda" and (tag := re.fullmatch(r"cu(?:da)?(1\d)(\d)", text)):
            return f"{tag[1]}.{tag[2]}"
        if self.topic == "python" and (tag := re.fullmatch(r"(?:py|cp)3(\d\d?)", text)):
            return f"3.{tag[1]}"
        names = "v|cuda|cu" if self.topic == "cuda" else f"v|{self.topic}"
        return re.sub(r"\.x$", ".*", re.sub(rf"^({names})-?(?=\d)", "", text))

    def completions(self, catalog: Catalog) -> Iterable[str]:
        return ["latest", *catalog.versions(self.topic)]

    def spellings(self, number: float, catalog: Catalog) -> list[str]:
        known = {series(name) for name in catalog.versions(self.topic)}
        return [text for text in (repr(number), f"{number!r}0") if text in known] or [repr(number)]


class Framework(Version):
    """A constraint on a framework's version, or None for `none`."""

    def parse(self, key: str, text: str, catalog: Catalog) -> Constraint | None:
        return None if text.lower() in ("none", "false") else self.constraint(key, text)


class Cuda(Version):
    """A constraint on CUDA's version, or `none` for only a driver."""

    def parse(self, key: str, text: str, catalog: Catalog) -> object:
        return NONE if text.lower() in ("none", "false") else super().parse(key, text, catalog)

    def completions(self, catalog: Catalog) -> Iterable[str]:
        return [*super().completions(catalog), "none"]


class Releases(Version):
    """A list of plain versions, sorted oldest first."""

    metavar = "LIST"

    def parse(self, key: str, text: str, catalog: Catalog) -> tuple[Constraint, ...]:
        names = {self._bare(word) for word in _words(text)}
        if not all(re.fullmatch(_RELEASE, name) for name in names):
            raise BadInput(f"{key}={text!r} is not a list of releases such as {self.example}.")
        return tuple(self.constraint(key, name) for name in sorted(sorted(names), key=version))

    def completions(self, catalog: Catalog) -> Iterable[str]:
        return catalog.versions(self.topic)


class Driver(ValueType):
    metavar = "DRIVER"

    def parse(self, key: str, text: str, catalog: Catalog) -> str:
        driver = re.sub(r"^(r|nvidia-driver-)", "", text.lower())
        if not re.fullmatch(r"auto|keep|\d{3}(\.\d{1,3}){0,2}", driver, re.ASCII):
            raise BadInput(
                f"{key}={text!r} is not auto, keep, a branch such as 580 "
                "or a version such as 580.95.05."
            )
        return driver

    def completions(self, catalog: Catalog) -> Iterable[str]:
        return ["auto", "keep", *(str(branch.number) for branch in catalog.branches)]

    def spellings(self, number: float, catalog: Catalog) -> list[str]:
        return [repr(number), f"{number!r}0"]  # The catalog cannot list every driver version.


class Components(ValueType):
    """A list of components, sorted in the catalog's order."""

    metavar = "LIST"

    def parse(self, key: str, text: str, catalog: Catalog) -> tuple[str, ...]:
        names, known = _words(text), self.completions(catalog)
        if unknown := sorted(names - set(known)):
            raise BadInput(
                f"{key} has no {unknown[0]!r}. The nearest is {nearest(unknown[0], known)}; "
                f"they are {', '.join(known)}."
            )
        return tuple(name for name in known if name in names)

    def completions(self, catalog: Catalog) -> list[str]:
        return list(catalog.components.names)


class Prefix(ValueType):
    metavar = "FOLDER"

    def parse(self, key: str, text: str, catalog: Catalog) -> str:
        # nvcc, conda packages and #! lines all break on spaces and shell characters.
        if not re.fullmatch(r"(~(?=/|$)|/)[\w./+@-]*", text) or ".." in text.split("/"):
            raise BadInput(
                f"{key}={text!r} must be a folder that starts with / or ~/ and has only "
                "letters, digits and . _ + @ - in its names."
            )
        prefix = posixpath.normpath(re.sub("/+", "/", text))
        if _SYSTEM_FOLDERS.fullmatch(prefix):
            raise BadInput(f"{key}={text!r} belongs to the system. Name a folder of your own.")
        return prefix


class Project(ValueType):
    """A path on the controller, made absolute."""

    metavar = "FILE"

    def parse(self, key: str, text: str, catalog: Catalog) -> str:
        path = os.path.abspath(os.path.expanduser(text))
        if not any(map(os.path.exists, (path, re.sub(r"\[[^/]*\]$", "", path)))):
            raise BadInput(f"{key}={text!r} is no folder or file on this machine.")
        return path


class Requirements(ValueType):
    """Lines of a requirements file, with commas or spaces between them."""

    metavar = "LIST"

    def parse(self, key: str, text: str, catalog: Catalog) -> tuple[str, ...]:
        # A comma or a space is inside a requirement if it is in its extras or beside an operator.
        text = re.sub(r"\[[^\]]*\]", lambda extras: re.sub(r"\s", "", extras[0]), text)
        text = re.sub(r"\s*,?\s*([<>!~=]=?|@)\s*", lambda found: re.sub(r"\s", "", found[0]), text)
        lines = re.findall(r"(?:\[[^\]]*\]|,(?=[<>!~=])|[^\s,])+", text)
        if bad := next((line for line in lines if line.startswith("-") or ";" in line), None):
            raise BadInput(f"{key} has {bad!r}. Options and markers belong in a project's file.")
        return tuple(line for line in lines if line.lower() != "none")


class Date(ValueType):
    metavar = "DATE"

    def parse(self, key: str, text: str, catalog: Catalog) -> date:
        try:
            return date.today() if text.lower() == "today" else date.fromisoformat(text)
        except ValueError:
            raise BadInput(f"{key}={text!r} is not today or a date such as 2023-12-31.") from None


class GpuName(ValueType):
    metavar = "NAME"

    def parse(self, key: str, text: str, catalog: Catalog) -> Gpu:
        return catalog.gpu(text)

    def completions(self, catalog: Catalog) -> Iterable[str]:
        names = (re.sub("^(GeForce|Tesla) ", "", gpu.name) for gpu in catalog.gpus.models)
        return ["-".join(re.findall(r"\w+", name)) for name in names]


class Mirror(ValueType):
    metavar = "URL"

    def parse(self, key: str, text: str, catalog: Catalog) -> str:
        # The value is left out of the message, since a mistyped URL may hold a password.
        if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~%+-]*)?", text, re.ASCII):
            raise BadInput(
                f"{key} must be an http or https URL with no password or query, "
                "such as https://mirror.example/nvidia. Keep its login in the host's ~/.netrc."
            )
        return text.rstrip("/")


class LockFile(ValueType):
    metavar = "FILE"

    def parse(self, key: str, text: str, catalog: Catalog) -> Lock:
        return lockfile.read(text)


class BundleFolder(ValueType):
    metavar = "DIR"

    def parse(self, key: str, text: str, catalog: Catalog) -> Bundle:
        return bundlefile.read(text)


def _words(text: str) -> set[str]:
    """Split a list, however it was punctuated. `none` is the empty list."""
    return set(re.findall(r"[^\s,;'\"\[\]()]+", text.lower())) - {"none"}
