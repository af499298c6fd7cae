"""What the planner asks of a package manager."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from cudaup.catalog import Platform
from cudaup.catalog.packages import PlatformPackages
from cudaup.model.host import Kernel
from cudaup.plan.actions import Action, Call, Packages, Spec, call, sh
from cudaup.plan.context import PlanContext
from cudaup.plan.steps import LockRequest

USE_PACKAGES = call("use_packages")
REFRESH = call("refresh")


@dataclass(frozen=True)
class SignedRepository:
    name: str
    url: str
    key_url: str
    fingerprints: tuple[str, ...]


def repository_arch(arch: str) -> str:
    """NVIDIA's name for a CPU, in the paths of its repositories."""
    return "sbsa" if arch == "aarch64" else "x86_64"


def get_key(url: str, *fingerprints: str) -> Call:
    does = f"{sh('curl', '-fO', url)}  # its fingerprint must be {' or '.join(fingerprints)}"
    return call("get_key", url, *fingerprints, does=does)


def if_available(*names: str) -> Call:
    return Call(f"$({sh('available', *names)})", f"where available: {' '.join(names)}")


@dataclass(frozen=True)
class Manager(ABC):
    context: PlanContext
    platform: Platform

    format: ClassVar[str] = "rpm"
    compiler: ClassVar[str] = "gcc-c++"

    @abstractmethod
    def add(self, repository: SignedRepository) -> list[Action]:
        """Reuse the host's entry for a repository, or repair that, or add one."""

    @abstractmethod
    def install(self, *specs: Spec) -> Packages:
        """The transaction that installs these packages."""

    @abstractmethod
    def reinstall(self, *names: str) -> Packages:
        """The transaction that unpacks installed packages again, at the versions that they have."""

    @abstractmethod
    def exact(self, name: str, version: str = "$version") -> Spec:
        """The spec of a package at one upstream version."""

    @abstractmethod
    def hold_driver(self) -> list[Action]:
        """Let only the driver at `$version` be installed, now and by later upgrades."""

    @abstractmethod
    def hold(self, label: str, names: list[str], version: str) -> list[Action]:
        """Keep later upgrades from moving these packages."""

    def install_locked(self, request: LockRequest, *specs: Spec) -> Packages:
        """Install the lock's packages in place of the specs, if there is a lock."""
        exact = [
            sh(f"{pin.name}={pin.version}")
            if self.format == "deb"
            else self.exact(pin.name, pin.version)
            for pin in self.context.pins(request.part)
        ]
        return self.install(*exact or specs)

    def keep_held(self, *, signed: bool) -> list[Action]:
        """Tighten `hold_driver`, once the driver is in."""
        return []

    @property
    def holds_only_branch(self) -> bool:
        """Whether the host has release 0.1's hold, which let the distro's driver be upgraded."""
        return False

    def prepare_build(self) -> list[Action]:
        """Turn on whatever DKMS and the kernel's headers need."""
        return []

    def prepare_driver(self) -> list[Action]:
        """The same, and whatever else the driver's packages need."""
        return self.prepare_build()

    def previous_parts(self) -> list[Spec]:
        """Specs for the further packages of a driver that goes before its successor comes."""
        return []

    @property
    def row(self) -> PlatformPackages:
        return self.context.catalog.packages.of_platform(self.platform.key)

    @property
    def nvidia(self) -> SignedRepository:
        arch = repository_arch(self.context.host.machine.arch)
        url = self.context.url(f"cuda/repos/{self.row.repo}/{arch}")
        fingerprint = self.context.catalog.packages.key(self.row.key)
        return SignedRepository("cuda", url, f"{url}/{self.row.key}", (fingerprint,))

    @property
    def from_nvidia(self) -> list[Action]:
        """Add NVIDIA's repository. After that, `newest` and `offered` see no other."""
        return [*self.add(self.nvidia), call(f"origin={self.nvidia.url.split('/cuda/')[-1]}")]

    @property
    def driver_is_nvidias(self) -> bool:
        """Whether it comes from NVIDIA's repository. If not, that must not replace it."""
        choice, present = self.context.stack.driver, self.context.host.machine.driver
        if choice.action == "install":
            return choice.source == "nvidia"
        return bool(present and present.origin == "nvidia")

    def headers(self, kernel: Kernel) -> str:
        rules = self.context.catalog.packages.headers[self.platform.manager]
        matches = ((re.fullmatch(pattern, kernel.release), name) for pattern, name in rules)
        return next((match.expand(name) for match, name in matches if match), "kernel-devel")

    def required_for(self, kernel: Kernel) -> str:
        """The specs, as sh text, without which DKMS cannot build for this kernel."""
        return "" if kernel.has_headers else sh(self.headers(kernel))

    @abstractmethod
    def newest_kernel(self) -> Call:
        """Prints the specs of the newest kernel, whole and with its headers."""

    @property
    def running_flavour(self) -> str:
        """The end of the running kernel's release, such as "generic" or "cloud-amd64"."""
        return re.sub(r"^.*?-(?=[a-z])", "", self.context.host.kernels[0].release)

    def kernel_flavours(self) -> list[str]:
        """Suffixes of the packages that follow kernel upgrades, where those need naming."""
        return []

    def build_tools(self) -> list[Spec]:
        """What DKMS needs besides the headers."""
        return []
