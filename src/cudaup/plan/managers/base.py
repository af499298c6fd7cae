"""What the planner asks of a package manager."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from cudaup.catalog import Platform
from cudaup.catalog.files import Table
from cudaup.model.host import Kernel
from cudaup.plan.context import PlanContext
from cudaup.plan.steps import LockRequest, sh


@dataclass(frozen=True)
class Repository:
    name: str
    url: str
    key_url: str
    fingerprints: tuple[str, ...]

    @property
    def get_key(self) -> str:
        return sh("get_key", self.key_url, *self.fingerprints)


@dataclass(frozen=True)
class Manager(ABC):
    """Methods return commands. A package "spec" is shell text, and so may use `$version`."""

    context: PlanContext
    platform: Platform

    format: ClassVar[str] = "rpm"
    dev: ClassVar[str] = "devel"
    compiler: ClassVar[str] = "gcc-c++"
    library_folder: ClassVar[str] = "/usr/lib64"

    @abstractmethod
    def add(self, repository: Repository) -> list[str]:
        """Reuse the host's entry for it, or repair that, or add one."""

    @abstractmethod
    def install(self, *specs: str) -> str: ...

    @abstractmethod
    def exact(self, name: str, version: str = "$version") -> str:
        """The spec of a package at one upstream version."""

    @abstractmethod
    def hold_driver(self) -> list[str]:
        """Let only the driver at `$version` be installed, now and by later upgrades."""

    @abstractmethod
    def hold(self, label: str, names: list[str], version: str) -> list[str]:
        """Keep later upgrades from moving these packages."""

    def install_locked(self, lock_request: LockRequest, *specs: str) -> str:
        """The lock's packages in place of the specs, if there is a lock."""
        exact = [
            sh(f"{pin.name}={pin.version}")
            if self.format == "deb"
            else self.exact(pin.name, pin.version)
            for pin in self.context.pins(lock_request.part)
        ]
        return self.install(*exact or specs)

    def prepare_driver(self) -> list[str]:
        """Turn on whatever else the driver's packages need."""
        return []

    @property
    def row(self) -> Table:
        row: Table = self.context.names["platform"][self.platform.key]
        return row

    @property
    def nvidia(self) -> Repository:
        arch = "sbsa" if self.context.host.machine.arch == "aarch64" else "x86_64"
        url = self.context.url(f"cuda/repos/{self.row['repo']}/{arch}")
        key = self.row["key"]
        return Repository("cuda", url, f"{url}/{key}", (self.context.names["keys"][key],))

    @property
    def from_nvidia(self) -> list[str]:
        """After these, `newest` and `offered` see NVIDIA's repository, and no other."""
        return [*self.add(self.nvidia), sh(f"origin={self.nvidia.url.split('/cuda/')[-1]}")]

    @property
    def driver_is_nvidias(self) -> bool:
        """If not, NVIDIA's repository must not be allowed to replace it."""
        choice, present = self.context.stack.driver, self.context.host.machine.driver
        if choice.action == "install":
            return choice.source == "nvidia"
        return bool(present and present.origin == "nvidia")

    def headers(self, kernel: Kernel) -> str:
        rules = self.context.names["headers"][self.platform.manager]
        matches = ((re.fullmatch(pattern, kernel.release), name) for pattern, name in rules)
        return next((match.expand(name) for match, name in matches if match), "kernel-devel")

    def kernel_flavours(self) -> list[str]:
        """Suffixes of the packages that follow kernel upgrades, where those need naming."""
        return []

    def build_tools(self) -> list[str]:
        return []


def write(path: str, *lines: str) -> str:
    """A command that writes a file. The lines may use shell variables, so they are not quoted."""
    return "\n".join([f"{sh('put', path)} <<END", *lines, "END"])
