"""Probes of the driver, through libcuda alone."""

import ctypes
import os
import re
from array import array
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any, Iterator, List, Optional, Sequence

from .result import PASSED, Failure, Result, doing, mapped
from .sample import expect

OUT_OF_MEMORY, STUB, UNAVAILABLE, NO_DEVICE = 2, 34, 46, 100
TOO_MANY_PEERS, NOT_READY, COMPAT_UNSUPPORTED = 711, 802, 804
# Named here because a stub, or a driver that failed to start, cannot name its own errors.
ERRORS = {
    2: ("CUDA_ERROR_OUT_OF_MEMORY", "out-of-memory"),
    34: ("CUDA_ERROR_STUB_LIBRARY", "wrong-library-loaded"),
    46: ("CUDA_ERROR_DEVICE_UNAVAILABLE", None),
    100: ("CUDA_ERROR_NO_DEVICE", None),
    802: ("CUDA_ERROR_SYSTEM_NOT_READY", "fabric-manager-not-running"),
    803: ("CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "driver-library-mismatch"),
    804: ("CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE", "forward-compat-on-unsupported-gpu"),
    999: ("CUDA_ERROR_UNKNOWN", None),
}
COMPUTE_MODE, CAPABILITY_MAJOR, CAPABILITY_MINOR = 20, 75, 76

# x[i] = 3 * x[i] + 1, in a PTX old enough for every driver, which compiles it for its own GPU.
PTX = b"""
.version 4.0
.target sm_30
.address_size 64
.visible .entry step(.param .u64 data) {
    .reg .u32 block, width, thread, index;
    .reg .u64 base, address;
    .reg .f32 x;
    ld.param.u64 base, [data];
    cvta.to.global.u64 base, base;
    mov.u32 block, %ctaid.x;
    mov.u32 width, %ntid.x;
    mov.u32 thread, %tid.x;
    mad.lo.u32 index, block, width, thread;
    mad.wide.u32 address, index, 4, base;
    ld.global.f32 x, [address];
    fma.rn.f32 x, x, 0f40400000, 0f3F800000;
    st.global.f32 [address], x;
    ret;
}
"""
BLOCKS, THREADS = 256, 128


class Cuda:
    """libcuda, started. `cuda("cuX", ...)` calls it, and fails the check on an error."""

    def __init__(self) -> None:
        doing("loading libcuda.so.1")
        try:
            self._library = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            raise Failure(str(error), facts={"absent": "No such file" in str(error)}) from None
        self("cuInit", 0)

    def __call__(self, function: str, *arguments: Any) -> None:
        doing(function)
        code = getattr(self._library, function)(*arguments)
        if code:
            name, cause = ERRORS.get(code) or (self._name(code), None)
            raise Failure(f"{function} failed with error {code}, {name}", cause, {"code": code})

    def _name(self, code: int) -> str:
        name = c_char_p()
        self._library.cuGetErrorName(code, byref(name))
        return (name.value or b"which the driver cannot name").decode()

    def integer(self, function: str, *arguments: Any) -> int:
        value = c_int()
        self(function, byref(value), *arguments)
        return value.value

    def text(self, function: str, device: int) -> str:
        value = ctypes.create_string_buffer(256)
        self(function, value, len(value), device)
        return value.value.decode(errors="replace")

    def attribute(self, which: int, device: int = 0) -> int:
        return self.integer("cuDeviceGetAttribute", which, device)

    def devices(self) -> List[int]:
        return [self.integer("cuDeviceGet", i) for i in range(self.integer("cuDeviceGetCount"))]

    def use(self, index: int) -> c_void_p:
        context = c_void_p()
        self("cuDevicePrimaryCtxRetain", byref(context), self.integer("cuDeviceGet", index))
        self("cuCtxSetCurrent", context)
        return context

    def allocate(self, size: int) -> c_void_p:
        pointer = c_void_p()
        self("cuMemAlloc_v2", byref(pointer), c_size_t(size))
        return pointer

    def upload(self, values: Sequence[float]) -> c_void_p:
        data = array("f", values).tobytes()
        pointer = self.allocate(len(data))
        self("cuMemcpyHtoD_v2", pointer, data, c_size_t(len(data)))
        self("cuCtxSynchronize")
        return pointer

    def read(self, pointer: c_void_p, size: int) -> bytes:
        data = ctypes.create_string_buffer(size)
        self("cuCtxSynchronize")
        self("cuMemcpyDtoH_v2", data, pointer, c_size_t(size))
        return data.raw

    def download(self, pointer: c_void_p, count: int) -> List[float]:
        return list(array("f", self.read(pointer, 4 * count)))

    def function(self, ptx: bytes, name: bytes) -> c_void_p:
        module, function = c_void_p(), c_void_p()
        self("cuModuleLoadData", byref(module), ptx)
        self("cuModuleGetFunction", byref(function), module, name)
        return function

    def launch(self, function: c_void_p, blocks: int, threads: int, *arguments: Any) -> None:
        pointers = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        self("cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, 0, None, pointers, None)


def cuda_version(number: int) -> str:
    """12080 is CUDA 12.8."""
    return f"{number // 1000}.{number % 1000 // 10}"


def library_version(paths: Sequence[str]) -> Optional[str]:
    """The driver release that libcuda belongs to, which its file is named after."""
    match = re.search(r"/libcuda\.so\.(\d{3,}\.[\d.]+)$", "\n".join(paths), re.MULTILINE)
    return match.group(1) if match else None


def driver() -> Iterator[Result]:
    cuda = Cuda()
    gpus = [
        {
            "name": cuda.text("cuDeviceGetName", device),
            "address": cuda.text("cuDeviceGetPCIBusId", device).lower(),
            "capability": 10 * cuda.attribute(CAPABILITY_MAJOR, device)
            + cuda.attribute(CAPABILITY_MINOR, device),
            "exclusive": bool(cuda.attribute(COMPUTE_MODE, device)),
        }
        for device in cuda.devices()
    ]
    if not gpus:
        raise Failure("cuDeviceGetCount found no GPU: CUDA_ERROR_NO_DEVICE", facts={"code": 100})
    names = [f"{gpu['name']} (sm_{gpu['capability']})" for gpu in gpus]
    found = ", ".join(f"{names.count(name)} x {name}" for name in sorted(set(names)))
    detail = f"libcuda {library_version(mapped()) or ''} drives {found}"
    allowed = cuda_version(cuda.integer("cuDriverGetVersion"))
    yield Result(PASSED, detail, cuda=allowed, facts={"gpus": gpus})


def kernel() -> Iterator[Result]:
    cuda = Cuda()
    cuda.use(0)
    values = range(BLOCKS * THREADS)
    data = cuda.upload(values)
    cuda.launch(cuda.function(PTX, b"step"), BLOCKS, THREADS, data)
    expect("the kernel", cuda.download(data, len(values)), [3 * x + 1 for x in values])
    yield Result(PASSED, "a kernel gave the right result")


def peers() -> Iterator[Result]:
    """Copy between every two GPUs, directly where the driver offers to: that is what breaks."""
    cuda = Cuda()
    devices = cuda.devices()
    contexts = [cuda.use(index) for index in range(len(devices))]
    count, rows = 4096, []
    for source, device in enumerate(devices):
        values = range(source + 1, source + 1 + count)
        cuda.use(source)
        sent, row = cuda.upload(values), ""
        for to, other in enumerate(devices):
            if to == source:
                row += "."
                continue
            direct = cuda.integer("cuDeviceCanAccessPeer", device, other)
            cuda.use(to)
            got = cuda.upload([0] * count)
            cuda.use(source)
            if direct:
                try:
                    cuda("cuCtxEnablePeerAccess", contexts[to], 0)
                except Failure as failure:
                    # Without NVSwitch a GPU has eight at most.
                    if failure.facts["code"] != TOO_MANY_PEERS:
                        raise
            cuda("cuMemcpyPeer", got, contexts[to], sent, contexts[source], c_size_t(4 * count))
            cuda("cuCtxSynchronize")
            cuda.use(to)
            expect(f"the copy from GPU {source} to GPU {to}", cuda.download(got, count), values)
            row += "P" if direct else "h"
        rows.append(row)
    matrix = " ".join(rows)
    yield Result(PASSED, f"every copy arrived (P peer to peer, h through the host): {matrix}")


def hidden() -> Optional[str]:
    """The setting that hides GPUs, if there is one."""
    value = os.environ.get("CUDA_VISIBLE_DEVICES")
    return None if value is None else f"CUDA_VISIBLE_DEVICES={value!r}"
