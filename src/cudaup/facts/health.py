"""What is wrong with a host's driver. The planner, `status` and `diagnose` all judge by this."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from cudaup.lines import listed
from cudaup.model.driver import OPEN_DRIVERS, branch
from cudaup.model.host import Host, Kernel
from cudaup.model.machine import Driver

Repair = Literal["install", "reinstall", "steps"]
"""Install a driver from the catalog's packages; reinstall the host's own; or change no package."""


@dataclass(frozen=True)
class Fault:
    code: str
    text: str
    repair: Repair | None = "steps"
    """None where `apply` cannot."""
    fix: str = ""
    """What to do about it, as a sentence."""
    adopt: bool = False
    """Whether the repair replaces a runfile's or a held driver, which takes `cuda_adopt`."""


def faults(host: Host) -> tuple[Fault, ...]:
    return tuple(_with_fix(host, fault) for fault in _faults(host))


def judged(host: Host) -> Host:
    """The host, with the condition of its driver filled in for the resolver."""
    if not (driver := host.machine.driver):
        return host
    severe = [fault for fault in _faults(host) if fault.repair in ("install", "reinstall")]
    repairs = {fault.repair for fault in severe}
    releases = host.driver_state.releases
    driver = replace(
        driver,
        complete="install" not in repairs,
        repair_to=(releases or [driver.version])[-1] if _is_mixed(host) else None,
        damaged="reinstall" in repairs,
        fault=severe[0].text if severe else "",
    )
    return replace(host, machine=replace(host.machine, driver=driver))


def kernels_without_module(host: Host, release: str) -> list[Kernel]:
    """List the kernels that lack the module. The running one needs none while that is loaded."""
    running, next_boot = host.kernels[0], host.kernels[-1]
    needed = [
        *([running] if host.loaded != release and not host.reboot_pending else []),
        *([next_boot] if next_boot.bootable and not host.driver_state.uses_akmods else []),
    ]
    return [kernel for kernel in dict.fromkeys(needed) if not kernel.has(release)]


def _faults(host: Host) -> Iterator[Fault]:
    state, driver = host.driver_state, host.machine.driver
    broken = [name for name, each in host.packages.items() if not each.configured]
    if others := [name for name in broken if name not in state.names]:
        yield Fault(
            "interrupted-transaction", f"the install of {_first_of(others)} was not finished"
        )
    if host.machine.kind == "wsl":
        yield from _under_wsl(host)
    elif host.machine.kind == "machine" and driver and _is_the_hosts_own(host):
        on_disk = list(_on_disk(host, driver))
        yield from on_disk
        if host.machine.gpus and not host.reboot_pending:
            yield from _in_kernel(host, driver, on_disk)
            yield from _fabric_manager(host, driver)
        specs = dict.fromkeys(path for path, _ in state.cdi_specs)
        for path in (each for each in specs if (each, driver.version) not in state.cdi_specs):
            text = f"the CDI spec {path} names driver {dict(state.cdi_specs)[path]}"
            if "nvidia-ctk" in host.programs:
                yield Fault("stale-cdi", text)
            else:
                yield Fault("stale-cdi", text, None, "Delete it, or install nvidia-ctk.")


def _is_the_hosts_own(host: Host) -> bool:
    """Whether the driver is installed here, and not in a container or in an unknown layout."""
    state = host.driver_state
    if state.in_container and host.loaded and not host.kernels[0].has(host.loaded):
        return False
    return bool(state.library or state.releases or (host.packages and not state.in_container))


def _is_mixed(host: Host) -> bool:
    """Whether the driver's files are of several releases, or on their way to another."""
    state = host.driver_state
    if state.interrupted or (state.library and state.nvml not in (None, state.library)):
        return True
    if not (state.library and kernels_without_module(host, state.library)):
        return False
    modules = state.module_packages.values()
    return bool(state.runfile and state.releases) or bool(modules and state.library not in modules)


def _on_disk(host: Host, driver: Driver) -> Iterator[Fault]:
    state = host.driver_state
    # The host's own packages will do if they have both halves, and are all of one branch.
    is_whole_set = (
        bool(state.library_packages and (state.module_packages or state.prebuilt))
        and len({branch(each) for each in (*state.releases, driver.version)}) == 1
        and not state.runfile
    )
    reinstall: Repair | None = "reinstall" if is_whole_set else "install"
    is_interrupted = "driver" in host.unfinished
    is_foreign = driver.origin == "unknown" and state.library and not is_interrupted
    if is_foreign or driver.origin in ("dgx", "vgpu"):
        reinstall = None
    if is_interrupted and reinstall:
        how = reinstall if _was_in_place(host) else "install"
        yield Fault("partial-driver", "a change of driver was interrupted", how)
    elif state.interrupted:
        text = f"the install of {_first_of(state.interrupted)} was not finished"
        yield Fault("interrupted-transaction", text, reinstall)
    elif _is_mixed(host):
        modules = (release for kernel in host.kernels for release in kernel.modules)
        parts = {*state.releases, *modules, *filter(None, (state.library, state.nvml))}
        text = f"parts of the drivers {listed(sorted(parts - {'unknown'}))} are mixed"
        yield Fault(
            "mixed-drivers", text + (", one from a runfile" if state.runfile else ""), reinstall
        )
    elif state.lost_files and not (state.runfile and state.library):  # It moves theirs away.
        text = f"{_first_of(list(state.lost_files.values()))} is missing from the driver"
        yield Fault("lost-driver-files", text, reinstall)
    elif not state.library:
        yield Fault("partial-driver", f"driver {driver.version} has no libcuda", reinstall)
    else:
        repair, fix = _module_repair(host, driver, reinstall)
        for kernel in kernels_without_module(host, driver.version):
            which = "is running" if kernel == host.kernels[0] else "boots next"
            text = f"kernel {kernel.release}, which {which}, has no module of driver"
            yield Fault("no-module", f"{text} {driver.version}", repair, fix)


def _was_in_place(host: Host) -> bool:
    """Whether the interrupted change kept the driver's branch and its kind."""
    before = host.pending and host.pending.before.driver
    after = host.pending and host.pending.after.driver
    if not (before and after) or branch(before.version) != branch(after.version):
        return False
    return replace(before, version=after.version) == after


def _module_repair(
    host: Host, driver: Driver, reinstall: Repair | None
) -> tuple[Repair | None, str]:
    state = host.driver_state
    if state.prebuilt:
        return reinstall, ""
    if state.module_packages and not state.uses_dkms:
        return (
            None,
            f"Install its module's package for that kernel, like {max(state.module_packages)}.",
        )
    if driver.version in state.sources and (state.runfile or not _refuses_dkms(host)):
        return "steps", ""
    return reinstall and "install", ""


def _refuses_dkms(host: Host) -> bool:
    """Whether Secure Boot lacks DKMS's key. A module that is loaded shows that it has it."""
    return host.machine.secure_boot and not (host.machine.dkms_key_enrolled or host.loaded)


def _in_kernel(host: Host, driver: Driver, on_disk: list[Fault]) -> Iterator[Fault]:
    if holders := sorted(host.holders & OPEN_DRIVERS):
        fault = Fault("open-driver", f"{holders[0]} holds the GPU")
        # It must not be taken away unless NVIDIA's module can load in its place.
        if any(not each.repair for each in on_disk):
            yield replace(fault, repair=None, fix="Repair the driver's files first.")
        else:
            yield _if_loadable(host, fault)
    elif host.loaded and host.loaded != driver.version:
        text = f"the loaded module is {host.loaded}, and the libraries are {driver.version}"
        yield _unless_disabled(host, Fault("module-mismatch", text))
    elif host.loaded and host.driver_state.lacks_device_nodes:
        if host.driver_load != "pending":  # A load that was cut off has yet to make them.
            yield Fault("device-nodes", "the GPUs' device nodes are missing from /dev")
    elif not (host.loaded or on_disk or host.holders == {"vfio-pci"}):
        fault = Fault("module-not-loaded", "the driver's module is not loaded")
        is_off = host.driver_state.blacklisted or host.driver_state.disabled_by
        if host.desktop and is_off:  # A laptop on its other GPU.
            yield replace(fault, repair=None, fix="Lift its blacklist, as with prime-select.")
        else:
            yield _if_loadable(host, fault)


def _unless_disabled(host: Host, fault: Fault) -> Fault:
    """The fault, with no repair where someone has forbidden modprobe to load the module."""
    if not (path := host.driver_state.disabled_by):
        return fault
    text = f"{fault.text}, and {path} disables the nvidia module"
    return Fault(fault.code, text, None, "Take that line out, then run again.")


def _if_loadable(host: Host, fault: Fault) -> Fault:
    """The fault, with another repair or none where loading the module would fail."""
    state = host.driver_state
    is_built_here = state.runfile or state.uses_dkms or state.uses_akmods
    if state.disabled_by or not (is_built_here and _refuses_dkms(host)):
        return _unless_disabled(host, fault)
    text = f"{fault.text}, and Secure Boot may refuse a module that was built here"
    if state.uses_dkms and not state.runfile:
        return Fault(fault.code, text, "install")
    return Fault(fault.code, text, None, "Enrol the key that signs it, or turn Secure Boot off.")


def _fabric_manager(host: Host, driver: Driver) -> Iterator[Fault]:
    state = host.driver_state
    if not host.machine.nvswitch:
        return
    is_debians = driver.origin == "distro" and host.machine.os.id == "debian"
    repair: Repair | None = "reinstall" if driver.origin in ("nvidia", "distro") else None
    repair = None if is_debians else repair
    manual_fix = "" if repair else f"Install Fabric Manager {driver.version}."
    releases = state.fabric_packages.values()
    if releases and driver.version not in releases:
        text = f"Fabric Manager is {max(releases)}, and the driver is {driver.version}"
        yield Fault("fabric-manager", text, repair, manual_fix)
    elif state.fabric_manager_runs is None and not driver.busy:  # Else its hypervisor runs it.
        yield Fault("fabric-manager", "NVSwitch has no Fabric Manager", repair, manual_fix)
    elif state.fabric_manager_runs is False:
        yield Fault("fabric-manager", "Fabric Manager is stopped or disabled")


def _under_wsl(host: Host) -> Iterator[Fault]:
    state = host.driver_state
    # The distro's own toolkit depends on the libraries, which do no harm behind Windows'.
    is_needed = "nvidia-cuda-dev" in host.packages and not state.library
    if state.releases and not is_needed:
        text = f"the Linux driver {state.releases[-1]} is installed, where WSL must use Windows'"
        yield Fault("linux-driver-in-wsl", text)


def _with_fix(host: Host, fault: Fault) -> Fault:
    if not fault.repair:
        manual_fix = "Install the driver again, in the way that it was installed."
        return replace(fault, fix=fault.fix or manual_fix)
    driver = host.machine.driver
    is_guarded = bool(driver and (driver.held or driver.origin == "runfile"))
    adopt = fault.repair == "install" and is_guarded
    command = f"cudaup apply --cuda none --reboot{' --adopt' if adopt else ''}"
    return replace(fault, fix=f"`{command}` repairs it.", adopt=adopt)


def _first_of(names: list[str] | tuple[str, ...]) -> str:
    return names[0] + (", among others," if len(names) > 1 else "")
