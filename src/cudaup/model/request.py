"""What a person asks for."""

import math
from dataclasses import dataclass, field
from datetime import date
from typing import Literal

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaup.model.bundle import Bundle
from cudaup.model.lock import Lock
from cudaup.model.machine import Gpu

FRAMEWORKS = ("tensorflow", "torch", "jax", "julia")
SLURM = "slurm"
"""The value of `cuda_drain` that is no command."""


@dataclass(frozen=True)
class Constraint:
    """The versions that a person will accept."""

    text: str
    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    variant: str | None = None
    """The part after "+", as in 2.7.0+cu128."""

    def allows(self, version: str | Version) -> bool:
        return self.specifier.contains(version, prereleases=True)

    def __str__(self) -> str:
        return self.text


NONE = Constraint("none", SpecifierSet("<0"))
"""`cuda=none`, which no release meets."""


@dataclass(frozen=True)
class Wave:
    """How many hosts a rollout may change at once."""

    size: int = 25
    is_percentage: bool = True

    def of(self, hosts: int) -> int:
        return math.ceil(hosts * self.size / 100) if self.is_percentage else self.size


@dataclass(frozen=True)
class Request:
    frameworks: tuple[tuple[str, Constraint], ...] = ()
    cuda: Constraint | None = None
    cudnn: Constraint | None = None
    toolkits: tuple[Constraint, ...] = ()
    """Further CUDA releases, beside the default one, oldest first."""
    python: Constraint | None = None
    env: str | None = None
    """The name of the one environment for all the frameworks. If None, each has its own."""
    project: str | None = None
    """A folder or file on the controller, by its absolute path, perhaps with [EXTRAS]."""
    packages: tuple[str, ...] | None = None
    """None leaves an environment those that it was last given."""
    as_of: date | None = None
    driver: str = "auto"
    """"auto", "keep", a branch ("580") or a version ("580.95.05")."""
    module: Literal["auto", "open", "proprietary"] = "auto"
    driver_source: Literal["auto", "nvidia", "distro"] = "auto"
    source: Literal["auto", "nvidia", "archive", "conda", "wheels"] = "auto"
    components: tuple[str, ...] = ()
    container_image: str | None = None
    """An image for the check of `containers` to run."""
    prefix: str | None = None
    """Absolute, or starting with "~/" for the home folder on the host."""
    gpu: Gpu | None = None
    update: bool = False
    adopt: bool = False
    reboot: bool = False
    reboot_timeout: int = 1200
    """Seconds. Large servers take a quarter of an hour to test their memory."""
    drain: str | None = None
    """SLURM, or a command for the controller's shell."""
    resume: str | None = None
    wave: Wave = Wave()
    wait: int | None = None
    mirror: str | None = None
    relay: bool = False
    lock: Lock | None = None
    bundle: Bundle | None = None

    @property
    def wait_seconds(self) -> int:
        """How long to wait for a host's jobs. Without a drain, new ones may keep coming."""
        return (3600 if self.drain else 0) if self.wait is None else self.wait

    @property
    def awaits_jobs(self) -> bool:
        """Whether running jobs only delay a change of driver, and do not rule it out."""
        return bool(self.drain or self.wait)

    @property
    def pins_driver(self) -> bool:
        return self.driver not in ("auto", "keep")

    @property
    def driver_only(self) -> bool:
        return self.cuda == NONE

    @property
    def has_packages(self) -> bool:
        """Whether an environment's packages must be solved together, which takes an index."""
        shared = self.env and len(self.frameworks) > 1
        return bool(self.project or self.packages or (self.as_of and self.frameworks) or shared)
