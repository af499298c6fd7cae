"""What the catalog knows of the packages around the frameworks."""

import datetime
from dataclasses import dataclass

from cudaup.model.notation import VersionText


@dataclass(frozen=True)
class LibraryBuild:
    cuda: int
    cudnn: int | None = None
    versions: str = ""


@dataclass(frozen=True)
class GpuLibrary:
    """A package that loads NVIDIA's libraries by name and does not depend on them."""

    package: str
    module: str
    loads: str
    builds: tuple[LibraryBuild, ...]
    for_torch_cuda: tuple[tuple[VersionText, str], ...] = ()
    """Where it needs a binary for exactly torch's CUDA: for each CUDA, the releases with one."""


@dataclass(frozen=True)
class NvidiaWheels:
    names: str
    suffixed: str
    loaded: str

    def named(self, library: str, cuda: int) -> str:
        suffix = f"-cu{cuda}" if cuda < 13 or library in self.suffixed.split() else ""
        return f"nvidia-{library}{suffix}"

    def requirements(self, libraries: str, cuda: int, cudnn: int | None) -> list[str]:
        """Left open, so that a framework's own pins decide."""
        lines = [self.named(library, cuda) for library in libraries.split()]
        return [*lines, f"{self.named('cudnn', cuda)}=={cudnn}.*"] if cudnn else lines

    @property
    def all(self) -> list[str]:
        names = {self.named(name, cuda) for name in self.names.split() for cuda in (11, 12, 13)}
        return ["cuda-toolkit", *sorted(names)]


@dataclass(frozen=True)
class CondaTorch:
    versions: tuple[str, ...]
    build: str
    cuda: str
    cudnn: str
    code: str


@dataclass(frozen=True)
class Conda:
    cuda: str
    nvcc: str
    runtime: str
    renames: dict[str, str]
    torch: tuple[CondaTorch, ...]


@dataclass(frozen=True)
class Ecosystem:
    source: str
    date: datetime.date
    ignored: tuple[str, ...]
    tools: tuple[str, ...]
    tools_as_of: datetime.date
    build_constraints: tuple[str, ...]
    extension_tools: tuple[str, ...]
    optional_cuda: tuple[str, ...]
    aliases: dict[str, str]
    last_of_api: dict[str, VersionText]
    imports: dict[str, str]
    pythons: dict[str, datetime.date]
    wheels: NvidiaWheels
    library: tuple[GpuLibrary, ...]
    conda: Conda
