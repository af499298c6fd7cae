"""The steps that change the driver's packages. Each saves the present ones first."""

import re
from dataclasses import replace

from cudaup.errors import Conflict, Reason
from cudaup.model.driver import OPEN_DRIVERS
from cudaup.model.host import Host
from cudaup.plan.actions import HEADER, Action, Call, File, Spec, call, sh
from cudaup.plan.context import PlanContext
from cudaup.plan.driver import kernels, names, running
from cudaup.plan.managers import REFRESH, USE_PACKAGES, Manager, manager_for
from cudaup.plan.steps import LockRequest, Step

# Debian 12's compute-only set with headers and DKMS, on a minimal host.
DOWNLOAD_MB = 150
FIX_DEPENDENCIES = call(
    "without_starting_services",
    "fix_dependencies",
    does="apt-get install --fix-broken  # if needed",
)
IMEX_CHANNEL = File(
    "/etc/modprobe.d/cudaup-imex.conf", f"{HEADER}options nvidia NVreg_CreateImexChannel0=1\n"
)


def key(host: Host) -> str:
    """The name under which the host's present driver is saved."""
    return host.driver.key if host.driver else "none"


def install(context: PlanContext) -> Step:
    """The step that installs, reinstalls or updates the driver."""
    host, choice, manager = context.host, context.stack.driver, manager_for(context)
    if host.holders == {"vfio-pci"}:
        reason = Reason(
            "vfio",
            "Every GPU here is bound to vfio-pci, for a virtual machine. Run cudaup in that "
            "machine, or release a GPU first.",
        )
        raise Conflict(reason)
    wanted = names.of(context, manager)
    if wanted.prebuilt:
        needs = kernels.for_signed(context, manager, wanted.prebuilt)
    elif choice.in_place and not host.driver_state.uses_dkms:
        needs = kernels.KernelNeeds()
    else:
        needs = kernels.for_dkms(context, manager, host.kernels)
    needs = _with_interrupted_kernel(host, needs)
    change = [*_prepare(context, manager, wanted), *_swap(context, manager, wanted, needs)]
    modules = ["nvidia", "nvidia-uvm", *(running.NVLINK5_MODULES if host.nvlink5 else ())]
    services = ["nvidia-persistenced", *(["nvidia-fabricmanager"] if host.machine.nvswitch else [])]
    build = "dkms install  # for a kernel that still has no module"
    actions: list[Action] = [
        kernels.SHOW_BUILD_LOG,
        *([call("defer_initramfs")] if manager.format == "deb" else []),
        *change,
        *manager.keep_held(signed=bool(wanted.prebuilt)),
        Call('ldconfig && require_modules "$version"', "" if wanted.prebuilt else build),
        running.BLACKLIST,
        File("/etc/modules-load.d/cudaup.conf", HEADER + "\n".join(modules) + "\n"),
        *([IMEX_CHANNEL] if names.needs_imex(context) else []),
        *([running.REBUILD_INITRAMFS] if host.holders & OPEN_DRIVERS else []),
        *([call("settle_initramfs")] if manager.format == "deb" else []),
        call("enable_services", *services, does=sh("systemctl", "enable", *services)),
        call("driver_changed"),
        *([] if host.machine.gpus else [running.CONFIRM_FIRST]),
    ]
    pattern = f"{choice.version}[-.]*" if choice.version else f"{choice.branch}.*"
    request = LockRequest(
        "packages", "driver", tuple(wanted.required), pattern, tuple(wanted.optional)
    )
    return Step(
        "driver",
        _title(context) + needs.announcement,
        tuple(actions),
        preflight=tuple(change),
        recovery="revert_driver",
        changes_driver=True,
        download_mb=DOWNLOAD_MB if choice.source == "distro" else 3 * DOWNLOAD_MB,
        in_prefix=False,
        lock_request=request if choice.source == "nvidia" and not choice.in_place else None,
    )


def hold_exactly(context: PlanContext) -> list[Step]:
    """The step that holds the distro's driver at its release, where 0.1 held only its branch."""
    driver = context.host.machine.driver
    if not (context.platform and driver and driver.origin == "distro"):
        return []
    choice = replace(context.stack.driver, source="distro")
    manager = manager_for(replace(context, stack=replace(context.stack, driver=choice)))
    if not manager.holds_only_branch:
        return []
    signed = bool(context.host.driver_state.prebuilt)
    actions = (Call(f"version={driver.version}"), *manager.keep_held(signed=signed))
    return [Step("hold", f"Hold driver {driver.version}", actions, housekeeping=True)]


def finish_transaction(context: PlanContext) -> Step:
    """The step that configures half-installed packages. Only dpkg leaves any."""
    needs = _with_interrupted_kernel(context.host, kernels.KernelNeeds())
    configure = manager_for(context).install("--fix-broken")
    actions = (USE_PACKAGES, REFRESH, *needs.first, FIX_DEPENDENCIES, configure)
    name = f"Finish the interrupted package transaction{needs.announcement}"
    return Step("transaction", name, actions, preflight=actions, in_prefix=False)


def remove_from_wsl(context: PlanContext) -> Step:
    does = "# remove the driver's packages, and the meta-packages that need them; toolkits stay"
    change = (
        USE_PACKAGES,
        call("begin_driver_change", "none"),
        REFRESH,
        call("save_driver", "none"),
        *([] if context.request.adopt else [call("require_no_holds")]),
        call("adopt_driver"),
        call("remove_driver", does=does),
    )
    return Step(
        "wsl-driver",
        "Remove the Linux driver, and any cuda meta-package",
        (*change, running.CONFIRM_FIRST),
        preflight=change,
        recovery="revert_driver",
        in_prefix=False,
    )


def _title(context: PlanContext) -> str:
    choice, previous = context.stack.driver, context.host.machine.driver
    source = "NVIDIA" if choice.source == "nvidia" else "the distro"
    if previous and choice.in_place:
        if _may_change_release(context):
            return f"Reinstall driver {choice.version}, or the newest of its branch if that is gone"
        verb = "Reinstall" if choice.version == previous.version else "Update to"
        return f"{verb} driver {choice.version}"
    title = f"Install driver {choice.version or choice.branch} ({choice.module}) from {source}"
    if not (previous and context.request.adopt):
        return title
    gone = ["the runfile's"] if previous.origin == "runfile" else []
    gone += previous.meta_packages
    return f"{title} in place of {', '.join(gone)}" if gone else title


def _may_change_release(context: PlanContext) -> bool:
    """Whether a repair may take another release, where no repository has the host's any more."""
    request, previous = context.request, context.host.machine.driver
    is_pinned = request.driver == "keep" or "." in request.driver
    if not (previous and context.stack.driver.in_place) or is_pinned:
        return False
    return not (request.update and previous.update) and (request.adopt or not previous.held)


def _prepare(context: PlanContext, manager: Manager, wanted: names.Names) -> list[Action]:
    """Turn the sources on, save the present driver, and set $version."""
    host, choice = context.host, context.stack.driver
    release = str(choice.version or choice.branch)
    newest = sh("newest", release, *wanted.required)
    if _may_change_release(context):
        of_branch = sh("newest", choice.branch, *wanted.required)
        newest = f"{sh('if_offered', release, *wanted.required)} || {of_branch}"
    from_nvidia = manager.from_nvidia if choice.source == "nvidia" else []
    return [
        USE_PACKAGES,
        *([running.REQUIRE_NO_JOBS] if host.machine.driver else []),
        call("begin_driver_change", key(host)),
        # Ubuntu does not package nvlsm.
        *(from_nvidia or (manager.add(manager.nvidia) if host.nvlink5 else [])),
        *manager.prepare_driver(),
        call("save_driver", key(host)),
        Call(
            f"version=$({newest})",
            f"# $version is the newest release of {release} that the repository has",
        ),
    ]


def _swap(
    context: PlanContext, manager: Manager, wanted: names.Names, needs: kernels.KernelNeeds
) -> list[Action]:
    """Take the present driver out of the way, and install the packages at $version."""
    host, choice, state = context.host, context.stack.driver, context.host.driver_state
    previous = host.machine.driver
    specs, before, after = _specs(context, manager, wanted, needs), _adopt(context), list[Action]()
    # apt swaps in one transaction. rpm's solvers would take the driver's dependents with it.
    for old in dict.fromkeys([previous.version, *state.releases]) if previous else ():
        retire, does = f"unless_preflight retire {old}", f"# remove what is left of driver {old}"
        unless_same = Call(f'[ "$version" = {old} ] || {retire}', does)
        if manager.format == "rpm":
            before.append(unless_same if choice.in_place else Call(retire, does))
        else:
            outgoing = f"remove the packages of {old} that have no successor"
            specs.append(Call(f'$(outgoing {old} "$version")', outgoing))
            after.append(unless_same)
    # A runfile's files lie over those of any package.
    if damaged := sorted(state.names if state.runfile else {*state.interrupted, *state.lost_files}):
        does = f"# unpack again, if they stay at $version: {' '.join(damaged)}"
        before.append(call("unless_preflight", "restore_files", *damaged, does=does))
    if previous and not choice.in_place:
        specs += manager.previous_parts()
    if choice.source == "distro" and manager.row.names == "ubuntu":
        after.insert(0, call("require_branch", choice.branch))
    swap = replace(manager.install(*specs), wrapper="without_starting_services")
    is_broken = (previous and not previous.is_sound) or _unconfigured(host)
    fix = [FIX_DEPENDENCIES] if is_broken and manager.format == "deb" else []
    return [*before, *manager.hold_driver(), *needs.first, *fix, *needs.before, swap, *after]


def _specs(
    context: PlanContext, manager: Manager, wanted: names.Names, needs: kernels.KernelNeeds
) -> list[Spec]:
    """In place, a package is named only if it is not at $version yet."""
    in_place = context.stack.driver.in_place
    specs: list[Spec] = [] if in_place else [*map(manager.exact, wanted.required)]
    specs += [*wanted.others, *needs.specs]
    if optional := [*(wanted.required if in_place else ()), *wanted.optional]:
        found = f'$(offered "$version" {sh(*optional)})'
        if in_place:
            behind = f'$(not_at "$version" {sh(*optional)})'
            found = f"$(for name in {behind}; do echo {manager.exact('$name')}; done)"
        specs.append(Call(found, f"where available at $version: {' '.join(optional)}"))
    return specs


def _adopt(context: PlanContext) -> list[Action]:
    """Take away the holds, meta-packages and runfile that tie the present driver down."""
    host, previous, actions = context.host, context.host.machine.driver, list[Action]()
    if previous and context.request.adopt and not context.stack.driver.in_place:
        does = "# release its holds, and remove its meta-packages"
        actions.append(call("adopt_driver", does=does))
    elif previous and context.request.adopt and previous.held:
        actions.append(call("release_holds", does="# release its holds"))
    if host.driver_state.runfile or "driver" in host.unfinished:
        does = "nvidia-uninstall --silent" if host.driver_state.runfile else ""
        actions.append(call("uninstall_runfile", does=does))
    return actions


def _unconfigured(host: Host) -> list[str]:
    return [name for name, package in host.packages.items() if not package.configured]


def _with_interrupted_kernel(host: Host, needs: kernels.KernelNeeds) -> kernels.KernelNeeds:
    """Any transaction finishes an interrupted one, which may have been a kernel's."""
    if not any(re.match("linux-(?!modules-nvidia)", name) for name in _unconfigured(host)):
        return needs
    announcement = needs.announcement or ", and the kernel that was being installed"
    return replace(needs, first=(kernels.ALLOW_KERNEL,), announcement=announcement)
