"""What an environment's files say of its GPU packages. `remote/py/checks/binaries.py` reads it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    kernels: str
    """The compute capabilities that it was compiled for: "8.0 9.0a 12.0+PTX"."""
    cuda: str
    """The major release that it needs. Like `cudnn` and `glibc`, empty where it names none."""
    cudnn: str
    glibc: str
    found: Literal["yes", "once preloaded", "no"]
    """Whether the loader finds its libraries: some only once another package has loaded them."""
    uses_torch: bool
    source: str
    """The folder or repository that it was built from, if it came from one."""
    editable: bool
    conda: bool


@dataclass(frozen=True)
class Problem:
    cause: str
    package: str
    """The one to change."""
    detail: str
    evidence: str
    about: Mapping[str, str]
    """What its fix needs to know."""
    latent: bool
    """Whether it is often harmless, and counts only where a log bears it out."""


@dataclass(frozen=True)
class Binaries:
    python: str
    python_version: str
    arch: str
    installer: Literal["pip", "uv"]
    libraries: Mapping[str, str]
    """The folder of each of NVIDIA's libraries that the environment has."""
    packages: tuple[Package, ...]
    problems: tuple[Problem, ...]

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> "Binaries":
        packages = tuple(Package(**each) for each in fields["packages"])
        problems = tuple(Problem(**each) for each in fields["problems"])
        return cls(**{**fields, "packages": packages, "problems": problems})

    def package(self, name: str) -> Package | None:
        return next((each for each in self.packages if each.name == name), None)
