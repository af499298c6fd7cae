"""The checks of the toolkit: its libraries, its compiler, and a new shell's view of them."""

import glob
import os
import pwd
import re
import shutil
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
LOGIN_PATH = "/usr/local/bin:/usr/bin:/bin"
SHELLS = ("sh", "bash", "dash", "ksh", "mksh", "zsh", "fish", "csh", "tcsh")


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


def shell(session: Session, home: str) -> Result:
    """Log in afresh: this process has the variables from before the installation."""
    try:
        user = pwd.getpwuid(os.getuid())
    except KeyError:
        return skipped("this user has no login")
    program = user.pw_shell if os.path.basename(user.pw_shell) in SHELLS else "/bin/sh"
    env = {"USER": user.pw_name, "SHELL": program, "PATH": LOGIN_PATH, "TERM": "dumb"}
    env.update(pam_environment(_head("/etc/environment")))

    def log_in(folder: str) -> Result:
        login = Child([program, "-l"], dict(env, HOME=folder), "echo; exec env\n")
        if login.finish(session.deadline(BRIEF)).status != 0:
            return login.failure(f"{program} -l", session.deadline(BRIEF))
        return judge_shell(dict(re.findall(r"^(\w+)=(.*)$", login.output, re.MULTILINE)), home)

    result = log_in(user.pw_dir)
    # A user may choose another toolkit. That is no fault of the host's.
    if result.status == FAILED and not result.cause and log_in(session.scratch).status == PASSED:
        return Result(PASSED, f"logins get the toolkit; by this user's own files, {result.detail}")
    return result


def pam_environment(text: str) -> Dict[str, str]:
    """Read /etc/environment as pam_env does for every login: it expands nothing."""
    lines = re.findall(r"^[ \t]*(?:export )?(\w+)=([^#\n]*)", text, re.MULTILINE)
    return {name: value.strip().strip("\"'") for name, value in lines}


def judge_shell(env: Dict[str, str], home: str) -> Result:
    real, named = os.path.realpath, env.get("CUDA_HOME")
    if not named or real(named) != real(home):
        return Result(FAILED, f"a new shell's CUDA_HOME is {named or 'unset'}, not {home}")
    stubs = [folder for folder in library_path(env) if folder.rstrip("/").endswith("/stubs")]
    if stubs:
        detail = f"a new shell has the stubs in {stubs[0]} on LD_LIBRARY_PATH"
        return Result(FAILED, detail, "wrong-library-loaded")
    wanted, found = os.path.join(home, "bin/nvcc"), shutil.which("nvcc", path=env.get("PATH", ""))
    if not os.path.exists(wanted):
        return Result(PASSED, "a new shell has CUDA_HOME")
    if not found or real(wanted) not in (real(found), real(_wrapped(found))):
        return Result(FAILED, f"a new shell's nvcc is {found or 'not on PATH'}, not {wanted}")
    return Result(PASSED, "a new shell has nvcc and CUDA_HOME")


def _wrapped(program: str) -> str:
    """The program that a wrapper such as /usr/local/bin/nvcc runs, or else the same."""
    target = re.match(r'#!/bin/sh\nexec (\S+) "\$@"\n', _head(program))
    return target.group(1) if target else program


def _head(path: str) -> str:
    try:
        with open(path, errors="surrogateescape") as file:
            return file.read(1 << 16)
    except OSError:
        return ""


def library_path(env: Dict[str, str]) -> List[str]:
    return [folder for folder in env.get("LD_LIBRARY_PATH", "").split(":") if folder]
