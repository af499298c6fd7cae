"""The resolver's answer: what a machine should end up with, and why."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from packaging.version import Version

from cudaup.model.machine import Gpu, Module
from cudaup.model.notation import VersionText
from cudaup.model.packages import PackageSet
from cudaup.model.recipe import Recipe
from cudaup.model.request import FRAMEWORKS
from cudaup.schema import Check

Source = Literal["nvidia", "archive", "conda", "wheels", "host", "none"]
"""NVIDIA's packages, its archives, conda-forge, the frameworks' wheels, the host, or nowhere."""
TORCH_FAMILY = ("torch", "torchvision", "torchaudio")
"""The packages that PyTorch builds anew for each CUDA."""
SOURCE_NAMES = {
    "nvidia": "NVIDIA's repository",
    "archive": "NVIDIA's archives",
    "conda": "conda-forge",
    "wheels": "NVIDIA's wheels",
    "host": "this machine",
    "distro": "the distro",
    "bundle": "its maker's installer",
    "unpacked": "NVIDIA's packages, unpacked",
}


@dataclass(frozen=True)
class DriverChoice:
    action: Literal["install", "keep", "none"]
    branch: int | None = None
    module: Module | None = None
    version: str | None = None
    """The exact version where one is kept or was asked for; else the branch's newest."""
    source: Literal["nvidia", "distro"] | None = None
    signed: bool = False
    """Take the distro's prebuilt, signed modules in place of DKMS."""
    in_place: bool = False
    """Repair or update the packages that the machine has, whatever the catalog would name."""


@dataclass(frozen=True)
class Library:
    """The toolkit or cuDNN."""

    version: str
    """"12.2" for the toolkit. For cuDNN, as exact as its source names it: "8.9.7.29"."""
    source: Source
    path: str | None = None
    """Where it is, if the source is "host"."""
    patch: VersionText | None = None
    """The toolkit's exact release, such as "12.4.1", where that was asked for."""


@dataclass(frozen=True)
class ToolkitChoice:
    cuda: Library
    cudnn: Library | None
    gcc: int | None = None


NO_CUDA = Library("none", "none")
"""The CUDA of a stack that is only a driver."""


@dataclass(frozen=True)
class Framework:
    """One framework, and all that its own environment needs."""

    name: Annotated[str, Check(FRAMEWORKS.__contains__, "a framework")]
    version: Annotated[str, Check(Version, "a version")]
    python: VersionText | None
    """Major and minor; None for Julia."""
    cuda: str
    cudnn: str | None
    variant: str | None = None
    """The build, such as "cu126", "cuda12" or "and-cuda"."""
    interpreter: str | None = None
    """The host's own Python, where that is the one chosen."""
    requirements: tuple[str, ...] = ()
    """What to install, pins and fixes included. For Julia: "julia=1.10" and "CUDA@5.9"."""
    build_tools: tuple[str, ...] = ()
    """What compiling needs, such as ninja. A wheelhouse that lacks them does not stop the rest."""
    index: str | None = None
    """The framework's own wheel index, where the default index lacks this build."""
    uses_toolkit: bool = False
    """Whether it loads the stack's toolkit and cuDNN, having no copy of its own."""
    download_mb: int = 0
    constraints: tuple[str, ...] = ()
    """The releases of other packages that were built for it, should anything ask for them."""
    links: str | None = None
    """A page of links to the wheels that no index has."""

    @property
    def link_options(self) -> tuple[str, ...]:
        """Where its wheels are, as lines of a requirements file.

        Only some pages of PyTorch's index are named, since it has stale copies of other packages.
        """
        pages = [f"{self.index}/{name}/" for name in TORCH_FAMILY] if self.index else []
        return tuple(f"--find-links {page}" for page in (*pages, self.links) if page)


ComponentSource = Literal["nvidia", "distro", "bundle", "archive", "unpacked", "conda"]
"""Packages: NVIDIA's, the distro's, or those inside a download. Else a folder of cudaup's: from an
archive, from NVIDIA's packages for another distro, or from conda-forge."""


@dataclass(frozen=True)
class Component:
    """One build of something that `cuda_components` names."""

    name: str
    version: str | None
    """None where it is the newest that the repository has."""
    cuda: str | None
    """The CUDA that it is built for: "12.9", "12" for all of 12.x, or None for any."""
    source: ComponentSource
    recipe: Recipe = field(compare=False, repr=False)
    active: bool = True
    """False for a compatibility driver that is not needed, and so is kept out of use."""

    @property
    def title(self) -> str:
        return " ".join(filter(None, [self.recipe.title, self.version]))

    @property
    def packaged(self) -> bool:
        """Whether the package manager installs it."""
        return self.source in ("nvidia", "distro", "bundle")

    def file_for(self, platform: str, arch: str) -> str | None:
        """Find the hash, size and address of the one download that suits."""
        files = self.recipe.files
        return files.get(f"{platform} {arch}") or files.get(arch) or files.get("any")

    @property
    def placeholders(self) -> dict[str, str]:
        """The words that its versions give to the recipe's templates."""
        version, cuda = self.version or "", self.cuda or ""
        return {
            "version": version,
            "abi": version.split(".")[0],
            "cuda": cuda,
            "major": cuda.split(".")[0],
            "v": cuda.replace(".", "-"),
        }

    @property
    def pin(self) -> str:
        """A glob for the version of its packages."""
        return self.recipe.pin.format_map(self.placeholders)


@dataclass(frozen=True)
class Stack:
    gpus: tuple[Gpu, ...]
    """The GPUs that it was solved for: the host's, else the one that `cuda_gpu` names."""
    driver: DriverChoice
    cuda: Library
    cudnn: Library | None
    frameworks: tuple[Framework, ...] = ()
    gcc: int | None = None
    """A compiler for nvcc to use, where it does not accept the platform's default."""
    reasons: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    components: tuple[Component, ...] = ()
    packages: PackageSet | None = None
    """A project's packages, which share one environment with all the frameworks."""
    toolkits: tuple[ToolkitChoice, ...] = ()
    """Those of `cuda_toolkits`, beside the stack's own."""

    @property
    def has_toolkit(self) -> bool:
        return self.cuda.source not in ("wheels", "none")

    def as_json(self) -> dict[str, object]:
        return {
            "ok": True,
            "driver": {
                "action": self.driver.action,
                "branch": self.driver.branch,
                "module": self.driver.module,
                "version": self.driver.version,
                "source": self.driver.source,
            },
            "cuda": None if self.cuda == NO_CUDA else self.cuda.version,
            "cudnn": _minor(self.cudnn.version if self.cudnn else None),
            "source": self.cuda.source,
            "toolkits": [
                {
                    "cuda": each.cuda.version,
                    "cudnn": _minor(each.cudnn.version if each.cudnn else None),
                    "source": each.cuda.source,
                }
                for each in self.toolkits
            ],
            "frameworks": [
                {
                    "name": environment.name,
                    "version": environment.version,
                    "python": environment.python,
                    "cuda": environment.cuda,
                    "cudnn": _minor(environment.cudnn),
                    "variant": environment.variant,
                    "requirements": list(environment.requirements),
                    "index": environment.index,
                }
                for environment in self.frameworks
            ],
            "components": [
                {
                    "name": component.name,
                    "version": component.version,
                    "cuda": component.cuda,
                    "source": component.source,
                    "active": component.active,
                }
                for component in self.components
            ],
            **({"packages": self.packages.as_json()} if self.packages else {}),
            "reasons": list(self.reasons),
            "warnings": list(self.warnings),
        }


def _minor(version: str | None) -> str | None:
    return version and ".".join(version.split(".")[:2])
