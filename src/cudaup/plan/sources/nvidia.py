"""NVIDIA's packages of the toolkit and cuDNN."""

from dataclasses import replace

from packaging.version import Version

from cudaup.plan.actions import Action, Call, Spec, call
from cudaup.plan.context import PlanContext
from cudaup.plan.managers import USE_PACKAGES, manager_for
from cudaup.plan.managers.apt import hold_path
from cudaup.plan.sources import Location
from cudaup.plan.steps import LockRequest, Step
from cudaup.resolve import package_names

TOOLKIT_MB, CUDNN_MB = 2500, 500


def hold_label(cuda: str) -> str:
    """Without a dot, since apt passes over a file whose name seems to have an extension."""
    return f"cuda-{cuda.replace('.', '-')}"


def toolkit(context: PlanContext, label: str) -> Location:
    manager = manager_for(context)
    cuda, patch = context.stack.cuda.version, context.stack.cuda.patch
    names = package_names.toolkit(cuda, manager.platform, context.catalog)
    request = LockRequest("packages", label, tuple(names), release=patch)
    holds: list[Action] = []
    specs: list[Spec] = [*names]
    if patch:
        does = f"# hold every part of the toolkit at its version in CUDA {patch}"
        where = (manager.nvidia.url, hold_path(hold_label(cuda)))
        holds += manager.hold(hold_label(cuda), names[:1], f"{patch}-*")
        holds.append(call("hold_release", *where, patch, *names, does=does))
        specs.append(Call(f"$(parts_in_preflight {patch})", "their parts"))
    install = replace(manager.install_locked(request, *specs), wrapper="keeping_default_cuda")
    actions = (USE_PACKAGES, *manager.from_nvidia, *holds, install)
    step = Step(
        f"cuda-{cuda}",
        f"Install CUDA {patch or cuda} from NVIDIA's packages",
        actions,
        done=context.installed(*names) and context.installed(names[0], version=patch or ""),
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
    major, cuda = Version(version).major, Version(context.stack.cuda.version).major
    row = context.catalog.packages.of_cudnn(major)
    names, optional = (
        package_names.cudnn(each, cuda, manager.platform) for each in (row.packages, row.optional)
    )
    pattern = package_names.cudnn_pattern(version, cuda)
    request = LockRequest("packages", "cudnn", tuple(names), pattern)
    actions = (
        USE_PACKAGES,
        *manager.from_nvidia,
        *manager.hold("cudnn", names + optional, pattern),
        manager.install_locked(request, *(manager.exact(name, pattern) for name in names)),
    )
    present = context.host.packages.get(names[0])
    step = Step(
        "cudnn",
        f"Install cuDNN {version} from NVIDIA's packages",
        actions,
        done=context.installed(*names, version=version)
        and (major > 8 or f"cuda{cuda}." in (present.version if present else "")),
        preflight=actions,
        download_mb=CUDNN_MB,
        in_prefix=False,
        lock_request=request,
    )
    folder = manager.platform.library_folder(context.host.machine.arch)
    return Location("", (folder,), (step,), packages=tuple(names))
