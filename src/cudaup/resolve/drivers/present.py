"""The driver that a machine has: kept, or repaired or updated in place."""

from dataclasses import replace
from typing import Literal

from cudaup.catalog.rows import version
from cudaup.errors import Reason
from cudaup.model.machine import Driver
from cudaup.model.stack import DriverChoice
from cudaup.resolve.context import ResolveContext
from cudaup.resolve.drivers.candidate import DriverCandidate
from cudaup.resolve.drivers.gpus import check_branch, check_module
from cudaup.resolve.rejection import Rejection, Stage


def kept(context: ResolveContext, installed: Driver, cause: Reason) -> DriverCandidate:
    """The driver as it is. `cause` says why there is no other."""
    limit = cause.within("Driver {driver} stays. {reason}", driver=installed.version)
    if reason := check(context, installed):
        raise Rejection(reason.within("{reason} {limit}", limit=limit), Stage.DRIVER)
    required = next(filter(None, (gpu.architecture.module for gpu in context.gpus)), None)
    module = None if context.machine.kind == "wsl" else installed.module or required
    choice = DriverChoice("keep", installed.branch, module, installed.version)
    return DriverCandidate(choice, installed.version, limit)


def in_place(context: ResolveContext, installed: Driver, cause: Reason) -> DriverCandidate:
    """The machine's own packages, repaired or updated within their branch."""
    candidate = kept(context, after_update(context, installed), cause)
    source: Literal["nvidia", "distro"] = "nvidia" if installed.origin == "nvidia" else "distro"
    return replace(
        candidate, choice=replace(candidate.choice, action="install", source=source, in_place=True)
    )


def after_update(context: ResolveContext, installed: Driver) -> Driver:
    """The driver once its parts are of one release, and it has any update that was asked for."""
    releases = [installed.repair_to or installed.version]
    releases += [installed.update] if context.request.update and installed.update else []
    return replace(installed, version=max(releases, key=version))


def must_be_replaced(context: ResolveContext, installed: Driver) -> bool:
    """A runfile's driver has no updates and no source, so asking for either asks for packages."""
    asks_for_packages = context.request.update or context.request.driver_source != "auto"
    return not installed.complete or (installed.origin == "runfile" and asks_for_packages)


def is_repaired_under_hold(context: ResolveContext, installed: Driver, cause: Reason) -> bool:
    """A hold allows the same release to be installed again."""
    stays = after_update(context, installed) == installed
    return cause.code == "held-driver" and installed.damaged and installed.complete and stays


def blocked_change(context: ResolveContext, installed: Driver, cause: Reason) -> str | None:
    """Say what cannot be done for the driver while `cause` holds, if that must stop the run."""
    is_newest = installed.origin in ("nvidia", "distro") and not installed.update
    if context.request.update and (context.request.prefix or not is_newest):
        return f"Driver {installed.version} cannot be updated."
    if cause.code in ("runfile-driver", "held-driver", "gpu-jobs") and not installed.is_sound:
        return f"Driver {installed.version} has to be installed again: {installed.fault}."
    return None


def check(context: ResolveContext, installed: Driver) -> Reason | None:
    """Check the driver against the request and the GPUs."""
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
    return too_old_or_new or check_module(context, installed.module)
