"""The checks from the PCI bus up to a kernel on every GPU."""

from concurrent.futures import ThreadPoolExecutor
from typing import List, Optional

from . import cuda
from .result import FAILED, PASSED, Result, skipped
from .session import Session, as_gpu
from .system import System, xid

# In full, a kernel's log can be megabytes. A user may read dmesg, the journal, or neither.
# Each kind of Xid is kept once, so that a flood of harmless ones cannot push out a serious one.
KERNEL_LOG = r"""
log=$(dmesg 2>/dev/null) || log=$(journalctl -kq --no-pager 2>/dev/null)
[ -n "$log" ] || exit 1
printf '%s\n' "$log" | grep -aE 'NVRM|nvidia|Lockdown|module.*key' | grep -av Xid | tail -n 40
printf '%s\n' "$log" | grep -ao 'NVRM: Xid.*' | sort -u -t, -k1,1
"""
STUB, NO_DEVICE = 34, 100


def check(session: Session, system: System) -> None:
    if session.target["reboot_pending"]:
        session.no_gpu = "the new driver awaits a reboot"
        session.add("next-boot", system.next_boot())
        for name in ("gpu", "module", "xid", "power", "driver", "kernel", "peers"):
            session.add(name, skipped(session.no_gpu))
        return

    # Asked first, since starting CUDA is what loads the module on many hosts.
    started = as_gpu(session.probe("cuda.driver")[0])
    works = started.status == PASSED
    driver = _complete(system, started) if works else _explained(system, started)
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
    if session.no_gpu or driver.cause == "gpu-hung":
        add("power", skipped("driver failed"))
    else:
        add("power", as_gpu(session.probe("cuda.power")[0]), hardware)
    add("driver", driver)

    session.gpus = driver.facts["gpus"] if works else []
    if session.no_gpu:
        session.add("kernel", skipped(session.no_gpu))
    elif session.add("kernel", _kernels(session)).status != PASSED:
        session.no_gpu = "kernel failed"
    if session.no_gpu or len(session.gpus) < 2:
        session.add("peers", skipped(session.no_gpu or "there is one GPU"))
    else:
        session.add_gpu("peers", session.probe("cuda.peers")[0])


def _code(driver: Result) -> Optional[int]:
    code: Optional[int] = (driver.facts or {}).get("code")
    return code


def _absent(driver: Result) -> bool:
    return bool((driver.facts or {}).get("absent"))


def _presence(system: System, driver: Result) -> Result:
    unseen = (_absent(driver) or _code(driver) in (STUB, NO_DEVICE)) and not system.device_files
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
    return system.module(libcuda=not _absent(driver))


def _complete(system: System, driver: Result) -> Result:
    """A GPU that failed to start is simply left out of CUDA's list."""
    gpus = driver.facts["gpus"]
    held = [address for address, holder in system.bus().items() if holder == "nvidia"]
    if len(gpus) >= len(held):
        return driver
    granted = len(system.find("dev/nvidia[0-9]*")) >= len(held)
    if cuda.hidden() or not granted or any("MIG" in gpu["name"] for gpu in gpus):
        return driver._replace(detail=f"{driver.detail}, of {len(held)} in the host")
    lost = ", ".join(sorted(set(held) - {gpu["address"] for gpu in gpus}))
    detail = f"CUDA sees {len(gpus)} of {len(held)} GPUs, and not the one at {lost}"
    return driver._replace(status=FAILED, detail=detail)


def _explained(system: System, driver: Result) -> Result:
    """Add what the rest of the host says about a driver that does not start."""
    path = next((path for path in driver.libraries if "/libcuda." in path), "libcuda.so.1")
    library, module = cuda.library_version(driver.libraries), system.module_version
    cause, more = driver.cause, ""
    if _absent(driver):
        cause = "wsl-libcuda-not-on-path" if system.find("dev/dxg") else "driver-not-installed"
    elif _code(driver) == STUB or "/stubs/" in path:
        cause, more = "wrong-library-loaded", f"{path} is a stub for linking, not the driver"
    elif library and module and library != module and "/compat/" not in path:
        cause = cause if _code(driver) == 804 else "driver-library-mismatch"
        more = f"Driver/library version mismatch: module {module}, libcuda {library}"
    elif _code(driver) == NO_DEVICE and cuda.hidden():
        cause, more = "gpu-hidden", f"{cuda.hidden()} hides every GPU"
    elif _code(driver) == 802:
        names = map(system.read, system.find("proc/[0-9]*/comm"))
        running = any(name.startswith("nv-fabricmanag") for name in names)
        more = "Fabric Manager is " + ("running but not ready" if running else "not running")
    elif system.find("dev/nvidiactl") and not system.find("dev/nvidia-uvm"):
        more = "/dev/nvidia-uvm is missing"
    return driver._replace(detail=f"{driver.detail}; {more}".rstrip("; "), cause=cause)


def _kernels(session: Session) -> Result:
    """A process for each GPU, all at once, so that a bad one neither hides nor delays the rest."""
    count = len(session.gpus)
    with ThreadPoolExecutor(count) as pool:
        results: List[Result] = list(
            pool.map(lambda i: as_gpu(session.probe("cuda.kernel", index=i)[0]), range(count))
        )
    seconds = max(result.seconds for result in results)
    bad = [index for index, result in enumerate(results) if result.status != PASSED]
    if not bad:
        where = f" on each of {count} GPUs" if count > 1 else ""
        return results[0]._replace(detail=results[0].detail + where, seconds=seconds)
    names = ", ".join(f"GPU {index} ({session.gpus[index]['address']})" for index in bad)
    rest = f"; the other {count - len(bad)} passed" if len(bad) < count else ""
    first = results[bad[0]]
    return first._replace(detail=f"{names}: {first.detail}{rest}", seconds=seconds)
