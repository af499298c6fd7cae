"""The drivers that a machine could end up with, best first."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from typing import Literal

from packaging.version import Version

from cudaup.catalog.rows import Branch, version
from cudaup.errors import Reason
from cudaup.model.machine import Driver, Gpu, Module
from cudaup.model.stack import DriverChoice
from cudaup.resolve.context import ResolveContext
from cudaup.resolve.rejection import Rejection, Stage, filter_candidates

_OTHER_OWNERS = {
    "vgpu": Reason("vgpu-driver", "It is the provider's vGPU driver."),
    "dgx": Reason("dgx-driver", "DGX OS manages it."),
    "outside": Reason("outside-driver", "It belongs to the host outside."),
}
_RUNFILE = Reason(
    "runfile-driver", "A runfile installed it. To replace it with packages, set cuda_adopt=true."
)
_SECURE_BOOT = Reason(
    "secure-boot",
    "Secure Boot is on, and would refuse a module that DKMS builds here: no DKMS key is enrolled. "
    "To enrol one, install dkms and mokutil, run `sudo dkms generate_mok` and "
    "`sudo mokutil --import /var/lib/dkms/mok.pub` (on Ubuntu, `sudo update-secureboot-policy "
    "--new-key` and `sudo mokutil --import /var/lib/shim-signed/mok/MOK.der`), then reboot and "
    "confirm the key at the console. Or turn Secure Boot off in the firmware.",
)
_WORKSTATION = re.compile(r"GeForce|Quadro|RTX|TITAN|T\d{3}")


@dataclass(frozen=True)
class DriverCandidate:
    choice: DriverChoice
    version: str
    """The version to solve for. Where none is installed, it is an assumption."""
    limit: Reason
    """Why there is no newer one."""
    compat: Version | None = None
    """The CUDA release whose compatibility driver makes a kept driver count as `version`."""

    @property
    def branch(self) -> int:
        return version(self.version).major


@dataclass(frozen=True)
class _Package:
    branch: Branch
    module: Module
    source: Literal["nvidia", "distro"]


def tiers(context: ResolveContext) -> list[list[DriverCandidate]]:
    """Group the candidates. A later group is tried only if nothing in the earlier ones works."""
    _check_gpus(context)
    installed, asked = context.machine.driver, context.request.driver
    if context.request.update and "." in asked:
        reason = Reason(
            "update-of-exact-driver",
            "cuda_driver={asked} names one release, and cuda_update asks for the newest.",
            asked=asked,
        )
        raise Rejection(reason, Stage.DRIVER)
    if cause := why_unmanaged(context):
        if not installed:
            return [_assumed(context, cause)]
        if _is_repaired_under_hold(context, installed, cause):
            return [[_in_place(context, installed, cause)]]
        if due := _change_due(context, installed, cause):
            raise Rejection(cause.within("{due} {reason}", due=due), Stage.DRIVER)
        return [[_kept(context, installed, cause)]]
    replaces = bool(installed and _must_be_replaced(context, installed))
    branch = version(installed.repair_to or installed.version).major if installed else None
    if asked == "keep":
        asked = str(branch)
    try:
        fresh = _installable(context, asked)
        cause = Reason("no-better-driver", "A newer one does not help.")
    except Rejection as rejection:
        if not installed or replaces or _check_installed(context, installed):
            raise
        fresh, cause = [], rejection.reason.within("No other can be installed. {reason}")
    # The source that the machine already uses comes first: two sources' packages collide.
    origin = installed.origin if installed else "nvidia"
    sources = ("distro", "nvidia") if origin == "distro" else ("nvidia", "distro")
    groups = [[each for each in fresh if each.choice.source == source] for source in sources]
    if replaces:
        groups.insert(0, [each for group in groups for each in group if each.branch == branch][:1])
    elif installed and not _check_installed(context, _after_update(context, installed)):
        changes = installed.damaged or _after_update(context, installed) != installed
        groups.insert(0, [(_in_place if changes else _kept)(context, installed, cause)])
    return [group for group in groups if group]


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
    is_sound = not installed or (installed.complete and not installed.damaged)
    if context.request.driver == "keep" and is_sound:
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


def last_branch(context: ResolveContext) -> int | None:
    """Find the last branch that drives all the GPUs, if NVIDIA has dropped one of them."""
    ends = [gpu.architecture.drivers.high for gpu in context.gpus]
    ceiling = min((end.major for end in ends if end), default=None)
    # A ceiling such as 589 lets Windows' numbers in; people know it as the branch below it.
    below = [each.number for each in context.catalog.branches if each.number <= (ceiling or 0)]
    return max(below, default=ceiling)


def check_branch(context: ResolveContext, branch: int, *, kept: bool = False) -> Reason | None:
    """Check that a branch drives every GPU."""
    for gpu in context.gpus:
        # Late releases of a branch gain models, so one that is there is judged by architecture.
        general = context.catalog.gpus.architecture(Gpu("", gpu.capability)) if kept else None
        span = (general or gpu.architecture).drivers
        if branch in span:
            continue
        if span.high and branch > span.high.major:
            return Reason(
                "driver-too-new-for-gpu",
                "The last driver for the {gpu} is branch {last}; {branch} does not drive it.",
                gpu=gpu,
                last=last_branch(context),
                branch=branch,
            )
        return Reason(
            "driver-too-old-for-gpu",
            "The {gpu} needs driver {first} or newer; {branch} is too old.",
            gpu=gpu,
            first=span.low,
            branch=branch,
        )
    return None


def _check_gpus(context: ResolveContext) -> None:
    """Reject what no driver can do, whatever its source."""
    for old, new in permutations(context.gpus, 2):
        last, first = old.architecture.drivers.high, new.architecture.drivers.low
        if last and first and last < first:
            reason = Reason(
                "gpus-need-different-branches",
                "No one driver supports both GPUs: the {old} needs branch {last} or older, "
                "and the {new} needs {first} or newer.",
                old=old,
                new=new,
                last=last_branch(context),
                first=first,
            )
            raise Rejection(reason, Stage.MACHINE)
        if (old.architecture.module, new.architecture.module) == ("proprietary", "open"):
            reason = Reason(
                "gpus-need-different-modules",
                "No one driver supports both GPUs: the {old} needs the proprietary kernel module, "
                "and the {new} needs the open one.",
                old=old,
                new=new,
            )
            raise Rejection(reason, Stage.MACHINE)
    if mismatch := _check_module(context, context.request.module):
        raise Rejection(mismatch, Stage.DRIVER)


def _kept(context: ResolveContext, installed: Driver, cause: Reason) -> DriverCandidate:
    limit = cause.within("Driver {driver} stays. {reason}", driver=installed.version)
    if reason := _check_installed(context, installed):
        raise Rejection(reason.within("{reason} {limit}", limit=limit), Stage.DRIVER)
    only = next(filter(None, (gpu.architecture.module for gpu in context.gpus)), None)
    module = None if context.machine.kind == "wsl" else installed.module or only
    choice = DriverChoice("keep", installed.branch, module, installed.version)
    return DriverCandidate(choice, installed.version, limit)


def _in_place(context: ResolveContext, installed: Driver, cause: Reason) -> DriverCandidate:
    """The machine's own packages, repaired or updated within their branch."""
    kept = _kept(context, _after_update(context, installed), cause)
    source: Literal["nvidia", "distro"] = "nvidia" if installed.origin == "nvidia" else "distro"
    return replace(
        kept, choice=replace(kept.choice, action="install", source=source, in_place=True)
    )


def _after_update(context: ResolveContext, installed: Driver) -> Driver:
    """The driver once its parts are of one release, and it has any update that was asked for."""
    releases = [installed.repair_to or installed.version]
    releases += [installed.update] if context.request.update and installed.update else []
    return replace(installed, version=max(releases, key=version))


def _must_be_replaced(context: ResolveContext, installed: Driver) -> bool:
    """A runfile's driver has no updates and no source, so asking for either asks for packages."""
    asks_for_packages = context.request.update or context.request.driver_source != "auto"
    return not installed.complete or (installed.origin == "runfile" and asks_for_packages)


def _is_repaired_under_hold(context: ResolveContext, installed: Driver, cause: Reason) -> bool:
    """A hold allows the same release to be installed again."""
    stays = _after_update(context, installed) == installed
    return cause.code == "held-driver" and installed.damaged and installed.complete and stays


def _change_due(context: ResolveContext, installed: Driver, cause: Reason) -> str | None:
    """Say what cannot be done for the driver while `cause` holds, if that must stop the run."""
    is_newest = installed.origin in ("nvidia", "distro") and not installed.update
    if context.request.update and (context.request.prefix or not is_newest):
        return f"Driver {installed.version} cannot be updated."
    is_sound = installed.complete and not installed.damaged
    if cause.code in ("runfile-driver", "held-driver", "gpu-jobs") and not is_sound:
        return f"Driver {installed.version} has to be installed again."
    return None


def _check_installed(context: ResolveContext, installed: Driver) -> Reason | None:
    request = context.request
    if request.pins_driver:
        wanted = version(request.driver).release
        if version(installed.version).release[: len(wanted)] != wanted:
            return Reason(
                "other-driver-installed",
                "cuda_driver={asked} asks for another driver than the machine has.",
                asked=request.driver,
            )
    if request.module != "auto" and installed.module not in (None, request.module):
        return Reason(
            "other-module-installed",
            "cuda_module={asked} asks for another kernel module than the machine has.",
            asked=request.module,
        )
    too_old_or_new = check_branch(context, installed.branch, kept=True)
    return too_old_or_new or _check_module(context, installed.module)


def _assumed(context: ResolveContext, cause: Reason) -> list[DriverCandidate]:
    """List the drivers that the machine could be given, where it has none and gets none."""
    asked = context.request.driver
    if context.machine.kind == "machine" and not context.request.prefix and asked != "keep":
        reason = cause.within(
            "This machine has no driver. {reason} Install the driver first; "
            "cudaup then does the rest."
        )
        raise Rejection(reason, Stage.MACHINE)
    branches = filter_candidates(
        _branches(context, asked), [lambda each: check_branch(context, each.number)], Stage.DRIVER
    )
    limit = _pinned(context, asked) or Reason(
        "newest-driver",
        "Driver {branch} is the newest that drives this GPU.",
        branch=max(branch.number for branch in branches),
    )
    return [DriverCandidate(DriverChoice("none"), _version(asked, b), limit) for b in branches]


def _installable(context: ResolveContext, asked: str) -> list[DriverCandidate]:
    wanted = context.request.driver_source
    in_use = context.machine.driver and context.machine.driver.module
    rules: tuple[Callable[[ResolveContext, _Package], Reason | None], ...]
    rules = (_drives, _has_module, _needs_no_option, _is_available, _has_fabric_manager, _can_load)
    rules += (_keeps_meta_packages,)
    packages = filter_candidates(
        [
            _Package(branch, module, source)
            for source in (("nvidia", "distro") if wanted == "auto" else (wanted,))
            for branch in _branches(context, asked)
            for module in sorted(branch.modules, key=lambda module: module != in_use)
        ],
        [partial(rule, context) for rule in rules],
        Stage.DRIVER,
    )
    limit = _pinned(context, asked) or Reason(
        "newest-driver",
        "Driver {branch} is the newest available for this GPU on {os}, "
        "with cuda_driver_source={source}.",
        branch=max(package.branch.number for package in packages),
        os=context.machine.os,
        source=wanted,
    )
    candidates: dict[tuple[str, int], DriverCandidate] = {}
    for package in packages:
        number, exact = package.branch.number, asked if "." in asked else None
        signed = _is_signed(context, package)
        choice = DriverChoice("install", number, package.module, exact, package.source, signed)
        candidate = DriverCandidate(choice, _version(asked, package.branch), limit)
        candidates.setdefault((package.source, number), candidate)
    return list(candidates.values())


def _branches(context: ResolveContext, asked: str) -> list[Branch]:
    """Order the branches: supported long-term ones, oldest first; then the rest, newest first."""
    branches = context.catalog.branches
    if asked not in ("auto", "keep"):
        if chosen := [branch for branch in branches if branch.number == version(asked).major]:
            return chosen
        reason = Reason(
            "unknown-branch",
            "cuda_driver={asked} is not among the branches that cudaup can install: {known}.",
            asked=asked,
            known=[branch.number for branch in branches],
        )
        raise Rejection(reason, Stage.DRIVER)
    lasting = [branch for branch in branches if branch.supported and branch.kind == "long-term"]
    rest = [branch for branch in branches if branch not in lasting]
    rest.sort(key=lambda b: (b.supported, b.kind != "feature", b.number), reverse=True)
    if all(gpu.known for gpu in context.gpus):
        return lasting + rest
    # Only the newest driver stands a good chance with a GPU that the catalog has not met.
    return [branches[-1], *rest, *lasting]


def _version(asked: str, branch: Branch) -> str:
    return asked if "." in asked else branch.newest


def _pinned(context: ResolveContext, asked: str) -> Reason | None:
    if asked in ("auto", "keep"):
        return None
    return Reason(
        "driver-pinned",
        "cuda_driver={asked} holds the driver at {driver}.",
        asked=context.request.driver,
        driver=asked,
    )


def _check_module(context: ResolveContext, module: str | None) -> Reason | None:
    for gpu in context.gpus:
        if module == "open" and gpu.architecture.module == "proprietary":
            return Reason(
                "gpu-needs-proprietary-module",
                "The open kernel module needs the GSP processor of Turing and later GPUs; "
                "the {gpu} works only with the proprietary module.",
                gpu=gpu,
            )
        if module == "proprietary" and gpu.architecture.module == "open":
            return Reason(
                "gpu-needs-open-module",
                "The {gpu} works only with the open kernel module.",
                gpu=gpu,
            )
    return None


def _drives(context: ResolveContext, package: _Package) -> Reason | None:
    return check_branch(context, package.branch.number) or _check_module(context, package.module)


def _has_module(context: ResolveContext, package: _Package) -> Reason | None:
    if context.request.module in ("auto", package.module):
        return None
    return Reason(
        "no-such-module",
        "Driver {branch} has no {module} kernel module.",
        branch=package.branch.number,
        module=context.request.module,
    )


def _needs_no_option(context: ResolveContext, package: _Package) -> Reason | None:
    first = context.catalog.open_for_all_from
    if package.module == "open" and package.branch.number < first:
        for gpu in context.gpus:
            if _WORKSTATION.match(gpu.name):
                return Reason(
                    "open-module-too-old",
                    "Before driver {first}, the open kernel module does not support the {gpu}.",
                    first=first,
                    gpu=gpu,
                )
    return None


def _is_available(context: ResolveContext, package: _Package) -> Reason | None:
    platform, repository, request = context.platform, context.repository, context.request
    assert platform and repository
    number, is_open = package.branch.number, package.module == "open"
    if package.source == "distro":
        if number in (platform.distro_open if is_open else platform.distro_drivers):
            return None
    elif number in repository.drivers and (repository.open or not is_open):
        return None
    sentences = {
        "None is available on {os}.": request.module == "auto",
        "None is available with the {module} module on {os}.": request.module != "auto",
        "NVIDIA's repository has {nvidia}.": request.driver_source != "distro",
        "The distro has {distro}.": request.driver_source != "nvidia",
    }
    reason = Reason(
        "driver-unavailable",
        " ".join(sentence for sentence, applies in sentences.items() if applies),
        os=context.machine.os,
        module=request.module,
        nvidia=repository.drivers or (),
        distro=platform.distro_drivers,
    )
    if request.pins_driver:
        return reason.within(
            "cuda_driver={asked} asks for branch {branch}. {reason}",
            asked=request.driver,
            branch=number,
        )
    usable = [b.number for b in context.catalog.branches if not check_branch(context, b.number)]
    return reason.within(
        "The {gpus} can use drivers {first} to {last}. {reason}",
        gpus=context.gpus,
        first=usable[0],
        last=usable[-1],
    )


def _has_fabric_manager(context: ResolveContext, package: _Package) -> Reason | None:
    assert context.platform
    if context.machine.nvswitch and package.source == "distro" and not context.platform.fabric:
        return Reason(
            "no-fabric-manager",
            "NVSwitch needs Fabric Manager, which {os} does not package.",
            os=context.machine.os,
        )
    return None


def _keeps_meta_packages(context: ResolveContext, package: _Package) -> Reason | None:
    """They depend on NVIDIA's packages of one kind of module."""
    installed = context.machine.driver
    if not (installed and installed.meta_packages) or context.request.adopt:
        return None
    if installed.origin != "nvidia":
        return None
    if package.source == "nvidia" and installed.module in (None, package.module):
        return None
    return Reason(
        "meta-package",
        "The meta-packages {names} depend on the present kind of driver. To remove them and keep "
        "the toolkit, set cuda_adopt=true.",
        names=installed.meta_packages,
    )


def _can_load(context: ResolveContext, package: _Package) -> Reason | None:
    machine = context.machine
    needs_signed = machine.secure_boot and not machine.dkms_key_enrolled
    return _SECURE_BOOT if needs_signed and not _is_signed(context, package) else None


def _is_signed(context: ResolveContext, package: _Package) -> bool:
    assert context.platform
    offered = context.platform.signed and context.machine.arch == "x86_64"
    return context.machine.secure_boot and offered and package.source == "distro"
