"""The driver at work: its module loaded, its device nodes, Fabric Manager and CDI specs."""

from collections.abc import Collection

from cudaup import facts
from cudaup.model.host import Host
from cudaup.plan.actions import HEADER, File, Link, call, sh
from cudaup.plan.steps import Step
from cudaup.remote import source

BLACKLIST = File(
    "/etc/modprobe.d/cudaup.conf",
    f"{HEADER}blacklist nouveau\nblacklist nova_core\noptions nouveau modeset=0\n",
)
REBUILD_INITRAMFS = call("rebuild_initramfs", does="update-initramfs -u -k all  # or dracut")
BLOCK_OPEN_DRIVERS = Step(
    "blacklist", "Keep nouveau and nova from the GPU", (BLACKLIST, REBUILD_INITRAMFS)
)
REQUIRE_NO_JOBS = call("require_no_jobs")
CONFIRM_FIRST = call("confirm_first_driver")
NVLINK5_MODULES = ("mlx5_ib", "ib_umad")

_PROGRAM = "/usr/local/sbin/cudaup-device-nodes"
_UNIT = "/etc/systemd/system/cudaup-device-nodes.service"
_DEVICE_NODES = Step(
    "device-nodes",
    "Load the driver and make its device nodes, now and at every boot",
    (
        File(_PROGRAM, source("sh/device-nodes.sh"), 0o755),
        File(
            _UNIT,
            f"{HEADER}[Unit]\nDescription=NVIDIA's modules and device nodes, for cudaup\n"
            "After=systemd-modules-load.service\nBefore=docker.service slurmd.service\n\n"
            f"[Service]\nType=oneshot\nExecStart=-{_PROGRAM}\n\n"
            "[Install]\nWantedBy=multi-user.target\n",
        ),
        Link("/etc/systemd/system/multi-user.target.wants/cudaup-device-nodes.service", _UNIT),
        call("make_device_nodes", _PROGRAM, does=_PROGRAM),
    ),
)
_CDI = Step(
    "cdi",
    "Write the CDI specs again for this driver",
    (call("refresh_cdi_specs", does="nvidia-ctk cdi generate  # for each spec of another driver"),),
)


def load(host: Host, *, unverified: bool) -> Step:
    """The step that loads the module. If an unverified driver fails, the previous one goes back."""
    does = "# unload the present modules, unless they are in use\nmodprobe -a nvidia nvidia-uvm"
    return Step(
        "load",
        "Reload the driver" if host.loaded else "Load the driver",
        (
            call("refresh_initramfs", does="update-initramfs -u  # if it has an older module"),
            call("load_driver", does=does),
            call("require_no_late_job"),
            CONFIRM_FIRST,
        ),
        preflight=(REQUIRE_NO_JOBS,),
        recovery="revert_driver" if unverified else None,
        changes_driver=True,
    )


def services(host: Host, faults: Collection[str], *, reloaded: bool = False) -> list[Step]:
    """The steps that need the driver loaded. Each passes over a host that awaits a reboot."""
    can_write_specs = host.driver_state.cdi_specs and "nvidia-ctk" in host.programs
    due = (
        (
            _DEVICE_NODES,
            "device-nodes" in faults or ("module-not-loaded" in faults and not reloaded),
        ),
        (_fabric_manager(host), "fabric-manager" in faults or (reloaded and _has_fabric(host))),
        (_CDI, "stale-cdi" in faults or (reloaded and can_write_specs)),
    )
    return [step for step, is_due in due if is_due]


def after_reboot(host: Host) -> list[Step]:
    """The repairs that had to wait for it. A module that the boot did not load will not load."""
    faults = {fault.code for fault in facts.faults(host) if fault.repair == "steps"}
    return [] if "module-not-loaded" in faults else services(host, faults)


def _has_fabric(host: Host) -> bool:
    driver = host.machine.driver
    gets_it = not driver or driver.origin in ("nvidia", "distro")
    return host.machine.nvswitch and (gets_it or host.driver_state.fabric_manager_runs is not None)


def _fabric_manager(host: Host) -> Step:
    modules = NVLINK5_MODULES if host.nvlink5 else ()
    commands = [sh("modprobe", "-a", *modules)] if modules else []
    does = "\n".join([*commands, "systemctl enable --now nvidia-fabricmanager"])
    return Step(
        "fabric",
        "Start Fabric Manager",
        (call("start_fabric_manager", *modules, does=does),),
        recovery="revert_driver" if host.loaded else None,
    )
