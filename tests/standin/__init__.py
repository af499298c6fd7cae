"""A stand-in for NVIDIA's driver libraries, for machines with no GPU.

With its folder on the library path, real TensorFlow lists a GPU, provided that it finds its own
libraries. It is no emulator: with `computes`, it gives the answers of verify's kernels.
"""

import subprocess
from pathlib import Path

HERE = Path(__file__).parent
FAULTS = (
    *("none", "hang", "unkillable", "crash", "wrong", "error", "bad_copy", "bad_cell", "slow"),
    *("power_brake", "hot", "ecc_errors", "remap_pending", "narrow", "link_down"),
    *("full", "filling", "shared", "exclusive", "unavailable"),
)


def build(
    folder,
    *,
    gpus=1,
    capability="7.5",
    driver="580.95.05",
    cuda="13.0",
    computes=False,
    init_error=0,
    fault="none",
    bad_gpu=None,
    slices=None,
):
    """Compile libcuda.so.1 and libnvidia-ml.so.1 into `folder`, and return it.

    `fault` strikes `bad_gpu` when it runs a kernel; with no `bad_gpu`, a hang or a crash comes
    as early as cuInit. Without `computes`, using a GPU fails as not supported. With `slices`, every
    GPU is in MIG mode, and `bad_gpu` counts slices. `init_error` ends once $STANDIN_READY exists.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    major, minor = map(int, cuda.split("."))
    settings = {
        "GPUS": gpus,
        "CAPABILITY": int(capability.replace(".", "")),
        "DRIVER": f'"{driver}"',
        "CUDA": 1000 * major + 10 * minor,
        "COMPUTES": int(computes),
        "INIT_ERROR": init_error,
        "FAULT": fault.upper(),
        "SLICES": -1 if slices is None else slices,
        "BAD_GPU": -1 if bad_gpu is None else bad_gpu,
    }
    flags = [f"-D{name}={value}" for name, value in settings.items()]
    flags += [f"-D{name.upper()}={number}" for number, name in enumerate(FAULTS)]
    for source, name in (("cuda.c", "libcuda.so"), ("nvml.c", "libnvidia-ml.so")):
        file, link = folder / f"{name}.{driver}", folder / f"{name}.1"
        command = ["gcc", "-shared", "-fPIC", f"-Wl,-soname,{link.name}", *flags, "-o", file]
        subprocess.run([*command, HERE / source], check=True)
        link.unlink(missing_ok=True)
        link.symlink_to(file.name)
    return folder
