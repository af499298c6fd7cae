"""The drivers that a machine could be given, and the rules that a package must pass."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Literal

from cudaup.catalog.rows import Branch, version
from cudaup.errors import Reason
from cudaup.model.machine import Module
from cudaup.model.stack import DriverChoice
from cudaup.resolve.context import ResolveContext
from cudaup.resolve.drivers.candidate import DriverCandidate
from cudaup.resolve.drivers.gpus import check_branch, check_module
from cudaup.resolve.rejection import Rejection, Stage, filter_candidates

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
class _Package:
    branch: Branch
    module: Module
    source: Literal["nvidia", "distro"]


def installable(context: ResolveContext, asked: str) -> list[DriverCandidate]:
    """List the best package of each source and branch, or raise Rejection."""
    wanted = context.request.driver_source
    in_use = context.machine.driver and context.machine.driver.module
    rules = (
        _supports_gpus,
        _has_module,
        _open_module_supports_gpus,
        _is_available,
        _has_fabric_manager,
        _can_load,
        _keeps_meta_packages,
    )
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


def assumed(context: ResolveContext, cause: Reason) -> list[DriverCandidate]:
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


def _supports_gpus(context: ResolveContext, package: _Package) -> Reason | None:
    return check_branch(context, package.branch.number) or check_module(context, package.module)


def _has_module(context: ResolveContext, package: _Package) -> Reason | None:
    if context.request.module in ("auto", package.module):
        return None
    return Reason(
        "no-such-module",
        "Driver {branch} has no {module} kernel module.",
        branch=package.branch.number,
        module=context.request.module,
    )


def _open_module_supports_gpus(context: ResolveContext, package: _Package) -> Reason | None:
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
