"""The checks of the toolkit: its libraries and its compiler."""

import glob
import os
import re
import time
from typing import Dict, List, Optional, Sequence

from .child import Child
from .result import FAILED, PASSED, Result, skipped
from .session import BRIEF, LONG, Session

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


def linker_folders(session: Session) -> List[str]:
    cache = session.run("sh", "-c", "PATH=$PATH:/sbin ldconfig -p | grep -E 'lib(cu|nccl)'")
    cached = [os.path.dirname(path) for path in re.findall(r"=> (.*)", cache.output)]
    return [folder for folder in cached if "stubs" not in folder]


def find_library(name: str, folders: Sequence[str]) -> Optional[str]:
    """The newest libNAME in the first folder that has one."""
    for folder in folders:
        found = glob.glob(os.path.join(glob.escape(folder), f"lib{name}.so.[0-9]*"))
        if found:
            return max(found, key=lambda path: [int(n) for n in re.findall(r"\d+", path)])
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


def nvcc(session: Session, compiler: str) -> List[Result]:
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


def library_path(env: Dict[str, str]) -> List[str]:
    return [folder for folder in env.get("LD_LIBRARY_PATH", "").split(":") if folder]
