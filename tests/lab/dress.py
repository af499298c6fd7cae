"""Makes a Debian tree look like a machine with GPUs. The scripts in guest/ do it at each boot."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from .cache import call, write
from .roots import ENVIRONMENT

GUEST = Path(__file__).with_name("guest")
WSL_KERNEL = "6.6.87.2-microsoft-standard-WSL2"
WINDOWS_DRIVER = "581.15"
# Only nvidia-smi uses these. Any other id works too, as a GPU that it has no name for.
GPUS = {
    "102d": "3.7 Tesla K80",
    "1b06": "6.1 NVIDIA GeForce GTX 1080 Ti",
    "1db4": "7.0 Tesla V100-PCIE-16GB",
    "1e82": "7.5 NVIDIA GeForce RTX 2080",
    "1eb8": "7.5 Tesla T4",
    "20b0": "8.0 NVIDIA A100-SXM4-40GB",
    "2204": "8.6 NVIDIA GeForce RTX 3090",
    "2330": "9.0 NVIDIA H100 80GB HBM3",
    "2335": "9.0 NVIDIA H200",
    "2901": "10.0 NVIDIA B200",
    "2941": "10.0 NVIDIA GB200",
    "2b85": "12.0 NVIDIA GeForce RTX 5090",
}


@dataclass(frozen=True)
class Hardware:
    gpus: tuple[str, ...] = ("1eb8",)
    """PCI device ids."""
    nvswitch: bool = False
    connectx: str | None = None
    """A ConnectX: "bridge" to the switches of a B200 board, or "card" for the network alone."""
    kind: str = "machine"
    """Or "container", or "wsl"."""
    secure_boot: bool = False
    bound: str | None = None
    """The driver that takes the GPUs at boot: "nouveau" (unless blacklisted) or "vfio-pci"."""
    gpu_answers: bool = False
    """Whether the nvidia module finds its GPU. If not, loading it fails with "No such device"."""
    outside_driver: str | None = None
    """The driver version of Windows under WSL, or of a container's host."""
    subsystem: str = "12a2"
    """The PCI subsystem device id, which tells a vGPU from a whole one."""

    def __post_init__(self):
        assert self.kind in ("machine", "container", "wsl"), self.kind
        assert self.bound in (None, "nouveau", "vfio-pci"), self.bound


def dress(root, hardware, kernel_gcc):
    lab = root / "usr/lib/lab"
    for script in GUEST.iterdir():
        write(lab / script.name, script.read_bytes(), 0o755)
    wsl = hardware.kind == "wsl"
    settings = {
        "KIND": hardware.kind,
        "SECURE_BOOT": int(hardware.secure_boot),
        "BOUND": hardware.bound or "",
        "SUBSYSTEM": hardware.subsystem,
        "OUTSIDE_DRIVER": hardware.outside_driver or (WINDOWS_DRIVER if wsl else ""),
        "FIXED_KERNEL": WSL_KERNEL if wsl else "",
        "KERNEL_GCC": kernel_gcc,
    }
    write(lab / "machine", "".join(f"{k}={shlex.quote(str(v))}\n" for k, v in settings.items()))

    gpus = {f"0000:00:{slot:02x}.0": gpu for slot, gpu in enumerate(hardware.gpus, 4)}
    names = {at: GPUS.get(gpu, "12.0 NVIDIA Graphics Device") for at, gpu in gpus.items()}
    write(lab / "gpus", "".join(f"{at} {gpu} {names[at]}\n" for at, gpu in gpus.items()))
    bus = ["0000:00:00.0 8086 29c0 060000", "0000:00:01.0 1af4 1041 020000"]
    for at, gpu in gpus.items():
        pci_class = "030000" if "GeForce" in names[at] else "030200"
        bus.append(f"{at} 1414 008e 030200" if wsl else f"{at} 10de {gpu} {pci_class}")
    if hardware.nvswitch:
        bus += [f"0000:80:{slot:02x}.0 10de 1af1 068000" for slot in range(6)]
    if hardware.connectx:
        bus.append("0000:81:00.0 15b3 1021 020700")
        write(lab / "vpd", "SMDL=SW_MNG" if hardware.connectx == "bridge" else "ConnectX-7")
    write(lab / "pci", "\n".join(bus) + "\n")

    if hardware.gpu_answers:
        write(lab / "gpu-answers", "")
    if wsl:
        write(root / "usr/lib/wsl/lib/nvidia-smi", (GUEST / "nvidia-smi").read_bytes(), 0o755)
        write(root / "etc/ld.so.conf.d/ld.wsl.conf", "/usr/lib/wsl/lib\n")
    call("chroot", root, "/usr/lib/lab/set-up", env=ENVIRONMENT)
