"""The steps that change the driver's packages. Each saves the way back first."""

import re
from dataclasses import dataclass, replace

from cudaup.catalog.packages import DriverKind
from cudaup.errors import Conflict, Reason
from cudaup.model.driver import OPEN_DRIVERS
from cudaup.model.host import Host
from cudaup.plan.actions import HEADER, Action, Call, File, Spec, call, sh
from cudaup.plan.context import PlanContext
from cudaup.plan.driver import kernels, running
from cudaup.plan.managers import REFRESH, USE_PACKAGES, Manager, if_available, manager_for
from cudaup.plan.steps import LockRequest, Step

# Debian 12's compute-only set with headers and DKMS, on a minimal host.
DOWNLOAD_MB = 150
REQUIRE_NO_JOBS = call("require_no_jobs")
FIX_DEPENDENCIES = call(
    "without_starting_services",
    "fix_dependencies",
    does="apt-get install --fix-broken  # if needed",
)
IMEX_CHANNEL = File(
    "/etc/modprobe.d/cudaup-imex.conf", f"{HEADER}options nvidia NVreg_CreateImexChannel0=1\n"
)
_GRAPHICS = re.compile(r"xorg-video-nvidia|libnvidia-gl(-|$)|nvidia-driver-libs|nvidia-gl-G")


@dataclass(frozen=True)
class _Names:
    same: list[str]
    """Packages that must exist at the driver's version."""
    optional: list[str]
    """Those that come where they exist at it."""
    others: list[Spec]
    prebuilt: str | None
    """How the names of its signed modules start, unless DKMS builds them."""


def key(host: Host) -> str:
    return host.driver.key if host.driver else "none"


def install(context: PlanContext) -> Step:
    host, choice, manager = context.host, context.stack.driver, manager_for(context)
    if host.holders == {"vfio-pci"}:
        reason = Reason(
            "vfio",
            "Every GPU here is bound to vfio-pci, for a virtual machine. Run cudaup in that "
            "machine, or release a GPU first.",
        )
        raise Conflict(reason)
    names = _own_names(context, manager) if choice.in_place else _names(context, manager)
    if names.prebuilt:
        needs = kernels.for_signed(context, manager, names.prebuilt)
    elif choice.in_place and not host.driver_state.uses_dkms:
        needs = kernels.KernelNeeds()
    else:
        needs = kernels.for_dkms(context, manager, host.kernels)
    needs = _with_interrupted_kernel(host, needs)
    change = [*_find(context, manager, names), *_swap(context, manager, names, needs)]
    modules = ["nvidia", "nvidia-uvm", *(running.NVLINK5_MODULES if host.nvlink5 else ())]
    services = ["nvidia-persistenced", *(["nvidia-fabricmanager"] if host.machine.nvswitch else [])]
    build = "dkms install  # for a kernel that still has no module"
    actions: list[Action] = [
        kernels.SHOW_BUILD_LOG,
        *([call("defer_initramfs")] if manager.format == "deb" else []),
        *change,
        *manager.keep_held(signed=bool(names.prebuilt)),
        Call('ldconfig && require_modules "$version"', "" if names.prebuilt else build),
        running.BLACKLIST,
        File("/etc/modules-load.d/cudaup.conf", HEADER + "\n".join(modules) + "\n"),
        *([IMEX_CHANNEL] if _needs_imex(context) else []),
        *([running.REBUILD_INITRAMFS] if host.holders & OPEN_DRIVERS else []),
        *([call("settle_initramfs")] if manager.format == "deb" else []),
        call("enable_services", *services, does=sh("systemctl", "enable", *services)),
        call("driver_changed"),
        *([] if host.machine.gpus else [running.CONFIRM_FIRST]),
    ]
    wanted = f"{choice.version}[-.]*" if choice.version else f"{choice.branch}.*"
    request = LockRequest("packages", "driver", tuple(names.same), wanted, tuple(names.optional))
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
    """Release 0.1 held the distro's driver only to its branch, so upgrades left a mismatch."""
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
    """Only dpkg leaves packages half installed."""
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
        if _may_move(context):
            return f"Reinstall driver {choice.version}, or the newest of its branch if that is gone"
        verb = "Reinstall" if choice.version == previous.version else "Update to"
        return f"{verb} driver {choice.version}"
    title = f"Install driver {choice.version or choice.branch} ({choice.module}) from {source}"
    if not (previous and context.request.adopt):
        return title
    gone = ["the runfile's"] if previous.origin == "runfile" else []
    gone += previous.meta_packages
    return f"{title} in place of {', '.join(gone)}" if gone else title


def _may_move(context: PlanContext) -> bool:
    """Whether a repair may take another release, where no repository has the host's any more."""
    request, previous = context.request, context.host.machine.driver
    is_pinned = request.driver == "keep" or "." in request.driver
    if not (previous and context.stack.driver.in_place) or is_pinned:
        return False
    return not (request.update and previous.update) and (request.adopt or not previous.held)


def _find(context: PlanContext, manager: Manager, names: _Names) -> list[Action]:
    """Turn the sources on, save the present driver, and set $version."""
    host, choice = context.host, context.stack.driver
    release = str(choice.version or choice.branch)
    newest = sh("newest", release, *names.same)
    if _may_move(context):
        of_branch = sh("newest", choice.branch, *names.same)
        newest = f"{sh('if_offered', release, *names.same)} || {of_branch}"
    from_nvidia = manager.from_nvidia if choice.source == "nvidia" else []
    return [
        USE_PACKAGES,
        *([REQUIRE_NO_JOBS] if host.machine.driver else []),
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
    context: PlanContext, manager: Manager, names: _Names, needs: kernels.KernelNeeds
) -> list[Action]:
    host, choice, state = context.host, context.stack.driver, context.host.driver_state
    previous = host.machine.driver
    specs: list[Spec] = [] if choice.in_place else [*map(manager.exact, names.same)]
    specs += [*names.others, *needs.specs]
    if optional := [*(names.same if choice.in_place else ()), *names.optional]:
        does = f"where available at $version: {' '.join(optional)}"
        found = f'$(offered "$version" {sh(*optional)})'
        if choice.in_place:
            behind = f'$(not_at "$version" {sh(*optional)})'
            found = f"$(for name in {behind}; do echo {manager.exact('$name')}; done)"
        specs.append(Call(found, does))
    before: list[Action] = []
    after: list[Action] = []
    if previous and context.request.adopt and not choice.in_place:
        before.append(
            call("adopt_driver", does="# release its holds, and remove its meta-packages")
        )
    elif previous and context.request.adopt and previous.held:
        before.append(call("release_holds", does="# release its holds"))
    if state.runfile or "driver" in host.unfinished:
        does = "nvidia-uninstall --silent" if state.runfile else ""
        before.append(call("uninstall_runfile", does=does))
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
    is_broken = (previous and (previous.damaged or not previous.complete)) or _unconfigured(host)
    fix = [FIX_DEPENDENCIES] if is_broken and manager.format == "deb" else []
    return [*before, *manager.hold_driver(), *needs.first, *fix, *needs.before, swap, *after]


def _unconfigured(host: Host) -> list[str]:
    return [name for name, package in host.packages.items() if not package.configured]


def _with_interrupted_kernel(host: Host, needs: kernels.KernelNeeds) -> kernels.KernelNeeds:
    """Any transaction finishes an interrupted one, which may have been a kernel's."""
    if not any(re.match("linux-(?!modules-nvidia)", name) for name in _unconfigured(host)):
        return needs
    announcement = needs.announcement or ", and the kernel that was being installed"
    return replace(needs, first=(kernels.ALLOW_KERNEL,), announcement=announcement)


def _own_names(context: PlanContext, manager: Manager) -> _Names:
    """The packages that the host has, for a repair or an update within their branch."""
    state, branch = context.host.driver_state, context.stack.driver.branch
    fabric, others = _fabric(context, manager)
    suffixed = re.compile(rf"-(?!{branch}\b)[0-9]{{3}}\b")
    own = dict.fromkeys(name for name, _ in state.packages if not suffixed.search(name))
    same = [*[name for name in state.library_packages if name in own][:1], *fabric]
    return _Names(same, [name for name in own if name not in same], others, state.prebuilt)


def _names(context: PlanContext, manager: Manager) -> _Names:
    """The packages that the catalog gives for this driver."""
    host, choice = context.host, context.stack.driver
    assert choice.branch and choice.module and choice.source
    kind: DriverKind = "signed" if choice.signed else choice.source
    if kind == "distro" and manager.row.legacy == choice.branch:
        kind = "legacy"
    row = context.catalog.packages.of_driver(manager.platform.key, kind, choice.branch)
    same = [*row.compute, *(row.open if choice.module == "open" else row.proprietary)]
    if host.desktop or any(map(_GRAPHICS.search, host.packages)):
        same += row.desktop
    fabric, others = _fabric(context, manager)
    return _Names(
        _expand(context, *same) + fabric,
        _expand(context, *row.optional) + _carried_over(context),
        [*_expand(context, *row.unversioned), *others],
        _expand(context, row.prebuilt)[0] if choice.signed else None,
    )


def _fabric(context: PlanContext, manager: Manager) -> tuple[list[str], list[Spec]]:
    """What links the GPUs: packages at the driver's version, and others."""
    host, choice, packages = context.host, context.stack.driver, context.catalog.packages
    assert choice.branch
    source = manager.format if choice.source == "nvidia" else "distro"
    rows = []
    if host.machine.nvswitch and (source != "distro" or manager.platform.fabric):
        rows.append(packages.of_fabric(source, choice.branch))
    if _needs_imex(context):
        rows.append(packages.of_imex(source, choice.branch))
    others: list[Spec] = [*_expand(context, *(name for row in rows for name in row.unversioned))]
    if host.nvlink5:
        others += packages.fabric.nvlink5
        # Canonical's cloud images lack it, and with it InfiniBand's modules.
        extra = [f"linux-modules-extra-{kernel.release}" for kernel in host.kernels]
        others += [if_available(*extra)] if manager.row.names == "ubuntu" else []
    return _expand(context, *(name for row in rows for name in row.same)), others


def _needs_imex(context: PlanContext) -> bool:
    """GPUs whose NVLink reaches other nodes. Only NVIDIA's repository is known to have it."""
    models = {gpu.name for gpu in context.stack.gpus}
    is_new = context.stack.driver.source == "nvidia" and not context.stack.driver.in_place
    return is_new and bool(models & set(context.catalog.packages.imex.gpus))


def _expand(context: PlanContext, *names: str) -> list[str]:
    choice = context.stack.driver
    suffix = "-open" if choice.module == "open" else ""
    return [name.format(b=choice.branch, open=suffix) for name in names]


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
