"""Which packages make up the driver on a host."""

import re
from dataclasses import dataclass

from cudaup.catalog.packages import DriverKind
from cudaup.plan.actions import Spec
from cudaup.plan.context import PlanContext
from cudaup.plan.managers import Manager, if_available
from cudaup.resolve import package_names

_GRAPHICS = re.compile(r"xorg-video-nvidia|libnvidia-gl(-|$)|nvidia-driver-libs|nvidia-gl-G")


@dataclass(frozen=True)
class Names:
    required: list[str]
    """Packages that must exist at the driver's version."""
    optional: list[str]
    """Those that come where they exist at it."""
    others: list[Spec]
    prebuilt: str | None
    """How the names of its signed modules start, unless DKMS builds them."""


def of(context: PlanContext, manager: Manager) -> Names:
    """The packages of the stack's driver."""
    return (_installed if context.stack.driver.in_place else _from_catalog)(context, manager)


def _installed(context: PlanContext, manager: Manager) -> Names:
    """The packages that the host has, for a repair or an update within their branch."""
    state, branch = context.host.driver_state, context.stack.driver.branch
    fabric, others = _fabric(context, manager)
    suffixed = re.compile(rf"-(?!{branch}\b)[0-9]{{3}}\b")
    own = dict.fromkeys(name for name, _ in state.packages if not suffixed.search(name))
    required = [*[name for name in state.library_packages if name in own][:1], *fabric]
    return Names(required, [name for name in own if name not in required], others, state.prebuilt)


def _from_catalog(context: PlanContext, manager: Manager) -> Names:
    """The packages that the catalog gives for this driver."""
    host, choice = context.host, context.stack.driver
    assert choice.branch and choice.module and choice.source
    kind: DriverKind = "signed" if choice.signed else choice.source
    row = package_names.driver_row(kind, choice.branch, manager.platform, context.catalog)
    required = package_names.core_driver(row, choice.branch, choice.module)
    if host.desktop or any(map(_GRAPHICS.search, host.packages)):
        required += _expand(context, *row.desktop)
    fabric, others = _fabric(context, manager)
    return Names(
        required + fabric,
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
    if needs_imex(context):
        rows.append(packages.of_imex(source, choice.branch))
    others: list[Spec] = [*_expand(context, *(name for row in rows for name in row.unversioned))]
    if host.nvlink5:
        others += packages.fabric.nvlink5
        # Canonical's cloud images lack it, and with it InfiniBand's modules.
        extra = [f"linux-modules-extra-{kernel.release}" for kernel in host.kernels]
        others += [if_available(*extra)] if manager.row.names == "ubuntu" else []
    return _expand(context, *(name for row in rows for name in row.same)), others


def needs_imex(context: PlanContext) -> bool:
    """GPUs whose NVLink reaches other nodes. Only NVIDIA's repository is known to have it."""
    models = {gpu.name for gpu in context.stack.gpus}
    is_new = context.stack.driver.source == "nvidia" and not context.stack.driver.in_place
    return is_new and bool(models & set(context.catalog.packages.imex.gpus))


def _expand(context: PlanContext, *names: str) -> list[str]:
    choice = context.stack.driver
    return package_names.driver(names, choice.branch, choice.module)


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
