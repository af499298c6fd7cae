"""The drivers that a machine could end up with, best first."""

import re
from dataclasses import dataclass
from functools import partial
from itertools import permutations
from typing import Literal

from packaging.version import Version

from cudaup.catalog.rows import Branch, version
from cudaup.model.machine import Driver, Gpu, Module
from cudaup.model.stack import DriverChoice
from cudaup.resolve.case import Case, Refusal, Stage, capital, listed, narrow

_OWNERS = {
    "runfile": "it was installed from a runfile",
    "vgpu": "it is the provider's vGPU driver",
    "dgx": "DGX OS manages it",
    "outside": "it belongs to the host outside",
}
_ENROLMENT = (
    "Secure Boot is on, and would refuse a module that DKMS builds here: no DKMS key is enrolled. "
    "To enrol one, install dkms and mokutil, run `sudo dkms generate_mok` and "
    "`sudo mokutil --import /var/lib/dkms/mok.pub` (on Ubuntu, `sudo update-secureboot-policy "
    "--new-key` and `sudo mokutil --import /var/lib/shim-signed/mok/MOK.der`), then reboot and "
    "confirm the key at the console. Or turn Secure Boot off in the firmware."
)
_WORKSTATION = re.compile(r"GeForce|Quadro|RTX|TITAN|T\d{3}")


@dataclass(frozen=True)
class Option:
    choice: DriverChoice
    version: str
    """The version to solve for. Where none is installed, it is an assumption."""
    limit: str
    """Why there is no newer one, to follow "needs driver N or newer, and"."""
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


def tiers(case: Case) -> list[list[Option]]:
    """Groups of options. A later group is tried only if nothing in the earlier ones serves."""
    _check_cards(case)
    installed, asked = case.machine.driver, case.request.driver
    if because := untouched(case):
        return [[_kept(case, installed, because)] if installed else _assumed(case)]
    if installed and not installed.complete and asked == "keep":
        asked = str(installed.branch)
    try:
        fresh, because = _installable(case, asked), "a newer one does not help"
    except Refusal as refusal:
        if not installed or not installed.complete or _objection(case, installed):
            raise
        fresh, because = [], f"no other can be installed. {str(refusal).rstrip('.')}"
    # The source that the machine already uses comes first: two sources' packages collide.
    origin = installed.origin if installed else "nvidia"
    sources = ("distro", "nvidia") if origin == "distro" else ("nvidia", "distro")
    groups = [[option for option in fresh if option.choice.source == each] for each in sources]
    if installed and not installed.complete:
        same = [option for group in groups for option in group if option.branch == installed.branch]
        groups.insert(0, same[:1])
    elif installed and not _objection(case, installed):
        groups.insert(0, [_kept(case, installed, because)])
    return [group for group in groups if group]


def untouched(case: Case) -> str | None:
    """Why cudaup installs no driver here, if it does not."""
    machine, installed = case.machine, case.machine.driver
    if machine.kind == "wsl":
        return "under WSL the driver is installed and updated in Windows"
    if machine.kind == "container":
        return "a container uses the driver of its host"
    if case.request.prefix:
        return "cuda_prefix leaves the driver alone"
    if installed and installed.origin in _OWNERS:
        return _OWNERS[installed.origin]
    if installed and installed.busy:
        return "GPU jobs are running on it"
    if case.request.driver == "keep" and (not installed or installed.complete):
        return "cuda_driver=keep leaves the driver alone"
    if machine.vgpu:
        return "a slice of a GPU takes only its provider's vGPU driver"
    if not case.platform:
        return f"cudaup has no driver packages for {machine.os} on {machine.arch}"
    return None


def last_branch(case: Case) -> int | None:
    """The last branch that drives all the GPUs, if NVIDIA has dropped one of them."""
    ends = [card.architecture.drivers.high for card in case.cards]
    ceiling = min((end.major for end in ends if end), default=None)
    # A ceiling such as 589 lets Windows' numbers in; people know it as the branch below it.
    below = [branch.number for branch in case.catalog.branches if branch.number <= (ceiling or 0)]
    return max(below, default=ceiling)


def _check_cards(case: Case) -> None:
    """What no driver can do, whatever its source."""
    for one, other in permutations(case.cards, 2):
        last, first = one.architecture.drivers.high, other.architecture.drivers.low
        if last and first and last < first:
            raise Refusal(
                f"No one driver serves both GPUs: {one} needs branch {last_branch(case)} "
                f"or older, and {other} needs {first} or newer.",
                Stage.MACHINE,
            )
        if (one.architecture.module, other.architecture.module) == ("proprietary", "open"):
            raise Refusal(
                f"No one driver serves both GPUs: {one} needs the proprietary kernel module, "
                f"and {other} needs the open one.",
                Stage.MACHINE,
            )
    if case.request.module != "auto" and (objection := _fits_module(case, case.request.module)):
        raise Refusal(objection, Stage.DRIVER)


def _kept(case: Case, installed: Driver, because: str) -> Option:
    if objection := _objection(case, installed):
        text = f"{objection} The installed driver, {installed.version}, stays: {because}."
        raise Refusal(text, Stage.DRIVER)
    only = next((card.architecture.module for card in case.cards if card.architecture.module), None)
    module = None if case.machine.kind == "wsl" else installed.module or only
    choice = DriverChoice("keep", installed.branch, module, installed.version)
    return Option(choice, installed.version, f"driver {installed.version} stays: {because}")


def _objection(case: Case, installed: Driver) -> str | None:
    asked, module = case.request.driver, case.request.module
    if asked[0].isdigit():
        wanted = version(asked).release
        if version(installed.version).release[: len(wanted)] != wanted:
            return f"cuda_driver={asked} asks for another driver than the machine has."
    if module != "auto" and installed.module not in (None, module):
        return f"cuda_module={module} asks for another kernel module than the machine has."
    return fits_branch(case, installed.branch, kept=True) or _fits_module(case, installed.module)


def _assumed(case: Case) -> list[Option]:
    """With no driver to go by, solve for those that the machine could be given."""
    machine, asked = case.machine, case.request.driver
    ours = machine.kind == "machine" and not case.request.prefix and asked != "keep"
    if ours:
        raise Refusal(
            f"This machine has no driver, and {untouched(case)}. Install the driver first; "
            "cudaup then does the rest.",
            Stage.MACHINE,
        )
    branches = narrow(
        _branches(case, asked), [lambda branch: fits_branch(case, branch.number)], Stage.DRIVER
    )
    limit = _limit(case, asked, max(branch.number for branch in branches), "that drives this GPU")
    return [Option(DriverChoice("none"), _version(asked, branch), limit) for branch in branches]


def _installable(case: Case, asked: str) -> list[Option]:
    wanted = case.request.driver_source
    in_use = case.machine.driver and case.machine.driver.module
    packages = [
        _Package(branch, module, source)
        for source in (("nvidia", "distro") if wanted == "auto" else (wanted,))
        for branch in _branches(case, asked)
        for module in sorted(branch.modules, key=lambda module: module != in_use)
    ]
    rules = (_drives, _has_module, _needs_no_option, _is_carried, _has_fabric_manager, _can_load)
    packages = list(narrow(packages, [partial(rule, case) for rule in rules], Stage.DRIVER))
    newest = max(package.branch.number for package in packages)
    limit = _limit(case, asked, newest, f"to be had for this GPU on {case.machine.os}")
    options: dict[tuple[str, int], Option] = {}
    for package in packages:
        number, exact = package.branch.number, asked if "." in asked else None
        signed = _signed(case, package)
        choice = DriverChoice("install", number, package.module, exact, package.source, signed)
        option = Option(choice, _version(asked, package.branch), limit)
        options.setdefault((package.source, number), option)
    return list(options.values())


def _branches(case: Case, asked: str) -> list[Branch]:
    """Supported long-term branches, the longest in service first; then the rest, newest first."""
    branches = case.catalog.branches
    if asked[0].isdigit():
        if chosen := [branch for branch in branches if branch.number == version(asked).major]:
            return chosen
        raise Refusal(
            f"cuda_driver={asked} is not among the branches that cudaup can install: "
            f"{listed(branch.number for branch in branches)}.",
            Stage.DRIVER,
        )
    lasting = [branch for branch in branches if branch.supported and branch.kind == "long-term"]
    rest = [branch for branch in branches if branch not in lasting]
    rest.sort(key=lambda b: (b.supported, b.kind != "feature", b.number), reverse=True)
    # Only the newest driver stands a good chance with a GPU that the catalog has not met.
    return [branches[-1], *rest, *lasting] if _unknown(case) else lasting + rest


def _unknown(case: Case) -> bool:
    return not all(gpu.known for gpu in case.gpus)


def _version(asked: str, branch: Branch) -> str:
    return asked if "." in asked else branch.newest


def _limit(case: Case, asked: str, newest: int, where: str) -> str:
    if asked[0].isdigit():
        return f"cuda_driver={case.request.driver} holds the driver at {asked}"
    source = case.request.driver_source
    held = "" if source == "auto" else f" with cuda_driver_source={source}"
    return f"{newest} is the newest {where}{held}"


def fits_branch(case: Case, branch: int, *, kept: bool = False) -> str | None:
    for card in case.cards:
        # Late releases of a branch gain models, so one that is there is judged by architecture.
        general = case.catalog.gpus.architecture(Gpu("", card.gpu.capability)) if kept else None
        span = (general or card.architecture).drivers
        if branch in span:
            continue
        if span.high and branch > span.high.major:
            last = last_branch(case)
            return f"The last driver for {card} is branch {last}; {branch} does not drive it."
        return f"{capital(str(card))} needs driver {span.low} or newer; {branch} is too old."
    return None


def _fits_module(case: Case, module: str | None) -> str | None:
    for card in case.cards:
        if module == "open" and card.architecture.module == "proprietary":
            return (
                "The open kernel module needs the GSP processor of Turing and later GPUs; "
                f"{card} works only with the proprietary module."
            )
        if module == "proprietary" and card.architecture.module == "open":
            return f"{capital(str(card))} works only with the open kernel module."
    return None


def _drives(case: Case, package: _Package) -> str | None:
    return fits_branch(case, package.branch.number) or _fits_module(case, package.module)


def _has_module(case: Case, package: _Package) -> str | None:
    if case.request.module in ("auto", package.module):
        return None
    return f"Driver {package.branch.number} has no {case.request.module} kernel module."


def _needs_no_option(case: Case, package: _Package) -> str | None:
    first = case.catalog.table("drivers")["open_for_all_from"]
    if package.module == "open" and package.branch.number < first:
        for card in case.cards:
            if _WORKSTATION.match(card.gpu.name):
                return f"Before driver {first}, the open kernel module does not support {card}."
    return None


def _is_carried(case: Case, package: _Package) -> str | None:
    assert case.platform and case.repository
    number, is_open = package.branch.number, package.module == "open"
    if package.source == "distro":
        if number in (case.platform.distro_open if is_open else case.platform.distro_drivers):
            return None
    elif number in case.repository.drivers and (case.repository.open or not is_open):
        return None
    if case.request.driver[0].isdigit():
        need = f"cuda_driver={case.request.driver} asks for branch {number}"
    else:
        suits = [b.number for b in case.catalog.branches if not fits_branch(case, b.number)]
        need = f"{capital(listed(case.cards))} can use drivers {suits[0]} to {suits[-1]}"
    has = {
        "nvidia": f"NVIDIA's repository has {case.repository.drivers or 'none'}",
        "distro": f"the distro has {listed(case.platform.distro_drivers)}",
    }
    wanted = case.request.driver_source
    sources = ", and ".join(has.values()) if wanted == "auto" else has[wanted]
    kind = "" if case.request.module == "auto" else f" with the {package.module} module"
    return f"{need}. None can be had{kind} on {case.machine.os}, where {sources}."


def _has_fabric_manager(case: Case, package: _Package) -> str | None:
    assert case.platform
    if case.machine.nvswitch and package.source == "distro" and not case.platform.fabric:
        return f"NVSwitch needs Fabric Manager, which {case.machine.os} does not package."
    return None


def _can_load(case: Case, package: _Package) -> str | None:
    machine = case.machine
    locked = machine.secure_boot and not machine.dkms_key_enrolled
    return _ENROLMENT if locked and not _signed(case, package) else None


def _signed(case: Case, package: _Package) -> bool:
    assert case.platform
    offered = case.platform.signed and case.machine.arch == "x86_64"
    return case.machine.secure_boot and offered and package.source == "distro"
