"""Judges what NVML says of the GPUs. What a healthy machine may also show is only noted."""

from typing import Callable, List, Optional, Sequence

from .result import FAILED, PASSED, Result, skipped
from .session import Gpu

SLOWDOWN, DRIVER_TOO_HOT, TOO_HOT, POWER_BRAKE = 0x08, 0x20, 0x40, 0x80
UNREPORTED = skipped("NVML does not report it for this GPU")


def _faults(gpus: Sequence[Gpu], fault: Callable[[Gpu], Optional[str]]) -> str:
    return "; ".join(f"GPU {gpu['index']}: {fault(gpu)}" for gpu in gpus if fault(gpu))


def _reporting(gpus: Sequence[Gpu], key: str) -> List[Gpu]:
    return [gpu for gpu in gpus if gpu[key] is not None]


def _best(gpus: Sequence[Gpu], gpu: Gpu, key: str) -> int:
    return int(max(other[key] for other in gpus if other["name"] == gpu["name"]))


def _slowed(gpus: Sequence[Gpu], reasons: int, name: str) -> str:
    return _faults(gpus, lambda gpu: gpu["throttling"] & reasons and f"{name} is active")


def power(gpus: Sequence[Gpu]) -> Result:
    gpus = _reporting(gpus, "throttling")
    braked = _slowed(gpus, POWER_BRAKE, "HW Power Brake Slowdown")
    if braked:
        return Result(FAILED, braked, "gpu-underpowered")
    return Result(PASSED, "no GPU is held back by its power supply") if gpus else UNREPORTED


def throttling(gpus: Sequence[Gpu]) -> Result:
    """Laptops show the driver's slowdown when idle, and a change of clocks shows the other."""
    gpus = _reporting(gpus, "throttling")
    hot = _slowed(gpus, TOO_HOT, "HW Thermal Slowdown")
    if hot:
        return Result(FAILED, hot, "gpu-overheating")
    mild = _slowed(gpus, DRIVER_TOO_HOT | SLOWDOWN, "a thermal or hardware slowdown")
    return Result(PASSED, mild or "no GPU is held back by heat") if gpus else UNREPORTED


def ecc(gpus: Sequence[Gpu]) -> Result:
    def fault(gpu: Gpu) -> Optional[str]:
        if gpu["remap_failed"]:
            return "a faulty row of memory could not be remapped"
        if gpu["remap_pending"]:
            return "faulty memory stays in use until the GPU is reset"
        return f"{gpu['ecc_errors']} uncorrected memory errors" if gpu["ecc_errors"] else None

    if _faults(gpus, fault):
        return Result(FAILED, _faults(gpus, fault), "gpu-hardware-error")
    if not _reporting(gpus, "ecc_errors"):
        return skipped("no GPU has ECC turned on")
    return Result(PASSED, "no uncorrected memory error, and no row awaits remapping")


def pcie(gpus: Sequence[Gpu]) -> Result:
    """A desktop's slots differ by design. A server's GPUs, which have ECC, should be alike."""
    gpus = [gpu for gpu in gpus if gpu["width"] and gpu["most_width"]]
    servers = [gpu for gpu in _reporting(gpus, "ecc_errors") if "RTX" not in gpu["name"]]

    def narrower(gpu: Gpu) -> Optional[str]:
        best = _best(servers, gpu, "width")
        narrow = gpu["width"] < best
        return f"its link is x{gpu['width']}, and others are x{best}" if narrow else None

    if _faults(servers, narrower):
        return Result(FAILED, _faults(servers, narrower), "gpu-link-degraded")
    widths = sorted({f"x{gpu['width']} of x{gpu['most_width']}" for gpu in gpus})
    return Result(PASSED, f"links are {', '.join(widths)}") if gpus else UNREPORTED


def nvlink(gpus: Sequence[Gpu]) -> Result:
    """MIG turns a GPU's links off, and bridges may leave some cards of a machine without any."""
    gpus = [gpu for gpu in gpus if gpu["slices"] is None]
    linked = [gpu for gpu in gpus if gpu["links"]]
    odd_one_out = len(gpus) - len(linked) == 1 and len(gpus) >= 4 and len(gpus) % 2 == 0

    def fewer(gpu: Gpu) -> Optional[str]:
        best = _best(gpus, gpu, "links")
        few = gpu["links"] < best
        return f"{gpu['links']} links are up, and others have {best}" if few else None

    down = _faults(gpus if odd_one_out else linked, fewer)
    if down:
        return Result(FAILED, down, "gpu-link-degraded")
    if not linked:
        return skipped("no GPU has an active NVLink")
    return Result(PASSED, f"{sum(gpu['links'] for gpu in linked)} links are up")


CHECKS = (power, throttling, ecc, pcie, nvlink)
