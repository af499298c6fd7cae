"""NVIDIA's packages of the toolkit and cuDNN."""

from cudaup.plan.context import PlanContext, row_for
from cudaup.plan.managers import manager_for
from cudaup.plan.sources import Location
from cudaup.plan.steps import LockRequest, Step, sh

TOOLKIT_MB, CUDNN_MB = 2500, 500


def toolkit(context: PlanContext) -> Location:
    manager, cuda = manager_for(context), context.stack.cuda.version
    row = row_for(context.names["toolkit"], _major(cuda))
    names = [name.format(v=cuda.replace(".", "-"), dev=manager.dev) for name in row["packages"]]
    lock_request = LockRequest("packages", "toolkit", tuple(names))
    commands = (
        "use_packages",
        *manager.from_nvidia,
        "keeping_default_cuda " + manager.install_locked(lock_request, *names),
    )
    step = Step(
        "toolkit",
        f"Install CUDA {cuda} from NVIDIA's packages",
        commands,
        done=context.installed(*names),
        checks=commands,
        download_mb=TOOLKIT_MB,
        in_prefix=False,
        lock_request=lock_request,
    )
    home = f"/usr/local/cuda-{cuda}"
    return Location(home, (f"{home}/lib64",), (step,))


def cudnn(context: PlanContext) -> Location:
    assert context.stack.cudnn
    manager, version = manager_for(context), context.stack.cudnn.version
    cuda, row = _major(context.stack.cuda.version), row_for(context.names["cudnn"], _major(version))
    names, optional = (
        [name.format(c=cuda, dev=manager.dev) for name in row.get(key, [])]
        for key in ("packages", "optional")
    )
    build = f"{version}-*cuda{cuda}.*" if _major(version) == 8 else f"{version}-*"
    lock_request = LockRequest("packages", "cudnn", tuple(names), build)
    commands = (
        "use_packages",
        *manager.from_nvidia,
        sh("newest", version, *names),
        *manager.hold("cudnn", names + optional, build),
        manager.install_locked(lock_request, *(manager.exact(name, build) for name in names)),
    )
    present = context.host.packages.get(names[0])
    step = Step(
        "cudnn",
        f"Install cuDNN {version} from NVIDIA's packages",
        commands,
        done=context.installed(*names, version=version)
        and (_major(version) > 8 or f"cuda{cuda}." in (present.version if present else "")),
        checks=commands,
        download_mb=CUDNN_MB,
        in_prefix=False,
        lock_request=lock_request,
    )
    return Location("", (manager.library_folder.format(arch=context.host.machine.arch),), (step,))


def _major(version: str) -> int:
    return int(version.split(".")[0])
