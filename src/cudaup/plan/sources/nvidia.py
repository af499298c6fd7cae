"""NVIDIA's packages of the toolkit and cuDNN."""

from dataclasses import replace

from cudaup.plan.actions import call
from cudaup.plan.context import PlanContext
from cudaup.plan.managers import USE_PACKAGES, manager_for
from cudaup.plan.sources import Location
from cudaup.plan.steps import LockRequest, Step

TOOLKIT_MB, CUDNN_MB = 2500, 500


def toolkit(context: PlanContext) -> Location:
    manager, cuda = manager_for(context), context.stack.cuda.version
    row = context.catalog.packages.of_toolkit(_major(cuda))
    names = [name.format(v=cuda.replace(".", "-"), dev=manager.dev) for name in row.packages]
    request = LockRequest("packages", "toolkit", tuple(names))
    install = replace(manager.install_locked(request, *names), wrapper="keeping_default_cuda")
    actions = (USE_PACKAGES, *manager.from_nvidia, install)
    step = Step(
        f"cuda-{cuda}",
        f"Install CUDA {cuda} from NVIDIA's packages",
        actions,
        done=context.installed(*names),
        preflight=actions,
        download_mb=TOOLKIT_MB,
        in_prefix=False,
        lock_request=request,
    )
    home = f"/usr/local/cuda-{cuda}"
    return Location(home, (f"{home}/lib64",), (step,), packages=tuple(names))


def cudnn(context: PlanContext) -> Location:
    assert context.stack.cudnn
    manager, version = manager_for(context), context.stack.cudnn.version
    cuda = _major(context.stack.cuda.version)
    row = context.catalog.packages.of_cudnn(_major(version))
    names, optional = (
        [name.format(c=cuda, dev=manager.dev) for name in templates]
        for templates in (row.packages, row.optional)
    )
    pattern = f"{version}-*cuda{cuda}.*" if _major(version) == 8 else f"{version}-*"
    request = LockRequest("packages", "cudnn", tuple(names), pattern)
    actions = (
        USE_PACKAGES,
        *manager.from_nvidia,
        call("newest", version, *names),
        *manager.hold("cudnn", names + optional, pattern),
        manager.install_locked(request, *(manager.exact(name, pattern) for name in names)),
    )
    present = context.host.packages.get(names[0])
    step = Step(
        "cudnn",
        f"Install cuDNN {version} from NVIDIA's packages",
        actions,
        done=context.installed(*names, version=version)
        and (_major(version) > 8 or f"cuda{cuda}." in (present.version if present else "")),
        preflight=actions,
        download_mb=CUDNN_MB,
        in_prefix=False,
        lock_request=request,
    )
    folder = manager.library_folder.format(arch=context.host.machine.arch)
    return Location("", (folder,), (step,), packages=tuple(names))


def _major(version: str) -> int:
    return int(version.split(".")[0])
