"""conda-forge: toolkits, cuDNN, compilers and Pythons, with no root."""

from cudaup.plan.context import PlanContext, label_of
from cudaup.plan.sources import Location
from cudaup.plan.steps import Action, File, LockRequest, Step, sh

# Toolkit and cuDNN together, by CUDA's major version.
DOWNLOAD_MB = {9: 500, 10: 600, 11: 1300, 12: 2000}
SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}


def toolkit(context: PlanContext) -> Location:
    cuda, cudnn = context.stack.cuda.version, context.stack.cudnn
    major = int(cuda.split(".")[0])
    # Before 12, conda-forge has the libraries but no compiler.
    specs = [f"cudatoolkit={cuda}"]
    if major >= 12:
        specs = [f"cuda-version={cuda}", "cuda-nvcc", "cuda-libraries-dev", "cuda-cupti"]
    specs += [f"cudnn={cudnn.version}"] if cudnn else []
    home = context.store(f"cuda-{cuda}", specs)
    finish: list[Action] = [sh("conda_home", home)]
    proof = [f"{home}/lib64/libcudart.so", *([f"{home}/lib64/libcudnn.so"] if cudnn else [])]
    if major >= 12:
        finish.append(nvcc_wrapper(home, f"{home}/conda/bin/nvcc", _gxx(context, f"{home}/conda")))
        proof.append(f"{home}/conda/bin/nvcc")
    name = f"CUDA {cuda}" + (f" and cuDNN {cudnn.version}" if cudnn else "")
    lock_request, specs = _exactly(context, home, specs)
    step = Step(
        "toolkit",
        f"Install {name} from conda-forge",
        (
            sh("begin_build", home),
            sh("conda_create", f"{home}/conda", *specs),
            *finish,
            sh("end_build", home, *proof),
        ),
        done=home in context.host.built,
        checks=(solve(*specs),),
        download_mb=DOWNLOAD_MB.get(major, 2000),
        lock_request=lock_request,
    )
    return Location(home, (f"{home}/lib64",), (step,))


def compiler(context: PlanContext, gcc: int) -> Location:
    """Its home is the path of g++."""
    folder = context.store(f"gcc-{gcc}")
    spec, path = f"gxx_{SUBDIRS[context.host.machine.arch]}={gcc}", _gxx(context, folder)
    return Location(path, steps=(program(context, f"GCC {gcc}", folder, spec, path, 100),))


def program(
    context: PlanContext, name: str, folder: str, specs: str, path: str, download_mb: int
) -> Step:
    lock_request, exact = _exactly(context, folder, specs.split())
    return Step(
        name.lower().replace(" ", "-"),
        f"Install {name} from conda-forge",
        (sh("conda_create", folder, *exact), sh("end_build", folder, path)),
        done=folder in context.host.built,
        checks=(solve(*exact),),
        download_mb=download_mb,
        lock_request=lock_request,
    )


def _exactly(context: PlanContext, folder: str, specs: list[str]) -> tuple[LockRequest, list[str]]:
    """The lock's packages in place of the specs, if there is a lock."""
    lock_request = LockRequest("conda", label_of(folder), tuple(specs))
    exact = [
        f"{pin.name}={pin.version}[{'md5' if len(digest) == 32 else 'sha256'}={digest}]"
        for pin in context.pins(lock_request.part)
        for digest in pin.hashes[:1]
    ]
    return lock_request, ["--no-deps", *exact] if exact else specs


def solve(*specs: str) -> str:
    command = 'conda_create "$work/preflight/conda" --dry-run ' + sh(*specs)
    lost = sh("die", "conda-forge did not offer the builds and hashes that the lock file names.")
    return f"{command} || {lost}" if "--no-deps" in specs else command


def nvcc_wrapper(home: str, nvcc: str, compiler: str) -> File:
    """nvcc finds its own files by the path that it is called by, so a link would not do."""
    command = sh("exec", nvcc, "-ccbin", compiler)
    return File(f"{home}/bin/nvcc", f'#!/bin/sh\n{command} "$@"\n', 0o755)


def _gxx(context: PlanContext, folder: str) -> str:
    return f"{folder}/bin/{context.host.machine.arch}-conda-linux-gnu-g++"
