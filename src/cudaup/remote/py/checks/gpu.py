"""The checks from the PCI bus up to a kernel on every GPU."""

import time
from typing import Any, Dict, List, Optional

from . import cuda, health
from .result import FAILED, PASSED, Result, skipped
from .session import BRIEF, Session, as_gpu, at_once
from .system import System, xid

Gpu = Dict[str, Any]

# In full, a kernel's log can be megabytes. A user may read dmesg, the journal, or neither.
# Each kind of Xid is kept once, so that a flood of harmless ones cannot push out a serious one.
KERNEL_LOG = r"""
log=$(dmesg 2>/dev/null) || log=$(journalctl -kq --no-pager 2>/dev/null)
[ -n "$log" ] || exit 1
printf '%s\n' "$log" | grep -aE 'NVRM|nvidia|Lockdown|module.*key' | grep -av Xid | tail -n 40
printf '%s\n' "$log" | grep -ao 'NVRM: Xid.*' | sort -u -t, -k1,1
"""
OUT_OF_MEMORY, STUB, UNAVAILABLE, NO_DEVICE, NOT_READY = 2, 34, 46, 100, 802
# What a framework's check may take. With less free, it could also take it from a growing job.
ROOM = 2 << 30
# Seconds to wait for the fabric where its manager cannot be seen, as in a container or a VM.
UNSEEN_FABRIC = 10.0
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
    nvml = skipped("driver failed") if hung else as_gpu(session.probe("nvml.gpus")[0])
    cards = nvml.facts["gpus"] if nvml.status == PASSED else []
    driver = _complete(system, started, cards) if works else _explained(system, started, cards)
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
        unasked = skipped("power failed") if nvml.status == FAILED and name != "power" else nvml
        add(name, judge(cards) if nvml.status == PASSED else unasked, hardware and name == "power")
    add("driver", driver)

    if session.no_gpu:
        session.add("kernel", skipped(session.no_gpu))
    else:
        session.add("kernel", _kernels(session, _units(session, driver.facts["gpus"], cards)))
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
        started = as_gpu(session.probe("cuda.driver")[0])
        if _code(started) != NOT_READY:
            return started
        patience = BRIEF if system.fabric_manager_runs else UNSEEN_FABRIC
        if time.monotonic() - began > min(patience, session.deadline(BRIEF)):
            return started
        time.sleep(1)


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


def _complete(system: System, driver: Result, cards: List[Gpu]) -> Result:
    """A GPU that failed to start is simply left out of CUDA's list."""
    gpus = driver.facts["gpus"]
    held = [address for address, holder in system.bus().items() if holder == "nvidia"]
    if len(gpus) >= len(held):
        return driver
    granted = len(system.find("dev/nvidia[0-9]*")) >= len(held)
    if cuda.hidden() or not granted or _sliced(cards) or any("MIG" in g["name"] for g in gpus):
        return driver._replace(detail=f"{driver.detail}, of {len(held)} in the host")
    lost = ", ".join(sorted(set(held) - {gpu["address"] for gpu in gpus}))
    detail = f"CUDA sees {len(gpus)} of {len(held)} GPUs, and not the one at {lost}"
    return driver._replace(status=FAILED, detail=detail)


def _sliced(cards: List[Gpu]) -> bool:
    return any(card["slices"] is not None for card in cards)


def _explained(system: System, driver: Result, cards: List[Gpu]) -> Result:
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
    elif _code(driver) == NO_DEVICE and _sliced(cards):
        cause, more = "mig-without-slices", "MIG mode is on, and no slice can be used"
    elif _code(driver) == NOT_READY:
        running = system.fabric_manager_runs
        more = "Fabric Manager is " + ("running but not ready" if running else "not running")
    elif system.find("dev/nvidiactl") and not system.find("dev/nvidia-uvm"):
        more = "/dev/nvidia-uvm is missing"
    return driver._replace(detail=f"{driver.detail}; {more}".rstrip("; "), cause=cause)


def _units(session: Session, gpus: List[Gpu], cards: List[Gpu]) -> List[Gpu]:
    """Each GPU or MIG slice that this user has, with the selector that gives a process just it."""
    named = [each for each in session.env.get("CUDA_VISIBLE_DEVICES", "").split(",") if each]
    by_address = {card["address"][-12:]: card for card in cards}
    if not _sliced(cards):
        return [
            _unit({**by_address.get(gpu["address"][-12:], {}), **gpu}, f"GPU {index}", selector)
            for index, (gpu, selector) in enumerate(zip(gpus, named or map(str, range(len(gpus)))))
        ]
    # CUDA lists few of the slices, or one, and then no whole GPU. NVML has them all.
    units = []
    for card in cards:
        name, whole = f"GPU {card['index']}", card["slices"] is None
        for index, part in enumerate([card] if whole else card["slices"]):
            granted = str(card["index"]) in named or part["uuid"].startswith(tuple(named))
            facts = {**gpus[0], "address": card["address"], **part, "slice": not whole}
            label = name if whole else f"slice {index} of {name}"
            units += [_unit(facts, label, part["uuid"])] if granted or not named else []
    return units or [_unit(gpus[0], "GPU 0", ",".join(named) or "0")]


def _unit(facts: Gpu, label: str, selector: str) -> Gpu:
    total, free = facts.get("total", 0), facts.get("free", 0)
    return {
        "slice": False,
        **facts,
        "label": f"{label} ({facts['address']})",
        "selector": selector,
        # A desktop holds some memory too, and the driver itself a little.
        "shared": facts.get("jobs", False) or total - free > max(ROOM, total / 10),
        "full": free < min(ROOM, total / 2),
    }


def _kernel(session: Session, gpu: Gpu) -> Result:
    full = skipped("other jobs hold its memory")
    if gpu["full"]:
        return full
    env = {"CUDA_VISIBLE_DEVICES": gpu["selector"]}
    result = as_gpu(session.probe("cuda.kernel", env=env)[0])
    if _code(result) == UNAVAILABLE and gpu["exclusive"]:
        return skipped("its compute mode admits no further process")
    idle = gpu.get("total") and not gpu["shared"]
    return full if _code(result) == OUT_OF_MEMORY and not idle else result


def _kernels(session: Session, gpus: List[Gpu]) -> Result:
    """All at once, so that a bad GPU delays no other. Later checks get those that computed."""
    results = list(zip(gpus, at_once(lambda gpu: _kernel(session, gpu), gpus)))
    good, bad = ([pair for pair in results if pair[1].status == s] for s in (PASSED, FAILED))
    busy = [f"{gpu['label']}: {r.detail}" for gpu, r in results if r.status not in (PASSED, FAILED)]
    seconds = max(result.seconds for _, result in results)
    session.gpus, session.busy = [gpu for gpu, _ in good], len(busy)
    if bad:
        session.no_gpu = "kernel failed"
        names, first = ", ".join(gpu["label"] for gpu, _ in bad), bad[0][1]
        rest = f"; the other {len(good)} passed" if good else ""
        return first._replace(detail=f"{names}: {first.detail}{rest}", seconds=seconds)
    if not good:
        session.no_gpu = "busy: " + (busy[0] if len(busy) == 1 else "other jobs have every GPU")
        return skipped(session.no_gpu)
    if busy or any(gpu["slice"] for gpu in gpus):
        # One process can be given several whole GPUs, or one slice.
        usable = [gpu for gpu in session.gpus if not gpu["slice"]] or session.gpus[:1]
        session.env["CUDA_VISIBLE_DEVICES"] = ",".join(gpu["selector"] for gpu in usable)
    what = "GPUs and slices" if any(gpu["slice"] for gpu in gpus) else "GPUs"
    detail = good[0][1].detail + (f" on each of {len(good)} {what}" if len(good) > 1 else "")
    return good[0][1]._replace(detail="; busy, ".join([detail, *busy]), seconds=seconds)
