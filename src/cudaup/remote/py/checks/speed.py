"""The probe of `--deep`: one GPU's memory, its bandwidth and its matrix speed."""

import random
import statistics
import struct
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p
from typing import Callable, Iterator, List, Optional

from .cuda import Cuda
from .libraries import ONE, ZERO, Library
from .result import PASSED, Failure, Result, skipped

CLOCK, MULTIPROCESSORS, INTEGRATED, MEMORY_CLOCK, BUS_WIDTH = 13, 16, 18, 36, 37
FLOAT32, FLOAT16, BFLOAT16, COMPUTE_FLOAT32 = 0, 2, 14, 68
CHUNK = 1 << 30
SEEDS = (0, 0xFFFFFFFFFFFFFFFF, 0x5555555555555555, 0xAAAAAAAAAAAAAAAA)

# Each word holds a hash of its own address, so a faulty address line shows as well as a faulty
# cell. With `errors` null it writes them; else it counts those that differ.
PTX = b"""
.version 4.0
.target sm_30
.address_size 64
.visible .entry pattern(.param .u64 first, .param .u64 size, .param .u64 seed, .param .u64 errors) {
    .reg .u32 block, width, thread, blocks, ignored;
    .reg .u64 at, end, step, mask, counter, wanted, found;
    .reg .pred writes, done, differs;
    ld.param.u64 at, [first];
    ld.param.u64 end, [size];
    ld.param.u64 mask, [seed];
    ld.param.u64 counter, [errors];
    setp.eq.u64 writes, counter, 0;
    add.u64 end, end, at;
    mov.u32 block, %ctaid.x;
    mov.u32 width, %ntid.x;
    mov.u32 thread, %tid.x;
    mov.u32 blocks, %nctaid.x;
    mad.lo.u32 thread, block, width, thread;
    mad.wide.u32 at, thread, 8, at;
    mul.lo.u32 blocks, blocks, width;
    mul.wide.u32 step, blocks, 8;
next:
    setp.ge.u64 done, at, end;
    @done ret;
    mul.lo.u64 wanted, at, 0x9E3779B97F4A7C15;
    xor.b64 wanted, wanted, mask;
    mov.u64 found, wanted;
    @writes st.global.u64 [at], wanted;
    @!writes ld.global.u64 found, [at];
    setp.ne.u64 differs, found, wanted;
    @differs atom.global.add.u32 ignored, [counter], 1;
    add.u64 at, at, step;
    bra next;
}
"""


def measure(cublas: Optional[str], capability: int) -> Iterator[Result]:
    cuda = Cuda()
    cuda.use(0)
    free = c_size_t()
    cuda("cuMemGetInfo_v2", byref(free), byref(c_size_t()))
    # Where the GPU's memory is the host's, taking most of it would starve the host.
    room = int(free.value * (0.25 if cuda.attribute(INTEGRATED) else 0.95))
    yield _bandwidth(cuda, min(CHUNK, room // 2))
    yield _matmul(cuda, cublas, capability, room) if cublas else skipped("cuBLAS is not installed")
    yield _memory(cuda, room)  # Last, since the driver is slow while it wipes what was freed.


def _memory(cuda: Cuda, room: int) -> Result:
    kernel, errors = cuda.function(PTX, b"pattern"), cuda.upload([0])
    sizes = [min(CHUNK, room - start) // 8 * 8 for start in range(0, room - 8, CHUNK)]
    chunks = [(cuda.allocate(size), size) for size in sizes]
    for seed in SEEDS:
        for counter in (c_void_p(), errors):  # All is written before any is read, past the caches.
            for chunk, size in chunks:
                cuda.launch(kernel, 4096, 256, chunk, c_uint64(size), c_uint64(seed), counter)
    (wrong,) = struct.unpack("I", cuda.read(errors, 4))
    for chunk, _ in chunks:
        cuda("cuMemFree_v2", chunk)
    if wrong:
        raise Failure(f"{wrong} words of its memory read back wrong", "wrong-result")
    return Result(PASSED, "", facts={"value": sum(sizes) / 2**30})


def _seconds(cuda: Cuda, work: Callable[[], None]) -> float:
    """For one call, by the GPU's own clock: the median of five batches, after one to warm up."""
    start, end, times = c_void_p(), c_void_p(), []
    for event in (start, end):
        cuda("cuEventCreate", byref(event), 0)
    for _ in range(6):
        cuda("cuEventRecord", start, None)
        for _ in range(10):
            work()
        cuda("cuEventRecord", end, None)
        cuda("cuEventSynchronize", end)
        milliseconds = c_float()
        cuda("cuEventElapsedTime", byref(milliseconds), start, end)
        times.append(milliseconds.value / 1000 / 10)
    return statistics.median(times[1:])


def _bandwidth(cuda: Cuda, size: int) -> Result:
    """Bytes read and bytes written both count, as in the model's own figure."""
    source, target = cuda.allocate(size), cuda.allocate(size)
    seconds = _seconds(
        cuda, lambda: cuda("cuMemcpyDtoDAsync_v2", target, source, c_size_t(size), None)
    )
    for pointer in (source, target):
        cuda("cuMemFree_v2", pointer)
    peak = 2 * cuda.attribute(MEMORY_CLOCK) * 1e3 * cuda.attribute(BUS_WIDTH) / 8
    return Result(PASSED, "", facts={"value": 2 * size / seconds / 1e9, "peak": peak / 1e9})


def _matmul(cuda: Cuda, cublas: str, capability: int, room: int) -> Result:
    """On random numbers, since zeros draw less power and so run faster."""
    library = Library(cublas)
    if not hasattr(library.raw, "cublasGetCudartVersion") or capability < 70:
        return skipped("it takes tensor cores, and cuBLAS 10.1 or later")
    side = next((n for n in (8192, 4096, 2048) if 12 * n * n < room), 512)
    kind = BFLOAT16 if capability >= 80 else FLOAT16
    tile = _random_numbers(65537)
    if kind == FLOAT16:
        packed = struct.pack(f"{len(tile)}e", *tile)
    else:
        packed = b"".join(struct.pack("<f", value)[2:] for value in tile)
    size = 2 * side * side
    left, right, out = (cuda.allocate(size) for _ in range(3))
    for pointer in (left, right):
        cuda("cuMemcpyHtoD_v2", pointer, packed * (size // len(packed) + 1), c_size_t(size))
    handle, major = library.create("cublasCreate_v2"), c_int()
    library("cublasGetProperty", 0, byref(major))
    arguments = (
        *(handle, 0, 0, side, side, side, ONE, left, kind, side, right, kind, side),
        *(ZERO, out, kind, side, COMPUTE_FLOAT32 if major.value >= 11 else FLOAT32, 99),
    )
    seconds = _seconds(cuda, lambda: library("cublasGemmEx", *arguments))

    corner = cuda.read(out, 2)
    for pointer in (left, right, out):
        cuda("cuMemFree_v2", pointer)
    (got,) = (
        struct.unpack("e", corner) if kind == FLOAT16 else struct.unpack("<f", bytes(2) + corner)
    )
    wanted = sum(tile[k * side % len(tile)] * tile[k] for k in range(side))
    if not abs(got - wanted) <= 0.5 + abs(wanted) / 50:
        raise Failure(f"a large matrix product gave {got:g} for {wanted:g}", "wrong-result")
    cycles = cuda.attribute(MULTIPROCESSORS) * cuda.attribute(CLOCK) * 1e3
    return Result(PASSED, "", facts={"value": 2 * side**3 / seconds / 1e12, "cycles": cycles})


def _random_numbers(count: int) -> List[float]:
    """Normally distributed, and cut to the bits that both 16-bit formats hold."""
    generator = random.Random(0)
    bits = (struct.pack("<f", generator.gauss(0, 1))[2:] for _ in range(count))
    return [struct.unpack("<f", b"\0\0" + each)[0] for each in bits]
