"""Probes of the driver, through libcuda and NVML alone."""

import ctypes
import os
import re
from array import array
from contextlib import suppress
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_ulonglong, c_void_p
from typing import Any, Dict, Iterator, List, Optional, Sequence

from .result import PASSED, Failure, Result, doing, mapped, skipped
from .sample import expect

# Named here because a stub, or a driver that failed to start, cannot name its own errors.
ERRORS = {
    2: ("CUDA_ERROR_OUT_OF_MEMORY", "out-of-memory"),
    34: ("CUDA_ERROR_STUB_LIBRARY", "wrong-library-loaded"),
    100: ("CUDA_ERROR_NO_DEVICE", None),
    802: ("CUDA_ERROR_SYSTEM_NOT_READY", "fabric-manager-not-running"),
    803: ("CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "driver-library-mismatch"),
    804: ("CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE", "forward-compat-on-unsupported-gpu"),
    999: ("CUDA_ERROR_UNKNOWN", None),
}
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76
POWER_BRAKE = 0x80
NVML_INSUFFICIENT_POWER = 8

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

    def devices(self) -> List[int]:
        return [self.integer("cuDeviceGet", i) for i in range(self.integer("cuDeviceGetCount"))]

    def use(self, index: int) -> c_void_p:
        context = c_void_p()
        self("cuDevicePrimaryCtxRetain", byref(context), self.integer("cuDeviceGet", index))
        self("cuCtxSetCurrent", context)
        return context

    def upload(self, values: Sequence[float]) -> c_void_p:
        pointer, size = c_void_p(), c_size_t(4 * len(values))
        self("cuMemAlloc_v2", byref(pointer), size)
        self("cuMemcpyHtoD_v2", pointer, array("f", values).tobytes(), size)
        self("cuCtxSynchronize")
        return pointer

    def download(self, pointer: c_void_p, count: int) -> List[float]:
        values = (ctypes.c_float * count)()
        self("cuCtxSynchronize")
        self("cuMemcpyDtoH_v2", values, pointer, c_size_t(4 * count))
        return list(values)


def release(number: int) -> str:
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
            "capability": 10 * cuda.integer("cuDeviceGetAttribute", CAPABILITY_MAJOR, device)
            + cuda.integer("cuDeviceGetAttribute", CAPABILITY_MINOR, device),
        }
        for device in cuda.devices()
    ]
    if not gpus:
        raise Failure("cuDeviceGetCount found no GPU: CUDA_ERROR_NO_DEVICE", facts={"code": 100})
    names = [f"{gpu['name']} (sm_{gpu['capability']})" for gpu in gpus]
    found = ", ".join(f"{names.count(name)} x {name}" for name in sorted(set(names)))
    detail = f"libcuda {library_version(mapped()) or ''} drives {found}"
    allowed = release(cuda.integer("cuDriverGetVersion"))
    yield Result(PASSED, detail, cuda=allowed, facts={"gpus": gpus})


def power() -> Iterator[Result]:
    doing("nvmlInit")
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        yield skipped("libnvidia-ml.so.1 is not installed")
        return
    count = c_uint()
    code = nvml.nvmlInit_v2() or nvml.nvmlDeviceGetCount_v2(byref(count))
    reasons: Dict[int, int] = {}
    for index in range(count.value):
        doing(f"asking NVML about GPU {index}")
        device, mask = c_void_p(), c_ulonglong()
        error = nvml.nvmlDeviceGetHandleByIndex_v2(index, byref(device))
        if error == NVML_INSUFFICIENT_POWER:
            raise Failure(
                f"GPU {index}: NVML_ERROR_INSUFFICIENT_POWER, its power cables are not attached",
                "gpu-underpowered",
            )
        with suppress(AttributeError):
            if not (error or nvml.nvmlDeviceGetCurrentClocksThrottleReasons(device, byref(mask))):
                reasons[index] = mask.value
    braked = ", ".join(str(index) for index, mask in reasons.items() if mask & POWER_BRAKE)
    if braked:
        raise Failure(f"GPU {braked}: HW Power Brake Slowdown is active", "gpu-underpowered")
    if reasons:
        yield Result(PASSED, "no GPU is held back by its power supply")
    else:
        yield skipped(f"NVML gave error {code}" if code else "NVML does not tell on this GPU")


def kernel(index: int) -> Iterator[Result]:
    cuda = Cuda()
    cuda.use(index)
    module, function = c_void_p(), c_void_p()
    cuda("cuModuleLoadData", byref(module), PTX)
    cuda("cuModuleGetFunction", byref(function), module, b"step")
    values = range(BLOCKS * THREADS)
    data = cuda.upload(values)
    parameters = (c_void_p * 1)(ctypes.addressof(data))
    cuda("cuLaunchKernel", function, BLOCKS, 1, 1, THREADS, 1, 1, 0, None, parameters, None)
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
                    # CUDA_ERROR_TOO_MANY_PEERS: without NVSwitch a GPU has eight at most.
                    if failure.facts["code"] != 711:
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
