"""What a host has of its driver, beyond what choosing versions needs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

OPEN_DRIVERS = frozenset({"nouveau", "nova_core", "NovaCore"})
_LIBRARY = re.compile(r"libcuda1|libnvidia-(compute|tesla.*cuda1)|nvidia-compute-G|.*-cuda-libs")
_MODULE = re.compile(r".*((?<!-no-)dkms|kmod-nvidia|-kmp-|open-driver-G)|nvidia-driver-G")
_FABRIC = re.compile(r".*(fabric-?manager|fmdrv)")
_PREBUILT = re.compile(r"(linux-modules-nvidia-[0-9]+(-server)?(-open)?)-")


def in_order(release: str) -> list[int]:
    return [int(number) for number in release.split(".")]


def branch(release: str) -> int:
    return in_order(release)[0]


@dataclass(frozen=True)
class DriverState:
    library: str | None = None
    """The release of the libcuda that programs load."""
    nvml: str | None = None
    sources: frozenset[str] = frozenset()
    """The releases whose module DKMS could build."""
    packages: tuple[tuple[str, str], ...] = ()
    """Its packages that are numbered as drivers are, each with that release."""
    names: frozenset[str] = frozenset()
    """Those of all its packages."""
    interrupted: tuple[str, ...] = ()
    """Its packages that are half installed, or installed twice."""
    lost_files: Mapping[str, str] = field(default_factory=dict)
    """For each of its packages that has lost files, one of them."""
    runfile: bool = False
    in_container: bool = False
    """Whether it runs from a container, as Kubernetes' GPU Operator has it."""
    blacklisted: bool = False
    disabled_by: str | None = None
    """The file in modprobe.d that makes `modprobe nvidia` fail."""
    lacks_device_nodes: bool = False
    fabric_manager_runs: bool | None = None
    """Whether it runs, and will after a reboot. None where it is not installed."""
    cdi_specs: tuple[tuple[str, str], ...] = ()
    """Each CDI spec, with each release whose files it names."""
    offers: tuple[str, ...] | None = None
    """The releases that its source has now: none if that did not answer, None if not asked."""

    @property
    def library_packages(self) -> dict[str, str]:
        return self._matching(_LIBRARY)

    @property
    def module_packages(self) -> dict[str, str]:
        return self._matching(_MODULE)

    @property
    def fabric_packages(self) -> dict[str, str]:
        return self._matching(_FABRIC)

    @property
    def uses_dkms(self) -> bool:
        return any(re.search("dkms|driver-G[0-9]+$", name) for name in self.module_packages)

    @property
    def uses_akmods(self) -> bool:
        """RPM Fusion's way, which builds the module as a new kernel boots."""
        return any(name.startswith("akmod") for name in self.names)

    @property
    def prebuilt(self) -> str | None:
        """How the names of Ubuntu's signed modules start, where no DKMS package builds others."""
        stems = [match[1] for name in self.names if (match := _PREBUILT.match(name))]
        return max(stems) if stems and not self.module_packages else None

    @property
    def releases(self) -> list[str]:
        """Those of the packages that hold libcuda and the module, the newest last."""
        core = (
            release
            for name, release in self.packages
            if _LIBRARY.match(name) or _MODULE.match(name)
        )
        return sorted(set(core), key=in_order)

    def _matching(self, names: re.Pattern[str]) -> dict[str, str]:
        return {name: release for name, release in self.packages if names.match(name)}
