"""A host's state: the Machine that the resolver sees, and the details that only a plan needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from cudaup.model.machine import Machine
from cudaup.model.record import Record

SYSTEM_PREFIX = "/opt/cudaup"


@dataclass(frozen=True)
class Kernel:
    release: str
    has_headers: bool = False
    has_module: bool = False
    compiler: str | None = None
    """The package of the compiler that built it, where its configuration names one."""


@dataclass(frozen=True)
class Package:
    version: str
    maker: str = ""
    configured: bool = True


@dataclass(frozen=True)
class Disk:
    free_mb: int
    mount: str


@dataclass(frozen=True)
class Host:
    """The defaults describe a bare host."""

    machine: Machine
    prefix: str = SYSTEM_PREFIX
    root: bool = False
    """Whether the login is root already."""
    writable: bool = True
    """Whether the login may write to the prefix."""
    boot_id: str = ""
    disks: Mapping[str, Disk] = field(default_factory=dict)
    """Under "prefix" and "system"."""
    kernels: tuple[Kernel, ...] = ()
    """The running kernel, then the next-boot one where that is another."""
    packages: Mapping[str, Package] = field(default_factory=dict)
    """Only those that bear on drivers, CUDA, kernels and compilers."""
    programs: frozenset[str] = frozenset()
    desktop: bool = False
    nvlink5: bool = False
    holders: frozenset[str] = frozenset()
    """The kernel drivers bound to the GPUs; "" for a GPU that has none."""
    loaded: str | None = None
    """The version of the NVIDIA module in the running kernel."""
    activation: str | None = None
    """After a driver change in this boot: "pending", or "tried" once loading was attempted."""
    cuda_home_line: str | None = None
    """The CUDA_HOME line of /etc/environment."""

    record: Record = field(default_factory=Record)
    files: Mapping[str, str] = field(default_factory=dict)
    """The SHA-256 of each recorded file."""
    links: Mapping[str, str] = field(default_factory=dict)
    built: frozenset[str] = frozenset()
    """The folders in the store that are complete and still whole."""
    wheels: tuple[str, ...] = ()
    """"FOLDER NAME-VERSION" for each package in each environment of the store."""
    unfinished: frozenset[str] = frozenset()
    """The steps that were begun and never ended."""
    last_run: str = ""
    """A token that every changing run replaces, by which a stale plan is known."""
    reversible: bool = False
    unproven: bool = False
    """A new driver had to wait for a reboot, and has not been verified since."""
    locked: bool = False
    """Another run is changing the host, so the rest may be out of date."""

    @property
    def reboot_pending(self) -> bool:
        """A new driver is on disk, and the running kernel would not take it."""
        driver = self.machine.driver
        return bool(
            self.activation == "tried"
            and self.machine.gpus
            and driver
            and driver.version != self.loaded
        )
