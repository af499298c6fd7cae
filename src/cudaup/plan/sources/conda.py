"""conda-forge: toolkits, cuDNN, compilers and Pythons, with no root."""

from collections.abc import Sequence
from dataclasses import replace

from packaging.version import Version

from cudaup.plan.actions import Action, Conda, File, call, sh
from cudaup.plan.context import PlanContext
from cudaup.plan.sources import Location
from cudaup.plan.steps import LockRequest, Step

# Toolkit and cuDNN together, by CUDA's major version.
DOWNLOAD_MB = {9: 500, 10: 600, 11: 1300, 12: 2000}
SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
# These have the version of their release, and depend on its exact parts.
_GROUPS = ("cuda-compiler", "cuda-libraries-dev", "cuda-command-line-tools")
_NOT_AS_LOCKED = "conda-forge did not offer the builds and hashes that the lock file names."


def toolkit(context: PlanContext) -> Location:
    cuda, cudnn = context.stack.cuda.version, context.stack.cudnn
    major, label, patch = Version(cuda).major, f"cuda-{cuda}", context.stack.cuda.patch
    # Before 12, conda-forge has the libraries but no compiler.
    specs = [f"cudatoolkit={patch or cuda}"]
    if major >= 12:
        parts = ["cuda-nvcc", "cuda-libraries-dev", "cuda-cupti"]
        exact = [f"{group}={patch}" for group in _GROUPS]
        specs = [f"cuda-version={cuda}", *(exact if patch else parts)]
    specs += [f"cudnn={cudnn.version}"] if cudnn else []
    home = context.folder(label, specs)
    finish: list[Action] = [
        call("conda_home", home, does=f"# link bin, include and lib64 in {home}")
    ]
    required = [f"{home}/lib64/libcudart.so", *([f"{home}/lib64/libcudnn.so"] if cudnn else [])]
    if major >= 12:
        finish.append(nvcc_wrapper(home, f"{home}/conda/bin/nvcc", _gxx(context, f"{home}/conda")))
        required.append(f"{home}/conda/bin/nvcc")
    title = f"CUDA {patch or cuda}" + (f" and cuDNN {cudnn.version}" if cudnn else "")
    size = DOWNLOAD_MB.get(major, 2000)
    step = build(context, title, label, home, specs, required, size, f"{home}/conda", finish)
    step = replace(step, preflight=(call("watch_conda_solver"), *step.preflight))
    return Location(home, (f"{home}/lib64",), (step,))


def compiler(context: PlanContext, gcc: int) -> tuple[Step, str]:
    """The step that installs this GCC, and the path of its g++."""
    label, spec = f"gcc-{gcc}", f"gxx_{SUBDIRS[context.host.machine.arch]}={gcc}"
    folder = context.folder(label)
    path = _gxx(context, folder)
    return build(context, f"GCC {gcc}", label, folder, [spec], [path], 100), path


def python(context: PlanContext, version: str) -> tuple[Step, str]:
    """The step that installs this Python, and its path."""
    label, spec = f"python-{version}", f"python={version}"
    folder = context.folder(label)
    path = f"{folder}/bin/python{version}"
    return build(context, f"Python {version}", label, folder, [spec], [path], 50), path


def build(
    context: PlanContext,
    title: str,
    label: str,
    folder: str,
    specs: Sequence[str],
    required: Sequence[str],
    download_mb: int,
    into: str | None = None,
    finish: Sequence[Action] = (),
) -> Step:
    """The step that makes a build of these packages, or of the lock's in their place."""
    request = LockRequest("conda", label, tuple(specs))
    exact = [
        f"{pin.name}={pin.version}[{'md5' if len(digest) == 32 else 'sha256'}={digest}]"
        for pin in context.pins(request.part)
        for digest in pin.hashes[:1]
    ]
    wanted = ("--no-deps", *exact) if exact else tuple(specs)
    solve = Conda(
        '"$work/preflight/conda"', ("--dry-run", *wanted), _NOT_AS_LOCKED if exact else ""
    )
    return Step(
        folder.rpartition("/")[2],
        f"Install {title} from conda-forge",
        (
            call("begin_build", folder),
            Conda(sh(into or folder), wanted),
            *finish,
            call("end_build", folder, *required),
        ),
        done=context.is_built(folder),
        preflight=(solve,),
        download_mb=download_mb,
        build=folder,
        lock_request=request,
    )


def nvcc_wrapper(home: str, nvcc: str, compiler: str) -> File:
    """A script that runs nvcc. It finds its own files by its path, so a link would not do."""
    command = sh("exec", nvcc, "-ccbin", compiler)
    return File(f"{home}/bin/nvcc", f'#!/bin/sh\n{command} "$@"\n', 0o755, in_build=True)


def _gxx(context: PlanContext, folder: str) -> str:
    return f"{folder}/bin/{context.host.machine.arch}-conda-linux-gnu-g++"
