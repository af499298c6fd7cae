"""The resolver's inputs, and what follows directly from them."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.version import Version

from cudaup.catalog import Catalog
from cudaup.catalog.rows import Architecture, NvidiaRepository, Only, Platform, series
from cudaup.model.machine import Gpu, Machine
from cudaup.model.request import Constraint, Request


@dataclass(frozen=True)
class GpuInfo:
    """A GPU model, together with what its architecture needs."""

    name: str
    capability: Version
    known: bool
    architecture: Architecture

    def __str__(self) -> str:
        kind = f"{self.architecture.name}," if self.known else "taken for"
        return f"{self.name} ({kind} compute capability {self.capability})"


@dataclass(frozen=True)
class ResolveContext:
    request: Request
    machine: Machine
    catalog: Catalog

    @cached_property
    def devices(self) -> tuple[Gpu, ...]:
        """The machine's GPUs, else the one that `cuda_gpu` names."""
        return self.machine.gpus or ((self.request.gpu,) if self.request.gpu else ())

    @cached_property
    def gpus(self) -> tuple[GpuInfo, ...]:
        """Each model among the devices, once."""
        return tuple(
            GpuInfo(gpu.name, gpu.capability, gpu.known, self.catalog.gpus.architecture(gpu))
            for gpu in dict.fromkeys(self.devices)
        )

    @cached_property
    def platform(self) -> Platform | None:
        """The catalog's row, less the drivers that the distro was seen to lack.

        It gains none: Ubuntu keeps the names of a retired branch, which then install a later one.
        """
        platform = self.catalog.platform(self.machine.os)
        if not (platform and self.machine.arch in platform.arches):
            return None
        if (drivers := self.machine.offers_of("distro").drivers) is None:
            return platform
        seen = {(_branch(release), module) for release, module in drivers}
        return replace(
            platform,
            distro_drivers=tuple(b for b in platform.distro_drivers if (b, "proprietary") in seen),
            distro_open=tuple(b for b in platform.distro_open if (b, "open") in seen),
        )

    @cached_property
    def repository(self) -> NvidiaRepository | None:
        """The catalog's row, with the branches that the repository was seen to have."""
        repository = self.platform.nvidia(self.machine.arch) if self.platform else None
        drivers = self.machine.offers_of("nvidia").drivers
        if not repository or drivers is None:
            return repository
        return replace(repository, drivers=Only.of(_branch(release) for release, _ in drivers))


def _branch(release: str) -> int:
    return int(release.split(".")[0])


def patch_of(constraint: Constraint | None) -> str | None:
    """Find the exact CUDA release that a constraint names. 12.4.131 is only the version of nvcc."""
    pattern = r"=*(\d+\.\d+\.\d|(8|9|10)\.\d\.\d+)"
    found = re.fullmatch(pattern, constraint.text) if constraint else None
    return found[1] if found else None


def allows_series(constraint: Constraint | None, name: str) -> bool:
    """Test a major.minor version. CUDA and Python are named by those, so 12.4.1 allows 12.4."""
    if constraint is None:
        return True
    return constraint.allows(name) or series(constraint.text.lstrip("=")) == name
