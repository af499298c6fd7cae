"""Runs a kernel on each GPU and MIG slice that is free, and picks those for later checks."""

from typing import List

from .cuda import OUT_OF_MEMORY, UNAVAILABLE
from .result import FAILED, PASSED, Result, skipped
from .session import Gpu, Session, blame_gpu_for_hang, in_parallel

# Bytes that a framework's check may take. With less free, it could starve a growing job.
HEADROOM = 2 << 30


def in_mig_mode(cards: List[Gpu]) -> bool:
    return any(card["slices"] is not None for card in cards)


def devices(session: Session, gpus: List[Gpu], cards: List[Gpu]) -> List[Gpu]:
    """Each GPU or MIG slice that this user has, with the selector that gives a process just it."""
    named = [each for each in session.env.get("CUDA_VISIBLE_DEVICES", "").split(",") if each]
    by_address = {card["address"][-12:]: card for card in cards}
    if not in_mig_mode(cards):
        return [
            _device({**by_address.get(gpu["address"][-12:], {}), **gpu}, f"GPU {index}", selector)
            for index, (gpu, selector) in enumerate(zip(gpus, named or map(str, range(len(gpus)))))
        ]
    # CUDA lists few of the slices, or one, and then no whole GPU. NVML has them all.
    found = []
    for card in cards:
        name, whole = f"GPU {card['index']}", card["slices"] is None
        for index, part in enumerate([card] if whole else card["slices"]):
            granted = str(card["index"]) in named or part["uuid"].startswith(tuple(named))
            facts = {**gpus[0], "address": card["address"], **part, "slice": not whole}
            label = name if whole else f"slice {index} of {name}"
            found += [_device(facts, label, part["uuid"])] if granted or not named else []
    return found or [_device(gpus[0], "GPU 0", ",".join(named) or "0")]


def _device(facts: Gpu, label: str, selector: str) -> Gpu:
    total, free = facts.get("total", 0), facts.get("free", 0)
    return {
        "slice": False,
        **facts,
        "label": f"{label} ({facts['address']})",
        "selector": selector,
        # A desktop holds some memory too, and the driver itself a little.
        "shared": facts.get("jobs", False) or total - free > max(HEADROOM, total / 10),
        "full": free < min(HEADROOM, total / 2),
    }


def _kernel(session: Session, gpu: Gpu) -> Result:
    full = skipped("other jobs hold its memory")
    if gpu["full"]:
        return full
    env = {"CUDA_VISIBLE_DEVICES": gpu["selector"]}
    result = blame_gpu_for_hang(session.probe("cuda.kernel", env=env)[0])
    if result.fact("code") == UNAVAILABLE and gpu["exclusive"]:
        return skipped("its compute mode admits no further process")
    idle = gpu.get("total") and not gpu["shared"]
    return full if result.fact("code") == OUT_OF_MEMORY and not idle else result


def check(session: Session, gpus: List[Gpu]) -> Result:
    """All at once, so that a bad GPU delays no other. Later checks get those that computed."""
    results = list(zip(gpus, in_parallel(lambda gpu: _kernel(session, gpu), gpus)))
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
