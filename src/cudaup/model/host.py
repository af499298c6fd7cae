"""A host's state: the Machine that the resolver sees, and the details that only a plan needs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from cudaup.model.driver import DriverState
from cudaup.model.generation import Generation
from cudaup.model.installed import Installed, InstalledDriver
from cudaup.model.layout import Layout
from cudaup.model.machine import Gpu, Machine
from cudaup.model.record import Record


@dataclass(frozen=True)
class Kernel:
    release: str
    has_headers: bool = False
    modules: tuple[str, ...] = ()
    """The releases of the nvidia modules that it could load: "unknown" if one does not say."""
    compiler: str | None = None
    """The package of the compiler that built it, where its configuration names one."""
    bootable: bool = True
    """False for a running kernel whose image is not on the disk."""

    def has(self, release: str) -> bool:
        return release in self.modules or "unknown" in self.modules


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
class Contents:
    """What remote/py/store.py found in a build. Paths are relative to it."""

    size: int = 0
    """The bytes that deleting it would free."""
    lost: tuple[str, ...] = ()
    """Files that are gone or cut short, and packages that are gone though needed."""
    foreign: tuple[str, ...] = ()
    """What neither cudaup nor a package installer put there, or someone has edited."""
    wheels: Mapping[str, str] = field(default_factory=dict)
    """The version of each Python package that it has now."""
    built_with: Mapping[str, str] = field(default_factory=dict)
    """The same, as cudaup left it."""
    staged: bool = False
    """It has never been active, so nothing in it is anyone else's."""
    cached: bool = False
    """It shares its libraries with the prefix's cache, so another build can have them too."""
    cudnn: str | None = None
    """The version of conda's package."""
    users: tuple[str, ...] = ()
    """The processes and other nodes that run from it. Looked for only before a deletion."""
    venvs: tuple[str, ...] = ()
    """The virtual environments made from it. Looked for only before a deletion."""


@dataclass(frozen=True)
class Build:
    """One folder of the store: an environment, a toolkit, a Python or a component."""

    status: Literal["complete", "incomplete", "deleting", "leftover"]
    """A leftover holds only what someone else put there."""
    needs: tuple[str, ...] = ()
    """Patterns of the files that it cannot work without, in it and elsewhere."""
    unmet: tuple[str, ...] = ()
    """Those of them that match nothing."""
    contents: Contents = field(default_factory=Contents)


@dataclass(frozen=True)
class Host:
    """The defaults describe a bare host."""

    machine: Machine
    layout: Layout = field(default_factory=Layout)
    root: bool = False
    """Whether the login is root already."""
    is_local: bool = False
    """Whether it is the controller itself, and so sees the same files."""
    writable: bool = True
    """Whether the login may write to the prefix."""
    hostname: str = ""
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
    driver_load: str | None = None
    """After a driver change in this boot: "pending", or "tried" if it could not be loaded."""
    driver_state: DriverState = field(default_factory=DriverState)
    cuda_home_line: str | None = None
    """The CUDA_HOME line of /etc/environment."""
    startup_files: frozenset[str] = frozenset()
    """Those of the system-wide settings of zsh, fish and csh that exist."""
    zprofile_lines: tuple[str, ...] = ()
    """The lines of /etc/zsh/zprofile that name cudaup."""
    sources: tuple[str, ...] = ()
    """The servers that its package managers are set to ask."""
    has_python: bool = False
    """Whether any Python here can run the helpers in remote/py."""
    network_file_system: bool = False
    """Whether the prefix is on one, so that other nodes may be using it."""
    shared: bool = False
    """Whether other hosts may come to see the prefix, and not this host's /usr."""

    record: Record = field(default_factory=Record)
    files: Mapping[str, str] = field(default_factory=dict)
    """The SHA-256 of each recorded file."""
    links: Mapping[str, str] = field(default_factory=dict)
    lost_files: Mapping[str, str] = field(default_factory=dict)
    """For each toolkit package that cudaup added and that has lost files, one of them."""
    builds: Mapping[str, Build] = field(default_factory=dict)
    """By folder."""
    generations: tuple[Generation, ...] = ()
    """Oldest first."""
    damaged_generations: tuple[int, ...] = ()
    """The numbers of older generations that cannot be read."""
    logged_runs: frozenset[str] = frozenset()
    """The ids of the runs whose logs it has."""
    pending: Generation | None = None
    """A run that began, and ended without a generation."""
    unfinished: frozenset[str] = frozenset()
    """The steps that were begun and never ended."""
    saved_drivers: Mapping[str, int] = field(default_factory=dict)
    """The bytes of each saved set of a previous driver's packages, by `InstalledDriver.key`."""
    cache_size: int = 0
    """The bytes that an unfinished run left, and before a deletion those that no build shares."""
    tools: frozenset[str] = frozenset()
    """The labels of the programs in its cache."""
    driver_unverified: bool = False
    """A driver has replaced another, and has not been seen to work yet."""
    needs_migration: bool = False
    last_change: str = ""
    """A token that every change replaces, by which a stale plan is known."""
    changing: bool = False
    """Another run is changing the host, so the rest may be out of date."""

    @property
    def prefix(self) -> str:
        return self.layout.prefix

    @property
    def driver(self) -> InstalledDriver | None:
        """The driver that is there now, where it is this prefix's business."""
        driver = self.machine.driver
        if not (driver and self.layout.system_wide) or driver.origin == "outside":
            return None
        if driver.origin == "runfile":  # Its kind of module shows only while that is loaded.
            return InstalledDriver(driver.version, runfile=True)
        return InstalledDriver(driver.version, driver.module)

    @property
    def busy(self) -> bool:
        """Whether GPU jobs are running."""
        return bool(self.machine.driver and self.machine.driver.busy)

    @property
    def once_idle(self) -> "Host":
        """The host as it will be when its jobs have ended."""
        driver = self.machine.driver and replace(self.machine.driver, busy=False)
        return replace(self, machine=replace(self.machine, driver=driver))

    @property
    def installed(self) -> Installed:
        """The latest generation, with the driver that the next one starts from."""
        latest = self.generations[-1].after if self.generations else Installed()
        driver = self.pending.before.driver if self.pending else self.driver
        was_replaced = driver is None or driver.key in self.saved_drivers
        return replace(latest, driver=driver if was_replaced else self.driver)

    @property
    def assumed_gpu(self) -> Gpu | None:
        """The GPU that an earlier command named on this very machine."""
        assumed = self.installed.gpu
        return assumed.gpu if assumed and assumed.hostname == self.hostname else None

    def closure(self, paths: Iterable[str]) -> list[str]:
        """The builds that hold these paths, and all the builds that those need."""
        folders, queue = [], list(paths)
        for path in queue:
            if (folder := self.layout.build_of(path)) and folder not in folders:
                folders.append(folder)
                queue += self.builds[folder].needs if folder in self.builds else ()
        return folders

    def damage(self, *paths: str) -> list[str]:
        """What is missing from the builds that hold these paths, or from those that they need."""
        lost = []
        for folder in self.closure(paths):
            build = self.builds.get(folder)
            if build and build.status == "complete":
                lost += [*(f"{folder}/{path}" for path in build.contents.lost), *build.unmet]
            else:
                lost.append(folder)
        return lost

    @property
    def reboot_pending(self) -> bool:
        """A new driver is on disk, and the running kernel would not take it."""
        driver = self.machine.driver
        return bool(
            self.driver_load == "tried"
            and self.machine.gpus
            and driver
            and driver.version != self.loaded
        )
