"""The checks of the toolkit: its libraries and its compiler."""

import glob
import os
import re
import shutil
import time
from typing import List, Optional, Sequence

from .child import Child
from .loader import library_path, linker_cache
from .result import FAILED, PASSED, Result, skipped
from .session import BRIEF, LONG, Session
from .text import numbers

PROGRAM = r"""
#include <stdio.h>
#define TEXT(...) #__VA_ARGS__
#define EXPANDED(...) TEXT(__VA_ARGS__)
#define TRY(call) if (cudaError_t e = (call)) { \
    printf("CUDA error %d, %s: %s\nbuilt for %s\n", e, cudaGetErrorName(e), \
           cudaGetErrorString(e), EXPANDED(__CUDA_ARCH_LIST__)); \
    return 1; }

__global__ void square(int *x) { x[threadIdx.x] = threadIdx.x * threadIdx.x; }

int main() {
    int host[64], *device, sum = 0;
    TRY(cudaMalloc(&device, sizeof host));
    square<<<1, 64>>>(device);
    TRY(cudaGetLastError());
    TRY(cudaMemcpy(host, device, sizeof host, cudaMemcpyDeviceToHost));
    for (int i = 0; i < 64; i++) sum += host[i];
    printf("sum %d\n", sum);
}
"""
SUM = f"sum {sum(i * i for i in range(64))}"


def library_folders(home: str) -> List[str]:
    return [os.path.join(home, "lib64"), os.path.join(home, "lib")]


def linker_folders() -> List[str]:
    """The folders of NVIDIA's libraries in the loader's cache."""
    paths = [path for name, path in linker_cache().items() if re.match("lib(cu|nccl)", name)]
    return [os.path.dirname(path) for path in paths if "stubs" not in path]


def find_library(name: str, folders: Sequence[str]) -> Optional[str]:
    """The newest libNAME in the first folder that has one."""
    for folder in folders:
        found = glob.glob(os.path.join(glob.escape(folder), f"lib{name}.so.[0-9]*"))
        if found:
            return max(found, key=numbers)
    return None


def library(session: Session, name: str, folders: Sequence[str], needed: bool) -> List[Result]:
    path = find_library(name, folders)
    if not path and needed:
        detail = f"lib{name}.so is neither in the installation nor known to the linker"
        return [Result(FAILED, detail, "cuda-library-missing")]
    if not path:
        return [skipped(f"lib{name}.so is not installed")]
    # What it depends on is found as for a program linked against this folder.
    env = {"LD_LIBRARY_PATH": ":".join([*library_path(session.env), os.path.dirname(path)])}
    compute = not session.no_gpu
    return session.probe(f"libraries.{name}", 1 + compute, env=env, path=path, compute=compute)


def find_home() -> Optional[str]:
    nvcc = shutil.which("nvcc")
    homes = [os.path.dirname(os.path.dirname(os.path.realpath(nvcc)))] if nvcc else []
    homes.append("/usr/local/cuda")
    return next((home for home in homes if os.path.exists(f"{home}/include/cuda.h")), None)


def find_cudnn(session: Session, home: Optional[str]) -> Optional[str]:
    """It is in the toolkit, beside it or, from NVIDIA's packages, among the system's libraries."""
    if not (home and session.managed):
        return None
    folders = [*library_folders(home), session.target["prefix"] + "/cudnn/lib64"]
    folders += linker_folders() if session.target["shell"] else []
    return find_library("cudnn", folders)


def check_libraries(
    session: Session,
    home: Optional[str],
    cudnn: Optional[str],
    wheels: List[str],
    has_frameworks: bool,
) -> List[str]:
    """Check cuBLAS and cuDNN, and return the folders in which they were sought."""
    own = [*(library_folders(home) if home else []), *wheels]
    exported = [folder for folder in library_path(session.env) if "stubs" not in folder]
    # Our own copy is the one to prove. Elsewhere, take the one that a program would get.
    folders = own + exported if session.managed else exported + own
    folders += linker_folders()
    expected = bool(session.target["cuda_home"])
    # Where there are frameworks, their own checks say whether one of them misses cuDNN.
    needed = {"cublas": expected, "cudnn": expected and not has_frameworks}

    def probe(name: str) -> List[Result]:
        first = [os.path.dirname(cudnn)] if cudnn and name == "cudnn" else []
        return library(session, name, first + folders, needed[name])

    for name, results in [(name, session.start(probe, name)) for name in needed]:
        session.add_pair(name, with_foreign_libraries(session, results(), [home, cudnn, *own]))
    return folders


def nvcc(session: Session, home: Optional[str]) -> List[Result]:
    on_path = None if session.managed else shutil.which("nvcc")
    compiler = on_path or (home and shutil.which(os.path.join(home, "bin/nvcc")))
    if compiler:
        return _compile_and_run(session, compiler)
    if not home:
        return [skipped("no toolkit is installed")]
    runtime = find_library("cudart", library_folders(home)) or ""
    if not session.managed or re.search(r"\.so\.(9|10|11)\b", runtime):
        return [skipped(f"the toolkit in {home} comes without a compiler")]
    return [Result(FAILED, f"{home}/bin/nvcc is missing")]


def _compile_and_run(session: Session, compiler: str) -> List[Result]:
    started = time.monotonic()
    source, program = (os.path.join(session.scratch, name) for name in ("check.cu", "check"))
    with open(source, "w") as file:
        file.write(PROGRAM)
    version = re.search(r"release (\d+\.\d+)", session.run(compiler, "--version").output)
    release = version.group(1) if version else None
    capability = session.gpus[0]["capability"] if session.gpus else 0
    flags = _architecture(session, compiler, capability)
    build = session.run(compiler, *flags, "-o", program, source, deadline=LONG)
    seconds = time.monotonic() - started
    if build.status != 0:
        failure = build.failure(compiler, session.deadline(LONG))
        return [failure._replace(cuda=release, seconds=seconds)]
    built = Result(PASSED, f"{compiler} builds a program", cuda=release, seconds=seconds)
    if session.no_gpu:
        return [built]
    deadline = session.deadline(BRIEF)
    env = dict(session.env, HOME=session.scratch)  # the driver makes a cache there
    ran = _judge(Child([program], env).finish(deadline), capability, deadline)
    return [built, ran._replace(seconds=time.monotonic() - started - seconds)]


def _architecture(session: Session, compiler: str, capability: int) -> List[str]:
    """The closest that nvcc has to the GPU. Its default is PTX, which an older driver refuses."""
    if not capability:
        return []
    known = re.findall(r"\bsm_(\d+)\b", session.run(compiler, "--help").output)
    fitting = [number for number in map(int, known) if number <= capability]
    return [f"-arch=sm_{max(fitting, default=capability)}"]


def _judge(run: Child, capability: int, deadline: float) -> Result:
    if run.status == 0 and SUM in run.output.splitlines():
        return Result(PASSED, "the program gives the right result")
    if run.status == 0:
        return Result(FAILED, f"the program gave {run.tail!r}, not {SUM!r}", "wrong-result")
    failure = run.failure("the program", deadline)
    built = re.search(r"built for (\d+)0\b", run.output)
    if built and "NoKernelImage" in run.output:
        age = "old" if capability < int(built.group(1)) else "new"
        detail = f"{failure.detail}; built for sm_{built.group(1)}, run on sm_{capability}"
        return failure._replace(detail=detail, cause=f"gpu-too-{age}-for-build")
    if "InsufficientDriver" in run.output:
        return failure._replace(cause="driver-too-old-for-cuda")
    return failure


def with_foreign_libraries(
    session: Session, results: List[Result], homes: Sequence[Optional[str]]
) -> List[Result]:
    """Say where a check passed with libraries of two releases, or with one from elsewhere."""
    first = results[0]
    if first.status != PASSED:
        return results
    paths = [p for p in results[-1].libraries if not re.search(r"/lib(cuda\.|nvidia-ml)", p)]
    notes = []
    for name in ("libcudart", "libcublas"):
        majors = sorted(set(re.findall(name + r"\.so\.(\d+)", "\n".join(paths))))
        if len(majors) > 1:
            notes.append(f"mixes {name} {' and '.join(majors)}")
    inside = tuple(os.path.realpath(h) + "/" for h in [session.target["prefix"], *homes] if h)
    foreign = [p for p in paths if not f"{p}/".startswith(inside) and "/libcudnn_" not in p]
    if foreign and session.managed:
        notes.append(f"from outside the installation: {', '.join(foreign)}")
    return [first._replace(detail="; ".join([first.detail, *notes])), *results[1:]]
