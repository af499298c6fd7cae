"""An environment's GPU packages, as their files describe them."""

import glob
import os
import re
import sys
from functools import lru_cache
from typing import Dict, List, Optional, Sequence, Set

from . import distributions, elf
from .distributions import Distribution
from .elf import Code, Elf
from .loader import Loaded, Loader, closure
from .text import contents, release

# The toolkit's libraries, which old wheels carry with a hash in their names. Not the driver's.
NVIDIA = re.compile(
    r"lib(cu(dart|blas|dnn|fft|file|pti|rand|solver|sparse|tensor)|nccl|npp|"
    r"nv(infer|JitLink|jpeg|rtc|shmem|ToolsExt))"
)
TORCH = re.compile(r"lib(c10|torch|caffe2)(_cpu|_cuda\w*|_gpu|_python)?\.so$")
TORCH_SYMBOL = re.compile(r"_Z[A-Z]*(2at|3c10|5torch|6caffe2)|(aoti_)?torch_")
# NVIDIA's libraries choose or compile kernels as they run: cuFFT shows only sm_52.
NVIDIA_WHEEL = re.compile(r"nvidia-|cuda-|tensorrt|cutensor|nvmath")
TENSORFLOW = ("tensorflow", "tensorflow-gpu", "tf-nightly")


class Package:
    """A distribution with libraries of its own that have kernels or use CUDA or torch."""

    def __init__(self, distribution: Distribution, libraries: List[Elf]) -> None:
        self.distribution, self.libraries = distribution, libraries
        self.name = distribution.name
        self.main = max(libraries, key=lambda each: (each.has_kernels, each.size))
        self.opened = _opened(distribution)
        self.uses_torch = any(map(TORCH.match, self.main.needed)) and self.name != "torch"
        self.loaded: Loaded = {}
        self.preloaded = False

    def __str__(self) -> str:
        return str(self.distribution)

    def load(self, loader: Loader, torch: List[Elf]) -> None:
        """Of several builds of its main library, for each CUDA or torch, take one that loads."""
        like = [each for each in self.libraries if _stem(each) == _stem(self.main)]
        self.libraries = [each for each in self.libraries if each not in like]
        first = torch if self.uses_torch or self.name == "torch" else []
        for main in [*sorted(like, key=lambda each: each.name, reverse=True), self.main]:
            self.main, self.loaded = main, loader.load([*first, main], self.opened)
            if not (self.missing() or self.lacking()):
                break
        # Those that need the same differ in something else, such as the GPUs that they are for.
        twins = [each for each in like if each.needed == main.needed and each is not main]
        self.libraries[:0] = [main, *twins]
        self.preloaded = not first and any(map(NVIDIA.match, loader.preloaded))

    def needs(self) -> Loaded:
        return closure([*self.main.needed, *self.opened], self.loaded)

    def missing(self) -> List[str]:
        needs = self.needs()
        return [n for n in needs if not needs[n] and (NVIDIA.match(n) or TORCH.match(n))]

    def torch_symbols(self) -> Set[str]:
        symbols = self.main.symbols(defined=False) if self.uses_torch else ()
        return set(filter(TORCH_SYMBOL.match, symbols))

    def lacking(self) -> Set[str]:
        """Those of them that nothing exports."""
        return unresolved(self.torch_symbols(), [*self.loaded.values(), *self.libraries])

    @lru_cache(maxsize=None)  # noqa: B019 (packages live as long as the process)
    def kernels(self) -> Set[Code]:
        if self.name == "torch":  # Old builds have NVIDIA's libraries linked in after their own.
            return set(next(self.main.fatbins(), ()))
        return {code for each in self.libraries for codes in each.fatbins() for code in codes}

    def major(self, *libraries: str) -> str:
        """Of the first of these libraries that it asks for."""
        names = [*self.opened, *(name for each in self.libraries for name in each.needed)]
        patterns = (rf"(?m)^lib{library}\b.*?\.so\.(\d+)" for library in libraries)
        found = (re.search(pattern, "\n".join(names)) for pattern in patterns)
        return next((match.group(1) for match in found if match), "")

    @property
    def cuda(self) -> str:
        return self.major("cudart", "cublas", "nvrtc")

    @property
    def glibc(self) -> str:
        needed = (names for each in self.libraries for names in each.versions_needed().values())
        versions = [name[6:] for names in needed for name in names if re.match(r"GLIBC_\d", name)]
        return max(versions, key=release, default="")


class Environment:
    def __init__(self, folders: Sequence[str]) -> None:
        """`folders` have further libraries, which cudaup's environments load by themselves."""
        self.distributions = distributions.installed()
        self.owners: Dict[str, List[Distribution]] = {}
        for each in self.distributions.values():
            for path in each.libraries:
                self.owners.setdefault(path, []).append(each)
        packages = filter(None, map(self._package, self.distributions.values()))
        self.packages = {package.name: package for package in packages}

        folders = [glob.escape(folder) for folder in [*folders, f"{sys.prefix}/lib"]]
        others = [path for folder in folders for path in glob.glob(f"{folder}/lib*.so*")]
        self.files = {os.path.basename(path): path for path in [*others, *self.owners]}
        """Each library that the environment has, by its name."""
        loader = Loader(self.files)
        torch = [self.files.get(f"libtorch_{name}.so", "") for name in ("global_deps", "python")]
        for package in self.packages.values():
            package.load(loader, list(filter(None, map(elf.read, torch))))

    def owner(self, path: str) -> Optional[Distribution]:
        """The one that wrote the file last, going by its size."""
        size = os.path.getsize(path) if os.path.exists(path) else None
        owners = self.owners.get(path, [])
        # conda and patchelf change a file after it has been listed.
        fitting = (each for each in owners if len(owners) == 1 or each.libraries[path] in (size, 0))
        return next(fitting, None)

    def has_kernels(self, distribution: Distribution) -> bool:
        """Going by the files that are still its own."""
        package = self.packages.get(distribution.name)
        libraries = package.libraries if package else ()
        return any(each.has_kernels and self.owner(each.path) is distribution for each in libraries)

    def _package(self, distribution: Distribution) -> Optional[Package]:
        if NVIDIA_WHEEL.match(distribution.name):
            return None
        paths = (path for path in distribution.libraries if _is_own(os.path.basename(path)))
        libraries = [
            each
            for each in filter(None, map(elf.read, paths))
            if each.has_kernels or any(NVIDIA.match(n) or TORCH.match(n) for n in each.needed)
        ]
        # Triton carries parts of the toolkit, and does not use them itself.
        if not libraries or "triton" in distribution.name:
            return None
        return Package(distribution, libraries)


def unresolved(symbols: Set[str], libraries: Sequence[Optional[Elf]]) -> Set[str]:
    for library in filter(None, libraries):
        symbols = symbols and symbols - library.symbols(defined=True)
    return symbols


def _is_own(name: str) -> bool:
    """Neither a copy of NVIDIA's, nor for another Python."""
    python = re.search(r"\.cpython-(\d+)", name)
    ours = "{}{}".format(*sys.version_info)
    return not NVIDIA.match(name) and (not python or python.group(1) == ours)


def _stem(library: Elf) -> str:
    return re.sub(r"\d{2,}|(?<=core)\d|(?<=ops)\d", "", library.name)


def _opened(distribution: Distribution) -> List[str]:
    """The libraries that TensorFlow and JAX open as they run, so that no header names them."""
    plugin = re.fullmatch(r"jax-cuda(\d+)-plugin", distribution.name)
    if plugin:
        return [_cudart(f"{plugin.group(1)}.0")]
    if distribution.name not in TENSORFLOW:
        return []
    for cuda in (13, 12):  # Later releases name theirs only in an extra.
        for pin in distribution.requires(f"nvidia-cudnn-cu{cuda}", extras=True):
            oldest = re.findall(r"[=>]=(\d+)", pin)
            return [_cudart(f"{cuda}.0"), *(f"libcudnn.so.{major}" for major in oldest)]
    pattern = glob.escape(distribution.site) + "/tensorflow*/python/platform/build_info.py"
    info = "".join(map(contents, glob.glob(pattern)))
    built = dict(re.findall(r"\b(cuda|cudnn)_version(?:_number)?\W+(\d[\d.]*)", info))
    if len(built) < 2:
        return []
    return [_cudart(built["cuda"]), "libcudnn.so." + built["cudnn"].partition(".")[0]]


def _cudart(cuda: str) -> str:
    major, minor, *_ = release(cuda)
    return "libcudart.so." + (f"{major}" if major > 11 else f"{major}.{minor * (major < 11)}")
