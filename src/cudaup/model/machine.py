"""What a host is and has, as far as choosing versions goes. Hashable: like hosts are equal."""

from dataclasses import dataclass
from typing import Literal

from packaging.version import Version

from cudaup.model.offers import Offers, OfferSource

Module = Literal["open", "proprietary"]


@dataclass(frozen=True)
class Os:
    """The fields of os-release."""

    id: str
    version: str
    like: tuple[str, ...] = ()
    codename: str = ""
    """A derivative gives its base's: UBUNTU_CODENAME or DEBIAN_CODENAME where it has one."""

    def __str__(self) -> str:
        return f"{self.id}-{self.version}" if self.version else self.id


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: Version
    pci_id: str = ""
    """The device id in lower-case hex, such as "1eb8"; empty where only a name was given."""
    known: bool = True
    """False for an id newer than the catalog, whose capability is then an assumption."""


@dataclass(frozen=True)
class Driver:
    version: str
    """As NVIDIA writes it, with its leading zeros: "535.54.03"."""
    module: Module | None = None
    origin: Literal["distro", "nvidia", "runfile", "vgpu", "dgx", "outside", "unknown"] = "unknown"
    """Who installed it. "outside" is Windows under WSL, or a container's host."""
    complete: bool = True
    """False where only installing it anew would repair it."""
    busy: bool = False
    """Whether jobs are running on it."""
    damaged: bool = False
    """Whether installing its own packages again would repair it."""
    fault: str = ""
    """Why it has to be installed again, if it has to."""
    repair_to: str | None = None
    """The newest release, where its parts are of several."""
    held: tuple[str, ...] = ()
    """Its packages that someone other than cudaup keeps from changing."""
    meta_packages: tuple[str, ...] = ()
    """Those such as `cuda` that depend on it."""
    update: str | None = None
    """A newer release of its branch that its source has, if that was asked."""

    @property
    def branch(self) -> int:
        return int(self.version.split(".")[0])

    @property
    def is_sound(self) -> bool:
        """Whether its packages can stay as they are."""
        return self.complete and not self.damaged


@dataclass(frozen=True)
class Detected:
    """A toolkit, cuDNN or Python on the host that cudaup did not unpack itself."""

    version: str
    path: str
    """A toolkit's home, the folder that holds libcudnn, or an interpreter."""
    cuda: int | None = None
    """For cuDNN, the major CUDA release that it was built for, where the host tells."""
    headers: bool = True
    """For a Python, whether it has Python.h. A distro packages that apart."""


@dataclass(frozen=True)
class Machine:
    os: Os
    arch: str
    glibc: Version | None
    """None on a host without glibc."""
    kind: Literal["machine", "container", "wsl", "wsl1", "jetson"] = "machine"
    kernel: str = ""
    """`uname -r`. For a described machine, its cloud image's kernel, or empty."""
    gpus: tuple[Gpu, ...] = ()
    nvswitch: bool = False
    vgpu: bool = False
    """The GPU is a slice that takes only its provider's vGPU driver."""
    driver: Driver | None = None
    toolkits: tuple[Detected, ...] = ()
    cudnns: tuple[Detected, ...] = ()
    libraries: tuple[tuple[str, str], ...] = ()
    """NCCL, TensorRT and their like, where they are packages: names and versions."""
    pythons: tuple[Detected, ...] = ()
    gcc: int | None = None
    """The major version of the default `g++`, if there is one."""
    avx: bool = True
    secure_boot: bool = False
    dkms_key_enrolled: bool = False
    offers: tuple[Offers, ...] = ()
    """What its sources carry, for those that have been asked."""

    def offers_of(self, source: OfferSource) -> Offers:
        return next((each for each in self.offers if each.source == source), Offers(source))
