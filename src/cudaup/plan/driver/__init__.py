"""The driver: installed, repaired or put back, and then loaded."""

from cudaup import facts
from cudaup.errors import Conflict, Reason
from cudaup.model.driver import OPEN_DRIVERS
from cudaup.model.host import Host
from cudaup.model.installed import InstalledDriver
from cudaup.plan.actions import call
from cudaup.plan.context import PlanContext
from cudaup.plan.driver import kernels, packages, running
from cudaup.plan.driver.running import REBUILD_INITRAMFS, REQUIRE_NO_JOBS, after_reboot
from cudaup.plan.managers import REFRESH, USE_PACKAGES
from cudaup.plan.steps import Step

__all__ = [
    "CONFIRM",
    "REBUILD_INITRAMFS",
    "REQUIRE_NO_JOBS",
    "REVERT",
    "after_reboot",
    "intended",
    "needs_reboot",
    "reloads",
    "rollback",
    "steps",
]

REVERT = Step("revert", "Put the previous driver back", (USE_PACKAGES, call("revert_driver")))
CONFIRM = Step("confirm", "Mark the new driver as verified", (call("confirm_driver"),))


def steps(context: PlanContext) -> list[Step]:
    """What installs the driver, or else the least that repairs the one that is there."""
    host, faults, found = context.host, _to_repair(context), list[Step]()
    if _installs(context):
        found.append(packages.install(context))
    elif context.platform:
        if "linux-driver-in-wsl" in faults:
            found.append(packages.remove_from_wsl(context))
        elif "interrupted-transaction" in faults:
            found.append(packages.finish_transaction(context))
        found += packages.hold_exactly(context)
    if "no-module" in faults and not _installs(context):
        found.append(kernels.build_module(context))
    if "open-driver" in faults and not _installs(context):
        found.append(running.BLOCK_OPEN_DRIVERS)
    if reloads(context):
        _require_idle(host)
        found.append(running.load(host, unverified=_installs(context) or host.driver_unverified))
    return found + running.services(host, faults, reloaded=reloads(context))


def reloads(context: PlanContext) -> bool:
    """Whether the plan swaps the module in the running kernel."""
    host, faults = context.host, _to_repair(context)
    if not (host.machine.gpus and host.layout.system_wide) or host.holders == {"vfio-pci"}:
        return False
    driver = host.machine.driver
    builds_own = "no-module" in faults and driver and driver.version != host.loaded
    return bool(
        _installs(context)
        or host.driver_load == "pending"
        or faults & {"open-driver", "module-mismatch"}
        or (builds_own and not host.reboot_pending)
    )


def intended(context: PlanContext) -> InstalledDriver | None:
    """The driver after the plan. Only the host can tell which release of a branch that is."""
    choice = context.stack.driver
    if not _installs(context):
        return context.host.driver
    return InstalledDriver(choice.version or str(choice.branch), choice.module)


def needs_reboot(context: PlanContext) -> bool:
    """Whether a reboot is certain. A display holds on to the driver that it runs on."""
    host, choice = context.host, context.stack.driver
    if not reloads(context):
        return host.reboot_pending
    stays = choice.in_place and choice.version == host.loaded
    return host.desktop and bool(host.loaded or host.holders & OPEN_DRIVERS) and not stays


def rollback(host: Host, target: InstalledDriver) -> Step:
    """The step that puts a saved driver back."""
    _require_idle(host)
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
    swap = call("roll_back_driver", packages.key(host), target.key, does=does)
    return Step(
        "driver",
        f"Put driver {target} back",
        (USE_PACKAGES, REQUIRE_NO_JOBS, swap),
        preflight=(REQUIRE_NO_JOBS, call("require_no_holds"), USE_PACKAGES, REFRESH, swap),
        in_prefix=False,
        changes_driver=True,
    )


def _installs(context: PlanContext) -> bool:
    return context.stack.driver.action == "install"


def _to_repair(context: PlanContext) -> set[str]:
    """The codes of the faults that have steps of their own. A prefix leaves the system alone."""
    found = facts.faults(context.host) if context.layout.system_wide else ()
    return {fault.code for fault in found if fault.repair == "steps"}


def _require_idle(host: Host) -> None:
    if host.busy:
        reason = Reason(
            "gpu-jobs",
            "GPU jobs are running, so the driver stays. Run again when they have ended, or set "
            "cuda_wait.",
        )
        raise Conflict(reason)
