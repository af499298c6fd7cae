"""The probe that asks NVML about each GPU. It starts no work on any of them."""

import ctypes
from ctypes import byref, c_uint, c_ulonglong, c_void_p
from typing import Any, Dict, Iterator, List, Optional

from .result import PASSED, Failure, Result, doing, skipped

INSUFFICIENT_SIZE, INSUFFICIENT_POWER = 7, 8
UNCORRECTED, SINCE_LOADING = 1, 0
MOST_LINKS = 36


class Nvml:
    """Each query gives None where this driver, GPU or user cannot have it answered."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libnvidia-ml.so.1")

    def call(self, function: str, *arguments: Any) -> int:
        return int(getattr(self._library, "nvml" + function, lambda *_: -1)(*arguments))

    def get(self, what: str, *arguments: Any, kind: Any = c_uint) -> Any:
        value = kind()
        if self.call("DeviceGet" + what, *arguments, byref(value)):
            return None
        return value if kind is c_void_p else getattr(value, "value", value)

    def several(self, what: str, device: c_void_p, count: int) -> List[int]:
        values = [c_uint() for _ in range(count)]
        failed = self.call("DeviceGet" + what, device, *map(byref, values))
        return [0 if failed else each.value for each in values]

    def text(self, what: str, device: c_void_p) -> str:
        text = ctypes.create_string_buffer(256)
        self.call("DeviceGet" + what, device, text, len(text))
        return text.value.decode(errors="replace")

    def use(self, device: c_void_p) -> Dict[str, Any]:
        """A GPU or a slice of one, and how much of it other jobs hold."""
        total, free, _ = self.get("MemoryInfo", device, kind=c_ulonglong * 3) or (0, 0, 0)
        # With no room for the list, it tells only how long that is.
        jobs = self.call("DeviceGetComputeRunningProcesses_v3", device, byref(c_uint()), None)
        return {
            "uuid": self.text("UUID", device),
            "name": self.text("Name", device),
            "total": total,
            "free": free,
            "jobs": jobs == INSUFFICIENT_SIZE,
        }

    def slices(self, device: c_void_p) -> Optional[List[Dict[str, Any]]]:
        """None unless it is in MIG mode."""
        if not self.several("MigMode", device, 2)[0]:
            return None
        places = range(self.get("MaxMigDeviceCount", device) or 0)
        handles = (self.get("MigDeviceHandleByIndex", device, i, kind=c_void_p) for i in places)
        return [self.use(handle) for handle in handles if handle]

    def gpu(self, index: int) -> Optional[Dict[str, Any]]:
        doing(f"asking NVML about GPU {index}")
        device = c_void_p()
        error = self.call("DeviceGetHandleByIndex_v2", index, byref(device))
        if error == INSUFFICIENT_POWER:
            raise Failure(
                f"GPU {index}: NVML_ERROR_INSUFFICIENT_POWER, its power cables are not attached",
                "gpu-underpowered",
            )
        if error:
            return None
        address = self.get("PciInfo_v3", device, kind=ctypes.c_char * 128) or b""
        *_, remap_pending, remap_failed = self.several("RemappedRows", device, 4)
        return {
            **self.use(device),
            "index": index,
            "address": address.decode().lower(),
            "slices": self.slices(device),
            "throttling": self.get("CurrentClocksThrottleReasons", device, kind=c_ulonglong),
            "ecc_errors": self.get(
                "TotalEccErrors", device, UNCORRECTED, SINCE_LOADING, kind=c_ulonglong
            ),
            "remap_pending": remap_pending or self.get("RetiredPagesPendingStatus", device),
            "remap_failed": remap_failed,
            "width": self.get("CurrPcieLinkWidth", device),
            "most_width": self.get("MaxPcieLinkWidth", device),
            "links": sum(self.get("NvLinkState", device, i) or 0 for i in range(MOST_LINKS)),
        }


def gpus() -> Iterator[Result]:
    doing("nvmlInit")
    try:
        nvml = Nvml()
    except OSError:
        yield skipped("libnvidia-ml.so.1 is not installed")
        return
    code = nvml.call("Init_v2")
    if code:
        yield skipped(f"NVML gave error {code}")
        return
    found = filter(None, map(nvml.gpu, range(nvml.get("Count_v2") or 0)))
    yield Result(PASSED, "", facts={"gpus": list(found)})
