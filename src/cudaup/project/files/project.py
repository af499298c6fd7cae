"""What a project's files say, whichever format they have."""

import json
import re
from dataclasses import dataclass, fields, replace
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from cudaup.errors import BadInput


@dataclass(frozen=True)
class Origin:
    """Where something was written."""

    file: str
    line: int = 0
    text: str = ""

    def __str__(self) -> str:
        return f"`{self.text}` ({self.place})" if self.text else self.place

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    def error(self, complaint: str) -> BadInput:
        return BadInput(f"{self.place}: {complaint}")


@dataclass(frozen=True)
class Dependency:
    """A package from an index."""

    requirement: Requirement
    origin: Origin
    hashes: tuple[str, ...] = ()
    """SHA-256 digests, of which its file must have one."""

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)

    @property
    def specifier(self) -> SpecifierSet:
        return self.requirement.specifier

    @property
    def canonical(self) -> str:
        """The same text, however the line was spelt."""
        extras = sorted(map(canonicalize_name, self.requirement.extras))
        return f"{self.name}{extras}{self.specifier}; {self.requirement.marker}"

    @property
    def is_exact(self) -> bool:
        return self.is_pin and "*" not in str(self.specifier)

    @property
    def is_pin(self) -> bool:
        """Whether it names one release, or one minor release: ==2.1.2 or ==2.1.*, but not ==2.*."""
        return any(
            each.operator in ("==", "===") and not each.version.partition(".")[2].startswith("*")
            for each in self.specifier
        )

    def as_floor(self) -> "Dependency":
        """Make a lower bound of a pin."""
        floor = re.sub(r"\.\*|\+[\w.]+", "", re.sub("===?", ">=", str(self.specifier)))
        return replace(self.with_specifier(floor), hashes=())

    def with_specifier(self, specifier: SpecifierSet | str) -> "Dependency":
        """Give it another specifier, and no marker."""
        extras = f"[{','.join(sorted(self.requirement.extras))}]" if self.requirement.extras else ""
        return replace(self, requirement=Requirement(f"{self.name}{extras}{specifier}"))


@dataclass(frozen=True)
class Source:
    """A package from a URL, a repository, or a path on the controller."""

    location: str
    origin: Origin
    name: str | None = None
    extras: tuple[str, ...] = ()
    marker: str | None = None
    editable: bool = False
    is_listed: bool = False
    """Whether its dependencies are already among the project's, as the project's own are."""
    is_extension: bool = False
    """Whether it is a folder that compiles CUDA code, or needs torch in order to be built."""
    is_optional: bool = False
    """Whether no line asks for it, so that the environment stands if it does not build."""

    @property
    def is_local(self) -> bool:
        return self.location.startswith("/")

    def __str__(self) -> str:
        """As a line of a requirements file."""
        target = Path(self.location).as_uri() if self.is_local else self.location
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        line = f"{self.name}{extras} @ {target}" if self.name else f"{target}{extras}"
        return f"{line} ; {self.marker}" if self.marker else line


@dataclass(frozen=True)
class CondaDependency:
    name: str
    specifier: SpecifierSet
    origin: Origin
    exported: bool = False
    """Whether `conda env export` wrote it, for one platform and with all that others need."""


@dataclass(frozen=True)
class Index:
    """A place to find packages."""

    option: str
    """--index-url, --extra-index-url or --find-links."""
    url: str
    origin: Origin

    def __str__(self) -> str:
        return f"{self.option} {self.url}"


@dataclass(frozen=True)
class Project:
    name: str = ""
    file: str = ""
    dependencies: tuple[Dependency, ...] = ()
    sources: tuple[Source, ...] = ()
    constraints: tuple[Dependency, ...] = ()
    """Limits on packages that something else may depend on."""
    locked: tuple[Dependency, ...] = ()
    overrides: tuple[Dependency, ...] = ()
    indexes: tuple[Index, ...] = ()
    conda: tuple[CondaDependency, ...] = ()
    channels: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """Sentences for the plan on how it was read."""
    pythons: tuple[tuple[SpecifierSet, Origin], ...] = ()
    prereleases: bool = False

    def __add__(self, other: "Project") -> "Project":
        """All that either says. The name and the file stay this one's."""
        merged = {
            each.name: getattr(self, each.name) + getattr(other, each.name)
            for each in fields(self)
            if isinstance(getattr(self, each.name), tuple)
        }
        return replace(self, **merged, prereleases=self.prereleases or other.prereleases)

    @property
    def limits(self) -> tuple[Dependency, ...]:
        return self.constraints + self.locked

    def lines_of(self, name: str) -> tuple[Dependency, ...]:
        return tuple(each for each in self.dependencies + self.limits if each.name == name)

    def without(self, *names: str) -> "Project":
        return replace(
            self,
            dependencies=tuple(each for each in self.dependencies if each.name not in names),
            constraints=tuple(each for each in self.constraints if each.name not in names),
            locked=tuple(each for each in self.locked if each.name not in names),
            sources=tuple(each for each in self.sources if each.name not in names),
        )


def applies(marker: Marker | str | None, python: str = "3.12", arch: str = "x86_64") -> bool:
    """Whether an environment marker holds on a Linux host."""
    environment = {
        "implementation_name": "cpython",
        "os_name": "posix",
        "platform_machine": arch,
        "platform_python_implementation": "CPython",
        "platform_system": "Linux",
        "python_full_version": f"{python}.99",
        "python_version": python,
        "sys_platform": "linux",
    }
    return not marker or Marker(str(marker)).evaluate(environment)


def read_text(path: Path, named_by: Origin | None = None) -> str:
    """A file's text. PowerShell's `>` writes UTF-16, and Notepad a byte-order mark."""
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        complaint = f"cannot read {path}: {error.strerror}."
        raise (named_by or Origin("cuda_project")).error(complaint) from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Origin(str(path), line).error("this is not UTF-8 text. Save it as UTF-8.") from None
