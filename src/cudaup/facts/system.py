"""Reads the facts of the hardware, the distro, its kernels and the software that it has."""

import re
from collections.abc import Mapping
from typing import Any

from packaging.version import Version

from cudaup.catalog import Catalog
from cudaup.facts.lines import NAME, NUMBER, PATH, Facts
from cudaup.model.host import Kernel, Package
from cudaup.model.machine import Detected, Machine, Os
from cudaup.model.record import Record

# Patterns of their PCI classes.
_GPU, _NVSWITCH = "030[02]", "0680"


def read_machine(
    facts: Facts, catalog: Catalog, prefix: str, packages: Mapping[str, Package]
) -> Machine:
    """Read all of the Machine but its driver."""
    running = facts.one("running", f"({NAME})") or ""
    kind: Any = next(
        kind
        for kind, applies in (
            ("container", "container" in facts and "microsoft" not in running.lower()),
            ("wsl", "microsoft-standard" in running),
            ("wsl1", "microsoft" in running.lower()),
            ("jetson", "jetson" in facts),
            ("machine", True),
        )
        if applies
    )
    devices = _pci(facts, _GPU)
    ids = [device for device, _, _ in devices]
    ids = ids or [found[0].lower() for found in facts.all("smi", r"0x(\w{4})10DE, .*")]
    glibc, gcc = facts.one("glibc", f"({NUMBER})"), facts.one("gcc", r"([0-9]{1,3})[0-9.]*")
    arch = facts.one("arch", r"(\w+)") or "unknown"
    pythons = [
        Detected(name, path, headers=path not in facts.lines["no-headers"])
        for name, path in facts.pairs("python", rf"(3\.[0-9]+) ({PATH})")
    ]
    return Machine(
        os=_os(facts),
        arch=arch,
        glibc=Version(glibc) if glibc else None,
        kind=kind,
        gpus=tuple(catalog.gpu_by_id(device) for device in ids),
        nvswitch=bool(_pci(facts, _NVSWITCH)),
        vgpu=any(catalog.instances.is_slice(device, subsystem) for device, subsystem, _ in devices),
        toolkits=tuple(
            Detected(*found) for found in facts.pairs("toolkit", f"({NUMBER}) ({PATH})")
        ),
        cudnns=_cudnns(facts, prefix, packages),
        libraries=tuple(
            (name, package.version)
            for name, package in packages.items()
            if re.match("lib(nccl|nvinfer|cutensor|cusparselt)", name)
        ),
        # Ours first, so that a Python which arrives later does not unseat an environment's.
        pythons=tuple(sorted(pythons, key=lambda python: not python.path.startswith(f"{prefix}/"))),
        gcc=int(gcc) if gcc else None,
        avx="avx" in facts or arch != "x86_64",
        secure_boot="secure-boot" in facts,
        dkms_key_enrolled="enrolled" in facts,
    )


def holders(facts: Facts) -> frozenset[str]:
    """The kernel drivers that are bound to the GPUs."""
    return frozenset(holder for _, _, holder in _pci(facts, _GPU))


def has_nvlink5(facts: Facts, machine: Machine, record: Record, catalog: Catalog) -> bool:
    """Whether the GPUs have NVSwitches behind a ConnectX bridge.

    Without root that is inferred, until a step finds that the ConnectX is only a network card.
    """
    models = catalog.packages.fabric.nvlink5_gpus
    several = sum(gpu.name in models for gpu in machine.gpus) > 1
    likely = several and "connectx-unreadable" in facts and not record.entries("nvswitch")
    return "nvlink5" in facts or likely


def kernels(facts: Facts) -> tuple[Kernel, ...]:
    """Read the running kernel, and then the one that boots next if that is another."""
    modules = facts.pairs("module", rf"({NAME}) ({NAME})")

    def modules_of(release: str, has_any: str) -> tuple[str, ...]:
        found = tuple(version for kernel, version in modules if kernel == release)
        return found or (("unknown",) if has_any == "yes" else ())

    installed = {
        release: Kernel(release, headers == "yes", modules_of(release, module), compiler or None)
        for release, headers, module, compiler in facts.all(
            "kernel", rf"({NAME}) (yes|no) (yes|no) ?(gcc-[0-9]+)?"
        )
    }
    running = facts.one("running", f"({NAME})") or ""
    saved = [name for name in installed if name in " ".join(facts.lines["saved-entry"])]
    newest = max(sorted(saved or installed, reverse=True), key=_in_version_order, default=running)
    names = dict.fromkeys([running, newest])
    return tuple(installed.get(name, Kernel(name, bootable=False)) for name in names)


def _os(facts: Facts) -> Os:
    fields = dict(facts.pairs("os", r"""(\w+)=["']?([\w. -]*)["']?\s*"""))
    codenames = ("UBUNTU_CODENAME", "DEBIAN_CODENAME", "VERSION_CODENAME")
    return Os(
        id=fields.get("ID", "linux"),
        version=fields.get("VERSION_ID", ""),
        like=tuple(fields.get("ID_LIKE", "").split()),
        codename=next((fields[key] for key in codenames if fields.get(key)), ""),
    )


def _pci(facts: Facts, device_class: str) -> list[tuple[str, ...]]:
    """Device id, subsystem id and bound driver, for each NVIDIA device of this class."""
    pattern = rf"0x{device_class}\w\w 0x([0-9a-f]{{4}}) (?:0x)?(\S+) ?([\w-]*)"
    return [match.groups() for line in facts.lines["pci"] if (match := re.fullmatch(pattern, line))]


def _in_version_order(release: str) -> list[list[int]]:
    """By each run of numbers in turn: 553.el8_10 is older than 553.8.1.el8_10."""
    runs = re.findall(r"[0-9][0-9.-]*", release)
    return [[int(number) for number in re.findall(r"[0-9]{1,9}", run)] for run in runs]


def _cudnns(facts: Facts, prefix: str, packages: Mapping[str, Package]) -> tuple[Detected, ...]:
    found = []
    for folder, version in facts.all("library", rf"({PATH})/libcudnn\.so\.({NUMBER})"):
        labels = (
            f"{name} {package.version}"
            for name, package in packages.items()
            if name.startswith("libcudnn") and package.version.startswith(version)
        )
        cuda = re.search(r"cuda-?([0-9]{1,2})", " ".join([*labels, folder]))
        if not folder.startswith(f"{prefix}/"):
            found.append(Detected(version, folder, int(cuda[1]) if cuda else None))
    return tuple(found)
