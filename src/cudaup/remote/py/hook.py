"""Copied into each environment as `_cudaup.py`, and run at every start of its Python.

It keeps a running job on the build that it started with, and lets `python` work with nothing
activated: a library that is already loaded satisfies a later dlopen of its name. That does the
work of LD_LIBRARY_PATH for this process alone, and holds where a wheel's RUNPATH is wrong.
"""

import os
import sys

SITE_PACKAGES = os.path.dirname(os.path.realpath(__file__))
BUILD = SITE_PACKAGES.rsplit("/", 3)[0]
# Each comes after those that it needs, so that no other copy of one is found first.
LIBRARIES = """nvJitLink cudart nvrtc-builtins nvrtc cublasLt cublas cufft curand cusparse cusolver
cudnn cupti"""

TYPE_CHECKING = False  # Importing typing would slow every start.
if TYPE_CHECKING:
    from typing import Callable


def stay_on_this_build() -> None:
    """Replace the link `envs/NAME` with its target, for later imports and spawned workers."""
    import site

    link, build = sys.prefix, BUILD
    if os.path.realpath(link) != build:
        return  # Another environment has put this one's packages on its path.

    def resolved(paths: "list[str]") -> "list[str]":
        inside = link + "/"
        paths = [build + p[len(link) :] if (p + "/").startswith(inside) else p for p in paths]
        return list(dict.fromkeys(paths))

    # Up to 3.10, a venv made from here would link to this build and not to its Python.
    if getattr(sys, "_base_executable", None) == sys.executable:
        sys._base_executable = os.path.realpath(sys.executable)  # type: ignore[attr-defined]
    sys.executable = os.path.join(build, "bin", os.path.basename(sys.executable))
    sys.prefix = sys.exec_prefix = build
    sys.path[:] = resolved(sys.path)
    site.PREFIXES[:] = resolved(site.PREFIXES)
    if link in os.environ.get("PATH", ""):
        os.environ["PATH"] = ":".join(resolved(os.environ["PATH"].split(":")))
    if build not in _leases:
        _leases.append(build)
        _lease(build)


_leases: "list[str]" = []


def _lease(build: str) -> None:
    """Hold a shared lock until exit, which `clean` and `remove` see from any node."""
    try:
        import fcntl

        fcntl.flock(os.open(build + "/.complete", os.O_RDONLY), fcntl.LOCK_SH)
    except OSError:
        pass  # It is still being built, or the file system has no locks.


class _OnImport:
    """A finder that finds nothing, but runs something before a module's first import."""

    def __init__(self) -> None:
        self.actions: "dict[str, dict[str, Callable[[], None]]]" = {}

    def add(self, module: str, key: str, action: "Callable[[], None]") -> None:
        # By key, since a venv's Python reads its .pth files twice.
        self.actions.setdefault(module, {})[key] = action
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        for action in self.actions.pop(name, {}).values():
            action()


_on_import = _OnImport()


def watch(framework: str, folders: "list[str]", home: str) -> None:
    """When the framework is imported, load CUDA from these folders, else from NVIDIA's wheels."""
    _on_import.add(framework, "cuda", lambda: _load_cuda(framework, folders, home))


def for_notebooks() -> None:
    """In a Jupyter kernel, let `!pip` and `!python` be this environment's and not the server's."""

    def prepare() -> None:
        os.environ["PATH"] = f"{BUILD}/bin:{os.environ.get('PATH', os.defpath)}"

    _on_import.add("ipykernel_launcher", "path", prepare)


def for_extensions(variables: "dict[str, str]") -> None:
    """Before torch builds an extension, tell it of this environment's ninja, nvcc and GPUs."""

    def prepare() -> None:
        os.environ["PATH"] = f"{os.environ.get('PATH', os.defpath)}:{BUILD}/bin"
        if os.environ.get("CUDA_HOME") == BUILD.rsplit("/", 3)[0] + "/cuda" and variables:
            del os.environ["CUDA_HOME"]  # That is the default toolkit, which may be another.
        for name, value in variables.items():
            os.environ.setdefault(name, value)
        if "TORCH_CUDA_ARCH_LIST" in variables:
            _use_compiler_of(os.environ["CUDA_HOME"] + "/bin/nvcc")

    _on_import.add("torch.utils.cpp_extension", "extensions", prepare)


def _use_compiler_of(nvcc: str) -> None:
    """torch refuses a g++ that is too new for its CUDA. cudaup's nvcc script names an older."""
    import contextlib

    with contextlib.suppress(OSError, ValueError), open(nvcc, "rb") as file:
        words = os.fsdecode(file.read(4096)).split()
        compiler = words[words.index("-ccbin") + 1]
        os.environ.setdefault("CXX", compiler)
        os.environ.setdefault("CC", "gcc".join(compiler.rsplit("g++", 1)))


def preload(framework: str, folder: str, below: "int | None") -> None:
    """When it is imported, load a component's libraries, if the driver's branch is below that."""

    def load() -> None:
        from glob import glob

        if below is None or _driver_branch() < below:
            # Twice, since one may need another whose name comes later.
            _load(sorted(glob(folder + "/lib*.so.*")) * 2)

    _on_import.add(framework, folder, load)


def _load_cuda(module: str, folders: "list[str]", home: str) -> None:
    from glob import glob

    wheels = SITE_PACKAGES + "/nvidia"
    own = sorted(glob(wheels + "/*/lib"))
    for library in LIBRARIES.split():
        found = (sorted(glob(f"{folder}/lib{library}.so.*"), key=len) for folder in folders)
        # The wheels may hold two CUDAs, whose sonames differ.
        in_wheels = [path for folder in own for path in glob(f"{folder}/lib{library}.so.*")]
        _load(next((paths[:1] for paths in found if paths), in_wheels))
    if module == "ctranslate2":
        # It has a copy of cuDNN's front, which looks for the rest by name. One may need another.
        _load(sorted(p for folder in folders + own for p in glob(folder + "/libcudnn_*.so.?")) * 2)
    if module not in ("tensorflow", "jax"):
        return

    # XLA compiles at run time, with ptxas and libdevice.
    homes = [each for each in (wheels + "/cuda_nvcc", home) if os.path.isdir(each + "/nvvm")]
    flags = os.environ.get("XLA_FLAGS", "")
    if homes and "xla_gpu_cuda_data_dir" not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} --xla_gpu_cuda_data_dir={homes[0]}".strip()
        os.environ["PATH"] = homes[0] + "/bin:" + os.environ.get("PATH", os.defpath)


def _load(paths: "list[str]") -> None:
    import contextlib
    import ctypes

    for path in paths:
        # If it does not load, the framework tries too, and says why.
        with contextlib.suppress(OSError):
            ctypes.CDLL(path)


def _driver_branch() -> int:
    try:
        with open("/sys/module/nvidia/version") as file:
            return int(file.read().split(".")[0])
    except OSError:
        return 0
