"""The kinds of row in the catalog."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

from packaging.version import Version

from cudaup.model.machine import Module

version = cache(Version)
"""Version(), parsed once: the same few hundred strings recur throughout."""


def series(text: str) -> str:
    """Return the major and minor parts of a version."""
    return ".".join(text.split(".")[:2])


class Provenance(NamedTuple):
    """Where a file's facts were read, and when."""

    source: str
    date: str


@dataclass(frozen=True)
class Span:
    """An inclusive range, written "11.2-11.8", "13.0-13", "8.0", "410-", or "" for nothing."""

    low: Version | None = None
    high: Version | None = None

    @staticmethod
    @cache
    def parse(text: str) -> "Span":
        low, dash, high = text.partition("-")
        ends = (low, high if dash else low)
        return Span(*(version(end) if end else None for end in ends))

    def __contains__(self, item: Version | str | int) -> bool:
        found = item if isinstance(item, Version) else version(str(item))
        if self.low is None or found < self.low:
            return False
        return self.high is None or found.release[: len(self.high.release)] <= self.high.release

    def __bool__(self) -> bool:
        return self.low is not None

    def __str__(self) -> str:
        if self.low is None or self.low == self.high:
            return str(self.low or "")
        return f"{self.low}-{self.high}" if self.high else f"{self.low}+"


@dataclass(frozen=True)
class Only(Span):
    """A range with gaps: just these versions."""

    members: frozenset[Version] = frozenset()

    @classmethod
    def of(cls, items: Iterable[object]) -> "Only":
        members = frozenset(version(str(item)) for item in items)
        return cls(min(members, default=None), max(members, default=None), members)

    def __contains__(self, item: Version | str | int) -> bool:
        return version(str(item)) in self.members

    def __str__(self) -> str:
        return ", ".join(map(str, sorted(self.members)))


@dataclass(frozen=True)
class CompiledArchs:
    """The compute capabilities that a build was compiled for, written "7.0 8.0+": + is PTX."""

    binary: tuple[Version, ...]
    ptx: tuple[Version, ...]

    @classmethod
    def parse(cls, text: str) -> "CompiledArchs":
        words = text.split()
        return cls(
            tuple(version(word.rstrip("+")) for word in words),
            tuple(version(word[:-1]) for word in words if word.endswith("+")),
        )

    def runs_on(self, capability: Version) -> bool:
        """Tell whether it has machine code for a GPU: of its major version, and no later."""
        return any(c.major == capability.major and c <= capability for c in self.binary)

    def compiles_for(self, capability: Version) -> bool:
        """Tell whether it has PTX for a GPU. The driver compiles PTX for any later one."""
        return any(c <= capability for c in self.ptx)

    def __str__(self) -> str:
        return " ".join(f"{c}+" if c in self.ptx else str(c) for c in self.binary)


@dataclass(frozen=True)
class FrameworkBuild:
    """One thing that can be installed: a framework's release, in one variant, for one CPU."""

    framework: str
    version: Version
    variant: str | None
    """None for a build that loads the machine's toolkit; any other brings its own libraries."""
    arch: str
    package: str
    pythons: Span
    partial_python: str | None
    """One of those, on which not all of it works."""
    glibc: Version
    archs: CompiledArchs
    cuda: Span
    """From the release that it was tested with to the last that it can load."""
    cudnn: Span
    fixed: bool
    """Its own metadata pins its CUDA and cuDNN wheels."""
    newest: bool
    """It compiles its kernels as it runs, so a newer CUDA is better than the oldest."""
    extra: bool
    """Its variant is an extra that can be installed."""
    index: str | None
    pins: tuple[str, ...]
    constraints: tuple[str, ...]
    """The releases of other packages that were built for it."""
    links: str | None
    """A page of links to the wheels that no index has."""
    broken_on: int | None
    """The major compute capability on which it is known to fail."""
    mb: int
    note: str
    assumed: bool
    """Found by a refresh, with facts taken from the release before it."""

    def __str__(self) -> str:
        name = {"tensorflow": "TensorFlow", "jax": "JAX", "julia": "Julia"}.get(self.framework)
        shown = f"{name or self.framework} {self.version}"
        if self.framework == "tensorflow":
            return shown
        return f"{shown}+{self.variant}" if name is None else f"{shown} ({self.variant})"


@dataclass(frozen=True)
class Cuda:
    version: Version
    driver: str
    """The driver that came with it, whose branch is the oldest that can compile its PTX."""
    floor: str
    """The oldest driver that runs its machine code."""
    capability: Span
    gcc: int
    glibc: Version
    wheels: tuple[str, ...]
    """Requirements that pin its libraries' wheels; empty where the catalog has none."""

    @property
    def branch(self) -> int:
        return version(self.driver).major

    def __str__(self) -> str:
        return f"CUDA {self.version}"


@dataclass(frozen=True)
class Cudnn:
    version: Version
    capability: Span
    glibc: Version
    drivers: tuple[tuple[int, str], ...]
    """For a major CUDA release, the oldest driver, where cuDNN needs more than CUDA does."""

    def __str__(self) -> str:
        return f"cuDNN {series(str(self.version))}"


@dataclass(frozen=True)
class Branch:
    number: int
    kind: Literal["long-term", "production", "feature"]
    newest: str
    until: str
    """The last month of support; empty for a feature branch."""
    supported: bool
    """As of the catalog's date, so that an answer does not depend on the clock."""
    modules: tuple[Module, ...]
    """The default one first."""


@dataclass(frozen=True)
class Architecture:
    name: str
    drivers: Span
    module: Module | None
    """The only kernel module that drives it, if only one does."""
    cuda: Version | None
    """The first CUDA that compiles for it, where that is later than for its major version."""
    cpu: str | None
    """The only CPU architecture that it comes with, if the two are one module."""


@dataclass(frozen=True)
class NvidiaRepository:
    """What NVIDIA's repository carries for one platform and CPU architecture."""

    cuda: Span
    cudnn: Span
    drivers: Span
    open: bool


@dataclass(frozen=True)
class Platform:
    key: str
    """Such as "debian-12", or "rhel-9" for all of that family."""
    ids: tuple[str, ...]
    """The os-release IDs that it stands for."""
    codename: str
    manager: Literal["apt", "dnf", "yum", "zypper"]
    glibc: Version
    python: str
    gcc: int
    compilers: tuple[int, ...]
    """The majors of g++ that the distro packages as g++-N."""
    kernel: str
    """A typical `uname -r` on x86-64."""
    repositories: tuple[tuple[str, NvidiaRepository], ...]
    distro_drivers: tuple[int, ...]
    distro_open: tuple[int, ...]
    """Those of the distro's branches that have an open module."""
    signed: bool
    """Whether the distro has prebuilt modules that are signed for Secure Boot."""
    fabric: bool
    """Whether the distro packages Fabric Manager."""

    @property
    def arches(self) -> tuple[str, ...]:
        return tuple(arch for arch, _ in self.repositories)

    @property
    def version(self) -> str:
        return self.key.rpartition("-")[2]

    def library_folder(self, arch: str) -> str:
        return f"/usr/lib/{arch}-linux-gnu" if self.manager == "apt" else "/usr/lib64"

    def nvidia(self, arch: str) -> NvidiaRepository:
        return dict(self.repositories).get(arch, NvidiaRepository(Span(), Span(), Span(), False))
