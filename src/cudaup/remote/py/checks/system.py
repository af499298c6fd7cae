"""What the kernel's files say about the GPUs and their module."""

import glob
import os
import re
from typing import Dict, List, Optional, Sequence

from .result import FAILED, PASSED, Result, skipped
from .text import contents, numbers

# Debian calls the module nvidia-current, nvidia-tesla-470 and so on.
MODULE = re.compile(r"/nvidia(-(current|tesla|legacy|open))*(-\d+(xx)?)?(-open)?\.ko[.\w]*:")
# The Xid errors that mean the GPU, its memory, its links or its firmware, and not a program.
SERIOUS_XIDS = {48, 62, 64, 74, 79, 95, 119, 120, 140, 143, 157, 158}
# A kernel's own faults, and the clearing up after them.
PROGRAMS_XIDS = {13, 31, 43, 45}


class System:
    def __init__(self, root: str = "/", kernel: str = os.uname().release) -> None:
        self.root, self.kernel = root, kernel

    def read(self, path: str) -> str:
        return contents(os.path.join(self.root, path), 4 << 20).strip()

    def find(self, pattern: str) -> List[str]:
        found = glob.glob(os.path.join(glob.escape(self.root), pattern))
        return sorted(os.path.relpath(path, self.root) for path in found)

    @property
    def container(self) -> bool:
        return any(map(self.find, (".dockerenv", "run/.containerenv", "run/systemd/container")))

    @property
    def device_files(self) -> bool:
        return bool(self.find("dev/nvidia[0-9]*") or self.find("dev/dxg"))

    @property
    def module_version(self) -> Optional[str]:
        text = self.read("sys/module/nvidia/version") or self.read("proc/driver/nvidia/version")
        match = re.search(r"\b\d{3,}\.\d+(\.\d+)?", text)
        return match.group() if match else None

    @property
    def fabric_manager_runs(self) -> bool:
        names = map(self.read, self.find("proc/[0-9]*/comm"))
        return any(name.startswith("nv-fabricmanag") for name in names)

    def bus(self) -> Dict[str, str]:
        """Each NVIDIA GPU's PCI address, and the kernel driver that holds it, if any."""
        gpus = {}
        for device in self.find("sys/bus/pci/devices/*"):
            kind = self.read(f"{device}/vendor"), self.read(f"{device}/class")[:4]
            if kind == ("0x10de", "0x03"):
                link = os.path.join(self.root, device, "driver")
                holder = os.readlink(link) if os.path.islink(link) else ""
                gpus[os.path.basename(device)] = os.path.basename(holder)
        return gpus

    def holders(self) -> Result:
        """A GPU that is set aside for a virtual machine is no fault while another is free."""
        bus = self.bus()
        holders = [holder or "no driver" for holder in bus.values()]
        detail = ", ".join(f"{holders.count(h)} held by {h}" for h in sorted(set(holders)))
        taken = [a for a, h in bus.items() if re.match(r"nouveau|nova|vfio|pci-stub", h, re.I)]
        if taken and len(taken) == len(bus):
            detail = f"the GPU at {taken[0]} is held by {bus[taken[0]]}, not by nvidia"
            return Result(FAILED, detail, "gpu-claimed-by-other-driver")
        return Result(PASSED, f"{len(bus)} on the PCI bus: {detail}")

    def has_module(self, kernel: str) -> bool:
        return bool(MODULE.search(self.read(f"lib/modules/{kernel}/modules.dep")))

    def module(self, libcuda: bool) -> Result:
        if self.module_version:
            return Result(PASSED, f"nvidia {self.module_version} is loaded in {self.kernel}")
        if self.has_module(self.kernel):
            return Result(FAILED, f"the nvidia module for {self.kernel} is there but not loaded")
        if libcuda or any(map(self.has_module, self.kernels())):
            detail = f"Module nvidia not found in directory /lib/modules/{self.kernel}"
            return Result(FAILED, detail, "no-module-for-kernel")
        return Result(FAILED, "the NVIDIA driver is not installed", "driver-not-installed")

    def kernels(self) -> List[str]:
        """Those that can boot, the newest last."""
        names = [path[len("boot/vmlinuz-") :] for path in self.find("boot/vmlinuz-*")]
        return sorted(
            (name for name in names if self.find(f"lib/modules/{name}")), key=_in_version_order
        )

    def next_kernel(self) -> Optional[str]:
        """The one that GRUB's default names, else the newest. None if that cannot be told."""
        files = ["etc/default/grub", *self.find("etc/default/grub.d/*.cfg")]
        files += self.find("boot/grub*/grubenv")
        text = "\n".join(map(self.read, files))
        values = dict(re.findall(r"^(\w+)=[\"']?([^\"'\n]*)", text, re.MULTILINE))
        entry = values.get("next_entry") or values.get("GRUB_DEFAULT", "0").strip()
        if entry == "saved":
            if not any(map(self.read, self.find("boot/grub*/grubenv"))):
                return None  # On RHEL only root may read it.
            entry = values.get("saved_entry", "0")
        named = [kernel for kernel in self.kernels() if kernel in entry]
        if named:
            return max(named, key=len)
        return None if re.search(r"^[1-9]\d?$|>", entry) else self.kernels()[-1]

    def next_boot(self) -> Result:
        if self.container or not self.kernels():
            return skipped("this host does not boot a kernel of its own")
        if not any(map(self.has_module, self.kernels())):
            return skipped("no kernel here has an nvidia module")
        kernel = self.next_kernel()
        if kernel is None:
            return skipped("GRUB's default does not name its kernel, or takes root to read")
        if self.has_module(kernel):
            return Result(PASSED, f"{kernel}, which boots next, has the module")
        detail = f"Module nvidia not found in directory /lib/modules/{kernel}"
        return Result(FAILED, detail, "no-module-for-kernel")


def xid(log: Sequence[str]) -> Result:
    """Judge the kernel's messages since boot."""
    found = [(line, re.search(r"NVRM: Xid \((.*?)\): (\d+)", line)) for line in log]
    errors = [(int(match.group(2)), match.group(1), line) for line, match in found if match]
    serious = [error for error in errors if error[0] in SERIOUS_XIDS]
    if serious:
        number, address, _ = next((error for error in serious if error[0] == 79), serious[0])
        evidence = "\n".join(line for _, _, line in serious[:20])
        cause = "gpu-fell-off-bus" if number == 79 else None
        return Result(FAILED, f"NVRM: Xid ({address}): {number}", cause, evidence=evidence)
    if errors:
        codes = sorted({error[0] for error in errors})
        source = ", which programs cause" if PROGRAMS_XIDS.issuperset(codes) else ""
        listed = ", ".join(map(str, codes))
        return Result(PASSED, f"no fatal error since boot, but Xid {listed}{source}")
    return Result(PASSED, "no Xid error in the kernel's log")


def _in_version_order(kernel: str) -> List[List[int]]:
    """By each run of numbers in turn: 553.el8_10 is older than 553.8.1.el8_10."""
    return [numbers(run) for run in re.findall(r"\d[\d.-]*", kernel)]
