"""The resolver's inputs, and what follows directly from them."""

from dataclasses import dataclass
from functools import cached_property

from packaging.version import Version

from cudaup.catalog import Catalog
from cudaup.catalog.rows import Architecture, NvidiaRepository, Platform, series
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
        platform = self.catalog.platform(self.machine.os)
        return platform if platform and self.machine.arch in platform.arches else None

    @cached_property
    def repository(self) -> NvidiaRepository | None:
        return self.platform.nvidia(self.machine.arch) if self.platform else None


def allows_series(constraint: Constraint | None, name: str) -> bool:
    """Test a major.minor version. CUDA and Python are chosen by those, so 12.4.1 allows 12.4."""
    if constraint is None:
        return True
    return constraint.allows(name) or series(constraint.text.lstrip("=")) == name
