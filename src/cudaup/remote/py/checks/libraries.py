"""Probes of cuBLAS, cuDNN and NCCL: each loads its library and then, given a GPU, computes."""

import ctypes
import glob
import os
import re
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_void_p
from typing import Any, Iterator, Optional, Sequence, Tuple

from . import sample
from .cuda import Cuda, cuda_version
from .result import PASSED, Failure, Result, doing, mapped
from .text import dotted

ONE, ZERO = byref(c_float(1)), byref(c_float(0))
CUBLAS_ERRORS = {
    1: "NOT_INITIALIZED",
    3: "ALLOC_FAILED",
    7: "INVALID_VALUE",
    8: "ARCH_MISMATCH",
    11: "MAPPING_ERROR",
    13: "EXECUTION_FAILED",
    14: "INTERNAL_ERROR",
    15: "NOT_SUPPORTED",
}
# From release 8, libcudnn is a front that opens these when first needed, or aborts.
CUDNN_PARTS = {
    8: ("ops_infer", "ops_train", "cnn_infer", "cnn_train", "adv_infer", "adv_train"),
    9: ("graph", "ops", "cnn", "adv"),
}
CUDNN_ENGINES = {9: ("heuristic", "engines_precompiled", "engines_runtime_compiled")}


class Library:
    """`library("function", ...)` calls it, and fails the check in the vendor's words."""

    def __init__(self, path: str, describe: Optional[str] = None) -> None:
        doing(f"loading {os.path.basename(path)}")
        try:
            self.raw = ctypes.CDLL(path)
        except OSError as error:
            cause = "cuda-library-missing" if "No such file" in str(error) else None
            raise Failure(f"{path} does not load: {error}", cause) from None
        self._describe = describe

    def __call__(self, function: str, *arguments: Any) -> None:
        doing(function)
        code = getattr(self.raw, function)(*arguments)
        if code:
            raise Failure(f"{function} failed with status {code}, {self._name(code)}")

    def _name(self, code: int) -> str:
        if not self._describe:
            return "CUBLAS_STATUS_" + CUBLAS_ERRORS.get(code, str(code))
        describe = getattr(self.raw, self._describe)
        describe.restype = c_char_p
        return str(describe(code).decode())

    def create(self, function: str) -> c_void_p:
        handle = c_void_p()
        self(function, byref(handle))
        return handle


def loaded(name: str) -> Optional[str]:
    """The path of libNAME in this process. Old wheels put a hash in it: libcudart-a7b20f20.so."""
    starts = (f"lib{name}.so", f"lib{name}-")
    return next((path for path in mapped() if os.path.basename(path).startswith(starts)), None)


def runtime_release() -> Optional[str]:
    path, number = loaded("cudart") or "", c_int()
    named = re.search(r"\.so\.(\d+\.\d+)\.\d+$", path)
    if named:  # old runtimes answer only where there is a driver
        return named.group(1)
    if path and not ctypes.CDLL(path).cudaRuntimeGetVersion(byref(number)):
        return cuda_version(number.value)
    return None


def cudnn_version(number: int) -> Tuple[int, int, int]:
    """8907 is 8.9.7, and 91900 is 9.19.0."""
    major, rest = divmod(number, 10000 if number >= 90000 else 1000)
    return major, rest // 100, rest % 100


def whole_cudnn(path: str) -> Tuple[int, int, int]:
    """The version of the cuDNN at `path`, once every part of it has loaded."""
    path = os.path.realpath(path)
    library, folder = Library(path, "cudnnGetErrorString"), os.path.dirname(path)
    if _waits_for_driver(folder):
        return 8, 5, 0
    major = c_int()
    if hasattr(library.raw, "cudnnGetProperty"):  # cuDNN 5 has neither that nor any parts
        library("cudnnGetProperty", 0, byref(major))
    parts, engines = CUDNN_PARTS.get(major.value, ()), CUDNN_ENGINES.get(major.value, ())
    files = {}
    for part in parts + engines:
        name = f"libcudnn_{part}.so.{major.value}"
        found = glob.glob(os.path.join(glob.escape(folder), name + "*"))
        found = [file for file in found if os.path.exists(file)]
        if not found:
            raise Failure(
                f"cuDNN's sub-library {name} is missing from {folder}", "cuda-library-missing"
            )
        files[part] = found[0]
    # These calls go through cuDNN's own loader, so they meet whatever a convolution would meet.
    for part in parts:
        library(f"cudnn{part.title().replace('_', '')}VersionCheck")
    for part in engines:
        try:
            if not loaded(f"cudnn_{part}"):
                Library(files[part])
        except Failure as failure:
            # Newer engines are linked to the driver, whose absence is another check's finding.
            if "libcuda.so.1: cannot open" not in str(failure):
                raise
    return cudnn_version(library.raw.cudnnGetVersion())


def _waits_for_driver(folder: str) -> bool:
    """The wheel of cuDNN 8.5, which torch 1.13 and 2.0 bring, aborts if called without a driver."""
    if not glob.glob(os.path.join(glob.escape(folder), "../../../nvidia_cudnn_cu11-8.5.0.*")):
        return False
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return True
    return False


def cublas(path: str, compute: bool) -> Iterator[Result]:
    library, version = Library(path), [c_int(), c_int(), c_int()]
    for kind, number in enumerate(version):
        library("cublasGetProperty", kind, byref(number))
    yield Result(PASSED, f"cuBLAS {dotted([number.value for number in version])} loads")
    if not compute:
        return
    cuda, n = Cuda(), sample.SIDE
    for gpu in cuda.devices():
        cuda.use(gpu)
        left, right, out = map(cuda.upload, (sample.LEFT, sample.RIGHT, [0.0] * n * n))
        handle = library.create("cublasCreate_v2")
        # cuBLAS reads column by column, so swapping the factors gives the product row by row.
        library("cublasSgemm_v2", handle, 0, 0, n, n, n, ONE, right, n, left, n, ZERO, out, n)
        sample.expect(f"cublasSgemm on GPU {gpu}", cuda.download(out, n * n), sample.PRODUCT)
    yield Result(PASSED, f"a matrix product is right on {sample.each(len(cuda.devices()))}")


def cudnn(path: str, compute: bool) -> Iterator[Result]:
    yield Result(PASSED, f"cuDNN {dotted(whole_cudnn(path))} loads")
    if not compute:
        return
    cuda, library = Cuda(), Library(path, "cudnnGetErrorString")
    nchw = float32 = implicit_gemm = 0
    cross_correlation = 1

    def tensor(side: int) -> c_void_p:
        shape = library.create("cudnnCreateTensorDescriptor")
        library("cudnnSetTensor4dDescriptor", shape, nchw, float32, 1, 1, side, side)
        return shape

    window = library.create("cudnnCreateFilterDescriptor")
    library("cudnnSetFilter4dDescriptor", window, float32, nchw, 1, 1, *[sample.WINDOW] * 2)
    how = library.create("cudnnCreateConvolutionDescriptor")
    library("cudnnSetConvolution2dDescriptor", how, 0, 0, 1, 1, 1, 1, cross_correlation, float32)
    image, result = tensor(sample.SIDE), tensor(sample.OUT)
    for gpu in cuda.devices():
        cuda.use(gpu)
        out, workspace = cuda.upload([0] * sample.OUT**2), cuda.upload([0] * 4096)
        library(
            "cudnnConvolutionForward",
            *(library.create("cudnnCreate"), ONE, image, cuda.upload(sample.LEFT)),
            *(window, cuda.upload(sample.FILTER), how, implicit_gemm),
            *(workspace, c_size_t(4 * 4096), ZERO, result, out),
        )
        got = cuda.download(out, sample.OUT**2)
        sample.expect(f"cudnnConvolutionForward on GPU {gpu}", got, sample.CONVOLUTION)
    yield Result(PASSED, f"a convolution is right on {sample.each(len(cuda.devices()))}")


def nccl(path: str, compute: bool) -> Iterator[Result]:
    library, number = Library(path, "ncclGetErrorString"), c_int()
    library("ncclGetVersion", byref(number))
    major, rest = divmod(number.value, 10000 if number.value >= 20900 else 1000)
    yield Result(PASSED, f"NCCL {major}.{rest // 100}.{rest % 100} loads")
    if not compute:
        return
    cuda, size, float32, add = Cuda(), 1024, 7, 0
    ranks = range(len(cuda.devices()))
    communicators = (c_void_p * len(ranks))()
    library("ncclCommInitAll", communicators, len(ranks), None)
    buffers = []
    for rank in ranks:
        cuda.use(rank)
        buffers.append((cuda.upload(range(rank, rank + size)), cuda.upload([-1] * size)))
    library("ncclGroupStart")
    for rank in ranks:
        communicator = c_void_p(communicators[rank])
        library("ncclAllReduce", *buffers[rank], c_size_t(size), float32, add, communicator, None)
    library("ncclGroupEnd")
    total = [len(ranks) * i + sum(ranks) for i in range(size)]
    for rank in ranks:
        cuda.use(rank)
        sample.expect(f"ncclAllReduce on GPU {rank}", cuda.download(buffers[rank][1], size), total)
    for rank in ranks:  # or its shared memory would stay behind in /dev/shm
        library("ncclCommDestroy", c_void_p(communicators[rank]))
    gpus = "one GPU" if len(ranks) == 1 else f"{len(ranks)} GPUs"
    yield Result(PASSED, f"an all-reduce over {gpus} is right")


def load(paths: Sequence[str]) -> Iterator[Result]:
    for path in paths:
        Library(path)
    yield Result(PASSED, "they load")
