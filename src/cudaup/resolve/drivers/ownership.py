"""When the driver is not cudaup's to change."""

from cudaup.errors import Reason
from cudaup.resolve.context import ResolveContext

_OTHER_OWNERS = {
    "vgpu": Reason("vgpu-driver", "It is the provider's vGPU driver."),
    "dgx": Reason("dgx-driver", "DGX OS manages it."),
    "outside": Reason("outside-driver", "It belongs to the host outside."),
}
_RUNFILE = Reason(
    "runfile-driver", "A runfile installed it. To replace it with packages, set cuda_adopt=true."
)


def why_unmanaged(context: ResolveContext) -> Reason | None:
    """Say why cudaup installs no driver here, or return None if it may."""
    machine, installed = context.machine, context.machine.driver
    if machine.kind == "wsl":
        return Reason("wsl", "Under WSL the driver is installed and updated in Windows.")
    if machine.kind == "container":
        return Reason("container", "A container uses the driver of its host.")
    if context.request.prefix:
        return Reason("prefix", "cuda_prefix leaves the driver alone.")
    if installed and installed.origin in _OTHER_OWNERS:
        return _OTHER_OWNERS[installed.origin]
    if installed and installed.busy:
        return Reason("gpu-jobs", "GPU jobs are running on it.")
    if installed and installed.origin == "runfile" and not context.request.adopt:
        return _RUNFILE
    if installed and installed.held and not context.request.adopt:
        return Reason(
            "held-driver",
            "The package manager holds {held}. To release that, set cuda_adopt=true.",
            held=installed.held[0] + (", among others" if len(installed.held) > 1 else ""),
        )
    if context.request.driver == "keep" and (not installed or installed.is_sound):
        return Reason("driver-keep", "cuda_driver=keep leaves the driver alone.")
    if machine.vgpu:
        return Reason("vgpu", "A slice of a GPU takes only its provider's vGPU driver.")
    if not context.platform:
        return Reason(
            "unsupported-os",
            "cudaup has no driver packages for {os} on {arch}.",
            os=machine.os,
            arch=machine.arch,
        )
    return None
