"""The checks from the PCI bus up to copies between the GPUs."""

import time
from typing import List

from . import cuda, health, kernels
from .cuda import COMPAT_UNSUPPORTED, NO_DEVICE, NOT_READY, STUB
from .result import FAILED, PASSED, Result, skipped
from .session import BRIEF, Gpu, Session, blame_gpu_for_hang
from .system import System, xid

# In full, a kernel's log can be megabytes. A user may read dmesg, the journal, or neither.
# Each kind of Xid is kept once, so that a flood of harmless ones cannot push out a serious one.
KERNEL_LOG = r"""
log=$(dmesg 2>/dev/null) || log=$(journalctl -kq --no-pager 2>/dev/null)
[ -n "$log" ] || exit 1
printf '%s\n' "$log" | grep -aE 'NVRM|nvidia|Lockdown|module.*key' | grep -av Xid | tail -n 40
printf '%s\n' "$log" | grep -ao 'NVRM: Xid.*' | sort -u -t, -k1,1
"""
# Seconds to wait for the fabric where its manager cannot be seen, as in a container or a VM.
FABRIC_WAIT = 10.0
HEALTH = [judge.__name__ for judge in health.CHECKS]


def check(session: Session, system: System) -> None:
    if session.target["reboot_pending"]:
        session.no_gpu = "the new driver awaits a reboot"
        session.add("next-boot", system.next_boot())
        for name in ("gpu", "module", "xid", *HEALTH, "driver", "kernel", "peers"):
            session.add(name, skipped(session.no_gpu))
        return

    # Asked first, since starting CUDA is what loads the module on many hosts.
    started = _start(session, system)
    works = started.status == PASSED
    hung = started.cause == "gpu-hung"
    nvml = skipped("driver failed") if hung else blame_gpu_for_hang(session.probe("nvml.gpus")[0])
    cards = nvml.facts["gpus"] if nvml.status == PASSED else []
    driver = (
        _with_lost_gpus(system, started, cards) if works else _with_cause(system, started, cards)
    )
    log = session.run("sh", "-c", KERNEL_LOG)

    def add(name: str, result: Result, explains: bool = not works) -> None:
        """The lowest failure that explains a driver's failure to start is the one to report."""
        if session.no_gpu:
            result = skipped(session.no_gpu)
        elif result.status == FAILED:
            if explains or result.cause == "gpu-hung":
                session.no_gpu = f"{name} failed"
            result = result._replace(evidence=f"{result.evidence}\n{log.tail}".strip())
        session.add(name, result)

    presence = _presence(system, started)
    missing = presence.cause in ("no-gpu", "container-started-without-gpu")
    if missing and session.target["gpu_optional"]:
        session.no_gpu = "this host has no GPU"
    add("gpu", presence)
    add("module", _module(system, started))
    session.add("next-boot", system.next_boot())
    hardware = not works and driver.cause in (None, "gpu-hung")
    unread = skipped("this user may not read the kernel's log")
    add("xid", xid(log.output.splitlines()) if log.status == 0 else unread, hardware)
    for name, judge in zip(HEALTH, health.CHECKS):
        unknown = skipped("power failed") if nvml.status == FAILED and name != "power" else nvml
        add(name, judge(cards) if nvml.status == PASSED else unknown, hardware and name == "power")
    add("driver", driver)

    if session.no_gpu:
        session.add("kernel", skipped(session.no_gpu))
    else:
        devices = kernels.devices(session, driver.facts["gpus"], cards)
        session.add("kernel", kernels.check(session, devices))
    whole = [gpu for gpu in session.gpus if not gpu["slice"]]
    if session.no_gpu or len(whole) < 2:
        alone = "there is one GPU" if len(session.gpus) + session.busy == 1 else None
        session.add("peers", skipped(session.no_gpu or alone or "no two whole GPUs are free"))
    else:
        session.add_gpu("peers", session.probe("cuda.peers")[0])


def _start(session: Session, system: System) -> Result:
    """After Fabric Manager starts, CUDA is refused until every GPU has joined the fabric."""
    began = time.monotonic()
    while True:
        started = blame_gpu_for_hang(session.probe("cuda.driver")[0])
        if started.fact("code") != NOT_READY:
            return started
        wait = BRIEF if system.fabric_manager_runs else FABRIC_WAIT
        if time.monotonic() - began > min(wait, session.deadline(BRIEF)):
            return started
        time.sleep(1)


def _presence(system: System, driver: Result) -> Result:
    no_answer = driver.fact("absent") or driver.fact("code") in (STUB, NO_DEVICE)
    unseen = no_answer and not system.device_files
    if system.bus() and unseen and system.container and system.module_version:
        detail = "the host has a GPU, but this container has no /dev/nvidia0"
        return Result(FAILED, detail, "container-started-without-gpu")
    if system.bus():
        return system.holders()
    if unseen:
        return Result(FAILED, "there is no NVIDIA GPU on the PCI bus", "no-gpu")
    return skipped("the PCI bus shows no GPU, as under WSL and in sandboxes")


def _module(system: System, driver: Result) -> Result:
    if not system.module_version and (driver.status == PASSED or not system.bus()):
        return skipped("the kernel module cannot be seen from here")
    return system.module(libcuda=not driver.fact("absent"))


def _with_lost_gpus(system: System, driver: Result, cards: List[Gpu]) -> Result:
    """A GPU that failed to start is simply left out of CUDA's list."""
    gpus = driver.facts["gpus"]
    held = [address for address, holder in system.bus().items() if holder == "nvidia"]
    if len(gpus) >= len(held):
        return driver
    granted = len(system.find("dev/nvidia[0-9]*")) >= len(held)
    if (
        cuda.hidden()
        or not granted
        or kernels.in_mig_mode(cards)
        or any("MIG" in g["name"] for g in gpus)
    ):
        return driver._replace(detail=f"{driver.detail}, of {len(held)} in the host")
    lost = ", ".join(sorted(set(held) - {gpu["address"] for gpu in gpus}))
    detail = f"CUDA sees {len(gpus)} of {len(held)} GPUs, and not the one at {lost}"
    return driver._replace(status=FAILED, detail=detail)


def _with_cause(system: System, driver: Result, cards: List[Gpu]) -> Result:
    """Add what the rest of the host says about a driver that does not start."""
    path = next((path for path in driver.libraries if "/libcuda." in path), "libcuda.so.1")
    library, module = cuda.library_version(driver.libraries), system.module_version
    code, cause, more = driver.fact("code"), driver.cause, ""
    if driver.fact("absent"):
        cause = "wsl-libcuda-not-on-path" if system.find("dev/dxg") else "driver-not-installed"
    elif code == STUB or "/stubs/" in path:
        cause, more = "wrong-library-loaded", f"{path} is a stub for linking, not the driver"
    elif library and module and library != module and "/compat/" not in path:
        cause = cause if code == COMPAT_UNSUPPORTED else "driver-library-mismatch"
        more = f"Driver/library version mismatch: module {module}, libcuda {library}"
    elif code == NO_DEVICE and cuda.hidden():
        cause, more = "gpu-hidden", f"{cuda.hidden()} hides every GPU"
    elif code == NO_DEVICE and kernels.in_mig_mode(cards):
        cause, more = "mig-without-slices", "MIG mode is on, and no slice can be used"
    elif code == NOT_READY:
        running = system.fabric_manager_runs
        more = "Fabric Manager is " + ("running but not ready" if running else "not running")
    elif system.find("dev/nvidiactl") and not system.find("dev/nvidia-uvm"):
        more = "/dev/nvidia-uvm is missing"
    return driver._replace(detail=f"{driver.detail}; {more}".rstrip("; "), cause=cause)
