"""The plans kept in snapshots/. After a deliberate change, run this file and read the diff:

    python tests/distros/plans.py

A snapshot is `cudaup plan --commands` cut down to the choices, the steps, and each command that
names a package, key, URL or hash. A command is shown once in a file.
"""

import re
from dataclasses import replace
from pathlib import Path

from cudaup import settings
from cudaup.catalog import Catalog, read
from cudaup.catalog.describe import describe
from cudaup.facts.bare import bare_host
from cudaup.plan import install
from cudaup.report import plan as text

FOLDER = Path(__file__).with_name("snapshots")
CATALOG = Catalog(read)
GPUS = {"x86_64": "T4", "aarch64": "A100"}
NAMING = re.compile(
    r"://|\$NVIDIA|#   and"
    r"|\b(install |newest release|module enable|Debian's sources|package=|micromamba)"
)
A100S = {"gpu": "A100", "count": 8, "nvswitch": True}


def plan(os, gpu, arch="x86_64", count=1, nvswitch=False, secure_boot=False, **given):
    machine = describe(CATALOG, os=os, gpu=CATALOG.gpu(gpu), arch=arch)
    machine = replace(
        machine, gpus=machine.gpus * count, nvswitch=nvswitch, secure_boot=secure_boot
    )
    made = install(settings.parse(given, CATALOG), bare_host(machine, None, CATALOG), CATALOG)
    facts = [os, arch, *["NVSwitch"] * nvswitch, *["Secure Boot"] * secure_boot]
    title = ", ".join([*facts, *(f"{key}={value}" for key, value in given.items())])
    return [f"== {title}", *text.plan_lines(made, commands=True)]


def snapshots():
    """Each file's name, and the plans in it."""
    for row in CATALOG.platforms:
        gpus = GPUS if row.key != "centos-7" else {"x86_64": "V100"}
        yield row.key, [plan(row.key, gpus[arch], arch) for arch in row.arches]
    yield "gtx-1080-ti-tensorflow-1.3", [plan("centos-7", "GTX 1080 Ti", count=2, tensorflow="1.3")]
    yield "wsl2-tensorflow-2.1", [plan("wsl2-ubuntu-22.04", "RTX 2080", tensorflow="2.1")]
    yield "nvswitch", [plan("rocky-9", **A100S)]
    yield "debian-13-tensorflow-2.20", [plan("debian-13", "T4", tensorflow="2.20")]
    yield (
        "derivatives",
        [plan(os, "T4") for os in ("linuxmint-22", "pop-22.04", "ol-9", "almalinux-8")],
    )
    yield (
        "distros-drivers",
        [
            plan("debian-12", "K80"),
            plan("debian-13", "GTX 1080 Ti"),
            plan("ubuntu-24.04", "T4", secure_boot=True),
        ],
    )
    for os in ("ubuntu-22.04", "debian-12", "rocky-9", "sles-15"):
        branches = ("550", "570", "580", "595", "620")[2 * (os == "sles-15") :]
        yield f"renames-{os}", [plan(os, **A100S, cuda="12.4", cuda_driver=b) for b in branches]


def shortened(plans):
    kept, seen = [], set()
    for lines in plans:
        steps = lines.index("Steps:")
        choices = lines[: lines.index("")]
        kept += ["", *choices]
        for line in lines[steps + 1 :]:
            line = line.replace(CATALOG.packages.base_url, "$NVIDIA")
            line = re.sub(
                r"/opt/cudaup/\.cudaup/store/(\S+?)(-[0-9a-f]{8})?(?=[/\s]|$)", r"$STORE/\1", line
            )
            if re.match(r" +\d+\. ", line):
                kept.append(line)
            elif NAMING.search(line) and line not in seen and not line.lstrip().startswith("|"):
                kept.append(line)
                seen.add(line)
    return "\n".join(kept[1:]) + "\n"


def texts():
    return {f"{name}.txt": shortened(plans) for name, plans in snapshots()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for stale in FOLDER.iterdir():
        stale.unlink()
    for name, content in texts().items():
        (FOLDER / name).write_text(content)
