"""The driver: its packages, its module, and the way back if either fails."""

import re

from cudaup.catalog.files import Table
from cudaup.errors import Conflict
from cudaup.plan.context import PlanContext, row_for
from cudaup.plan.managers import Manager, manager_for
from cudaup.plan.steps import HEADER, Action, File, LockRequest, Step, sh

# Debian 12's compute-only set with headers and DKMS, on a minimal host.
DOWNLOAD_MB = 150
OPEN_DRIVERS = {"nouveau", "nova_core", "NovaCore"}
_GRAPHICS = re.compile(r"xorg-video-nvidia|libnvidia-gl(-|$)|nvidia-driver-libs|nvidia-gl-G")

BLACKLIST = File(
    "/etc/modprobe.d/cudaup.conf",
    f"{HEADER}blacklist nouveau\nblacklist nova_core\noptions nouveau modeset=0\n",
)


def steps(context: PlanContext) -> list[Step]:
    host = context.host
    installing = context.stack.driver.action == "install"
    load = Step(
        "load",
        "Load the driver",
        ("load_driver",),
        done=not installing and (host.activation != "pending" or not context.system_wide),
        recovery="roll_back",
    )
    return [*([_install(context)] if installing else []), *([load] if host.machine.gpus else [])]


def needs_reboot(context: PlanContext) -> bool:
    """As far as can be told beforehand: a display holds on to the driver that it runs on."""
    host = context.host
    if context.stack.driver.action != "install":
        return host.reboot_pending
    return host.desktop and bool(host.loaded or host.holders & OPEN_DRIVERS)


def _install(context: PlanContext) -> Step:
    host, choice, manager = context.host, context.stack.driver, manager_for(context)
    if host.holders == {"vfio-pci"}:
        raise Conflict(
            "Every GPU here is bound to vfio-pci, for a virtual machine. Run cudaup in that "
            "machine, or release a GPU first."
        )
    previous = host.machine.driver
    same, optional, others = _names(context, manager)
    find = [
        "use_packages",
        *(manager.from_nvidia if choice.source == "nvidia" else []),
        *manager.prepare_driver(),
        *(["require_no_jobs"] if previous else []),
        "save_driver",
        f"version=$({sh('newest', choice.version or choice.branch, *same)})",
    ]
    specs = [*map(manager.exact, same), *others]
    if optional:
        specs.append(f'$(offered "$version" {sh(*optional)})')
    # apt swaps in one transaction. rpm's solvers would take the driver's dependents with it.
    before, after = [], []
    if previous and manager.format == "rpm":
        before.append(f"unless_preflight retire {previous.version}")
    elif previous:
        specs.append(f'$(outgoing {previous.version} "$version")')
        after.append(
            f'[ "$version" = {previous.version} ] || unless_preflight retire {previous.version}'
        )
    if choice.source == "distro" and manager.row["names"] == "ubuntu":
        after.insert(0, sh("require_branch", choice.branch))
    swap = "without_starting_services " + manager.install(*specs)
    install = [*find, *before, *manager.hold_driver(), swap, *after]
    modules = ["nvidia", "nvidia-uvm", *(["ib_umad"] if host.nvlink5 else [])]
    actions: list[Action] = [
        "show_build_log_on_failure",
        *(["defer_initramfs"] if manager.format == "deb" else []),
        *install,
        sh("require_modules", *(kernel.release for kernel in host.kernels)),
        BLACKLIST,
        File("/etc/modules-load.d/cudaup.conf", HEADER + "\n".join(modules) + "\n"),
        *(["rebuild_initramfs"] if host.holders & OPEN_DRIVERS else []),
        *(["settle_initramfs"] if manager.format == "deb" else []),
        "enable_services nvidia-persistenced" + " nvidia-fabricmanager" * host.machine.nvswitch,
        "driver_changed",
    ]
    wanted = f"{choice.version}[-.]*" if choice.version else f"{choice.branch}.*"
    lock_request = LockRequest("packages", "driver", tuple(same), wanted, tuple(optional))
    source = "NVIDIA" if choice.source == "nvidia" else "the distro"
    return Step(
        "driver",
        f"Install driver {choice.version or choice.branch} ({choice.module}) from {source}",
        tuple(actions),
        checks=tuple(install),
        recovery="roll_back",
        download_mb=DOWNLOAD_MB if choice.source == "distro" else 3 * DOWNLOAD_MB,
        in_prefix=False,
        lock_request=lock_request if choice.source == "nvidia" else None,
    )


def _names(context: PlanContext, manager: Manager) -> tuple[list[str], list[str], list[str]]:
    """Packages at the driver's version, optional ones at that version, and other specs."""
    host, choice = context.host, context.stack.driver
    assert choice.branch and choice.module and choice.source
    branch = choice.branch

    def expand(row: Table, *keys: str) -> list[str]:
        suffix = "-open" if choice.module == "open" else ""
        return [name.format(b=branch, open=suffix) for key in keys for name in row.get(key, [])]

    kind: str = "signed" if choice.signed else choice.source
    if kind == "distro" and manager.row.get("legacy") == branch:
        kind = "legacy"
    row = row_for(context.names["driver"][manager.row["names"]][kind], branch)
    display = host.desktop or any(map(_GRAPHICS.search, host.packages))
    same = expand(row, "compute", choice.module, *(["desktop"] if display else []))
    others = expand(row, "unversioned")

    if host.machine.nvswitch:
        table = context.names["fabric"]
        fabric = row_for(table[manager.format if kind == "nvidia" else "distro"], branch)
        same += expand(fabric, "same")
        others += expand(fabric, "unversioned") + (table["nvlink5"] if host.nvlink5 else [])

    if choice.signed:
        prebuilt = expand({"prebuilt": [row["prebuilt"]]}, "prebuilt")[0]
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
    return same, expand(row, "optional") + _carried_over(context), others


def _for_kernels(names: list[str], kernels: int) -> list[str]:
    """Mirrors drop old kernels' packages. That is no matter if the next boot leaves that kernel."""
    return [f"$({sh('available', names[0])})" if kernels > 1 else sh(names[0]), *map(sh, names[1:])]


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
