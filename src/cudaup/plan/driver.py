"""The driver: its packages, its module, and the way back if either fails."""

import re
from dataclasses import replace

from cudaup.catalog.packages import DriverKind
from cudaup.errors import Conflict, Reason
from cudaup.model.host import Host
from cudaup.model.installed import InstalledDriver
from cudaup.plan.actions import HEADER, Action, Call, File, Spec, call, sh
from cudaup.plan.context import PlanContext
from cudaup.plan.managers import USE_PACKAGES, Manager, if_available, manager_for
from cudaup.plan.steps import LockRequest, Step

# Debian 12's compute-only set with headers and DKMS, on a minimal host.
DOWNLOAD_MB = 150
OPEN_DRIVERS = {"nouveau", "nova_core", "NovaCore"}
_GRAPHICS = re.compile(r"xorg-video-nvidia|libnvidia-gl(-|$)|nvidia-driver-libs|nvidia-gl-G")

BLACKLIST = File(
    "/etc/modprobe.d/cudaup.conf",
    f"{HEADER}blacklist nouveau\nblacklist nova_core\noptions nouveau modeset=0\n",
)


REQUIRE_NO_JOBS = call("require_no_jobs")
REBUILD_INITRAMFS = call("rebuild_initramfs", does="update-initramfs -u -k all  # or dracut")
_CONFIRM_FIRST = call("confirm_first_driver")


def steps(context: PlanContext) -> list[Step]:
    host = context.host
    installing = context.stack.driver.action == "install"
    does = "# unload the present modules, unless they are in use\nmodprobe -a nvidia nvidia-uvm"
    load = Step(
        "load",
        "Load the driver",
        (call("load_driver", does=does), call("require_no_late_job"), _CONFIRM_FIRST),
        done=not installing and (host.driver_load != "pending" or not host.layout.system_wide),
        recovery="revert_driver",
    )
    return [*([_install(context)] if installing else []), *([load] if host.machine.gpus else [])]


def intended(context: PlanContext) -> InstalledDriver | None:
    """The driver after the plan. Only the host can tell which release of a branch that is."""
    choice = context.stack.driver
    if choice.action != "install":
        return context.host.driver
    return InstalledDriver(choice.version or str(choice.branch), choice.module)


def rollback(host: Host, target: InstalledDriver) -> Step:
    """The step that puts a saved driver back."""
    if host.machine.driver and host.machine.driver.busy:
        reason = Reason(
            "gpu-jobs", "GPU jobs are running, so the driver stays. Run again when they have ended."
        )
        raise Conflict(reason)
    if target.key not in host.saved_drivers:
        reason = Reason(
            "driver-not-saved",
            "The packages of driver {driver} are no longer on this host. To install it from its "
            "repository, run `cudaup apply --driver {version}`.",
            driver=target,
            version=target.version,
        )
        raise Conflict(reason)
    does = f"# reinstall the saved packages and settings of driver {target}, and load it"
    swap = call("roll_back_driver", _key(host), target.key, does=does)
    return Step(
        "driver",
        f"Put driver {target} back",
        (USE_PACKAGES, REQUIRE_NO_JOBS, swap),
        preflight=(REQUIRE_NO_JOBS, call("require_no_holds"), USE_PACKAGES, Call("refresh"), swap),
        in_prefix=False,
        changes_driver=True,
    )


REVERT = Step("revert", "Put the previous driver back", (USE_PACKAGES, call("revert_driver")))
CONFIRM = Step("confirm", "Note that the new driver works", (call("confirm_driver"),))


def _key(host: Host) -> str:
    return host.driver.key if host.driver else "none"


def needs_reboot(context: PlanContext) -> bool:
    """Whether a reboot is certain. A display holds on to the driver that it runs on."""
    host = context.host
    if context.stack.driver.action != "install":
        return host.reboot_pending
    return host.desktop and bool(host.loaded or host.holders & OPEN_DRIVERS)


def _install(context: PlanContext) -> Step:
    host, choice, manager = context.host, context.stack.driver, manager_for(context)
    if host.holders == {"vfio-pci"}:
        reason = Reason(
            "vfio",
            "Every GPU here is bound to vfio-pci, for a virtual machine. Run cudaup in that "
            "machine, or release a GPU first.",
        )
        raise Conflict(reason)
    previous = host.machine.driver
    same, optional, others = _names(context, manager)
    release = str(choice.version or choice.branch)
    find: list[Action] = [
        USE_PACKAGES,
        *([REQUIRE_NO_JOBS] if previous else []),
        call("begin_driver_change", _key(host)),
        *(manager.from_nvidia if choice.source == "nvidia" else []),
        *manager.prepare_driver(),
        call("save_driver", _key(host)),
        Call(
            f"version=$({sh('newest', release, *same)})",
            f"# $version is the newest release of {release} that the repository has",
        ),
    ]
    specs = [*map(manager.exact, same), *others]
    if optional:
        does = f"where available at $version: {' '.join(optional)}"
        specs.append(Call(f'$(offered "$version" {sh(*optional)})', does))
    # apt swaps in one transaction. rpm's solvers would take the driver's dependents with it.
    before: list[Action] = []
    after: list[Action] = []
    if previous:
        retire = f"unless_preflight retire {previous.version}"
        does = f"# remove what is left of driver {previous.version}"
        if manager.format == "rpm":
            before.append(Call(retire, does))
        else:
            outgoing = f"remove the packages of {previous.version} that have no successor"
            specs.append(Call(f'$(outgoing {previous.version} "$version")', outgoing))
            after.append(Call(f'[ "$version" = {previous.version} ] || {retire}', does))
    if choice.source == "distro" and manager.row.names == "ubuntu":
        after.insert(0, call("require_branch", choice.branch))
    swap = replace(manager.install(*specs), wrapper="without_starting_services")
    install = [*find, *before, *manager.hold_driver(), swap, *after]
    modules = ["nvidia", "nvidia-uvm", *(["ib_umad"] if host.nvlink5 else [])]
    services = ["nvidia-persistenced", *(["nvidia-fabricmanager"] if host.machine.nvswitch else [])]
    actions: list[Action] = [
        call("show_build_log_on_failure"),
        *([call("defer_initramfs")] if manager.format == "deb" else []),
        *install,
        call("require_modules", does="dkms autoinstall  # for a kernel that still has no module"),
        BLACKLIST,
        File("/etc/modules-load.d/cudaup.conf", HEADER + "\n".join(modules) + "\n"),
        *([REBUILD_INITRAMFS] if host.holders & OPEN_DRIVERS else []),
        *([call("settle_initramfs")] if manager.format == "deb" else []),
        call("enable_services", *services, does=sh("systemctl", "enable", *services)),
        call("driver_changed"),
        *([] if host.machine.gpus else [_CONFIRM_FIRST]),
    ]
    wanted = f"{choice.version}[-.]*" if choice.version else f"{choice.branch}.*"
    lock_request = LockRequest("packages", "driver", tuple(same), wanted, tuple(optional))
    source = "NVIDIA" if choice.source == "nvidia" else "the distro"
    return Step(
        "driver",
        f"Install driver {release} ({choice.module}) from {source}",
        tuple(actions),
        preflight=tuple(install),
        recovery="revert_driver",
        changes_driver=True,
        download_mb=DOWNLOAD_MB if choice.source == "distro" else 3 * DOWNLOAD_MB,
        in_prefix=False,
        lock_request=lock_request if choice.source == "nvidia" else None,
    )


def _names(context: PlanContext, manager: Manager) -> tuple[list[str], list[str], list[Spec]]:
    """Packages at the driver's version, optional ones at that version, and other specs."""
    host, choice = context.host, context.stack.driver
    assert choice.branch and choice.module and choice.source
    branch = choice.branch

    def expand(*names: str) -> list[str]:
        suffix = "-open" if choice.module == "open" else ""
        return [name.format(b=branch, open=suffix) for name in names]

    kind: DriverKind = "signed" if choice.signed else choice.source
    if kind == "distro" and manager.row.legacy == branch:
        kind = "legacy"
    packages = context.catalog.packages
    row = packages.of_driver(manager.platform.key, kind, branch)
    same = expand(*row.compute, *(row.open if choice.module == "open" else row.proprietary))
    if host.desktop or any(map(_GRAPHICS.search, host.packages)):
        same += expand(*row.desktop)
    others: list[Spec] = [*expand(*row.unversioned)]

    if host.machine.nvswitch:
        fabric = packages.of_fabric(manager.format if kind == "nvidia" else "distro", branch)
        same += expand(*fabric.same)
        others += expand(*fabric.unversioned, *(packages.fabric.nvlink5 if host.nvlink5 else ()))

    if choice.signed:
        [prebuilt] = expand(row.prebuilt)
        suffixes = [kernel.release for kernel in host.kernels] + manager.kernel_flavours()
        others += _for_kernels([f"{prebuilt}-{suffix}" for suffix in suffixes], len(host.kernels))
    else:
        headers = [manager.headers(kernel) for kernel in host.kernels]
        wanted = _for_kernels(headers, len(headers))
        others += [
            spec
            for spec, kernel in zip(wanted, host.kernels, strict=True)
            if not kernel.has_headers
        ]
        others += manager.build_tools()
    return same, expand(*row.optional) + _carried_over(context), others


def _for_kernels(names: list[str], kernels: int) -> list[Spec]:
    """The specs of these. The running kernel's may be gone, if the next boot leaves that kernel."""
    return [if_available(names[0]) if kernels > 1 else sh(names[0]), *map(sh, names[1:])]


def _carried_over(context: PlanContext) -> list[str]:
    """The previous driver's further libraries, such as NVENC, under the names they may have now."""
    previous = context.host.machine.driver
    if not previous:
        return []
    stems = {
        re.sub(rf"-{previous.branch}(-server)?$", "", name)
        for name, package in context.host.packages.items()
        if package.version.startswith(previous.version)
        and re.match(r"libnvidia-(encode|decode|fbc|extra|opencl)|libnvcuvid", name)
    }
    suffixes = ("", f"-{context.stack.driver.branch}", f"-{context.stack.driver.branch}-server")
    return [stem + suffix for stem in sorted(stems) for suffix in suffixes]
