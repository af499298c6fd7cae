"""What each kernel needs for its module. No kernel is installed unless the plan says so."""

from collections.abc import Sequence
from dataclasses import dataclass

from cudaup import facts
from cudaup.model.host import Kernel
from cudaup.plan.actions import Action, Call, Spec, call, sh
from cudaup.plan.context import PlanContext
from cudaup.plan.managers import USE_PACKAGES, Manager, if_available, manager_for
from cudaup.plan.steps import Step

HEADERS_MB = 60
SHOW_BUILD_LOG = call("show_build_log_on_failure")
ALLOW_KERNEL = call("allow_kernel")


@dataclass(frozen=True)
class KernelNeeds:
    before: tuple[Action, ...] = ()
    """What comes before the transaction."""
    specs: tuple[Spec, ...] = ()
    announcement: str = ""
    """The end of the step's name, where a kernel may come."""
    first: tuple[Action, ...] = ()
    """What comes before an interrupted transaction is finished."""


def for_dkms(context: PlanContext, manager: Manager, kernels: Sequence[Kernel]) -> KernelNeeds:
    """The headers of these kernels, and what builds with them."""
    host = context.host
    headers = [manager.headers(kernel) for kernel in kernels if not kernel.has_headers]
    specs = (*([if_available(*headers)] if headers else []), *manager.build_tools())
    if host.kernels[-1] not in kernels or not (required := manager.required_for(host.kernels[-1])):
        return KernelNeeds((), specs)
    gone = Call(f"gone=$(unavailable {required})")
    return _or_newest(context, gone, manager.newest_kernel(), specs, "headers")


def for_signed(context: PlanContext, manager: Manager, stem: str) -> KernelNeeds:
    """Ubuntu's modules for the host's kernels, and the packages that bring one with each later."""
    modules = [f"{stem}-{kernel.release}" for kernel in context.host.kernels]
    does = f"where they fit this driver: {' '.join(modules)}"
    driver = stem.replace("linux-modules-nvidia", "nvidia-kernel-common").removesuffix("-open")
    fitting = Call(f"$({sh('installable', driver, *modules)})", does)
    last = sh(modules[-1])
    gone = Call(f'gone=$(echo {last} | except "$(installable {driver} {last})")')
    # The modules' package alone would bring the newest kernel without linux-modules-extra.
    following = [
        name
        for flavour in manager.kernel_flavours() or [manager.running_flavour]
        for name in (f"linux-image-{flavour}", f"{stem}-{flavour.replace('virtual', 'generic')}")
    ]
    needs = _or_newest(context, gone, Call(sh("echo", *following)), (fitting,), "module")
    if not manager.kernel_flavours():
        return needs
    announcement = ", and install the newest kernel if this host lacks it"
    return KernelNeeds((*needs.before, ALLOW_KERNEL), (fitting, *following), announcement)


def build_module(context: PlanContext) -> Step:
    """The step that has DKMS build the installed driver's module where it is lacking."""
    host, driver = context.host, context.host.machine.driver
    assert driver
    kernels = facts.kernels_without_module(host, driver.version)
    name = f"Build the module of driver {driver.version} for kernel "
    name += " and ".join(kernel.release for kernel in kernels)
    does = f"dkms install  # driver {driver.version}, for each kernel that lacks it"
    build = call("require_modules", driver.version, does=does)
    is_ready = all(kernel.has_headers for kernel in kernels) and "dkms" in host.programs
    if is_ready or not context.platform:
        return Step("module", name, (SHOW_BUILD_LOG, build), in_prefix=False)
    manager = manager_for(context)
    needs = for_dkms(context, manager, kernels)
    dkms = [] if "dkms" in host.programs else ["dkms"]
    install = (
        USE_PACKAGES,
        *manager.prepare_build(),
        *needs.before,
        manager.install(*dkms, *needs.specs),
    )
    return Step(
        "module",
        name + needs.announcement,
        (SHOW_BUILD_LOG, call("note_own_driver"), *install, build),
        preflight=install,
        download_mb=HEADERS_MB,
        in_prefix=False,
    )


def _or_newest(
    context: PlanContext, gone: Call, newest: Call, specs: tuple[Spec, ...], what: str
) -> KernelNeeds:
    """`gone` sets $gone to what the next boot's kernel needs and no repository has."""
    if not context.request.reboot:
        return KernelNeeds((gone, call("require_nothing_gone")), specs)
    choose = Call(f'kernel=${{gone:+$({newest.shell})}}; [ -z "$gone" ] || allow_kernel')
    release = context.host.kernels[-1].release
    kernel = Call("$kernel", f"the newest kernel, if no repository has what {release} needs")
    announcement = f". If no repository has the kernel's {what}, install the newest kernel"
    return KernelNeeds((gone, choose), (*specs, kernel), announcement)
