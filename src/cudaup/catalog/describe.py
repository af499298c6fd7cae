"""A Machine from a few words, for planning before the machine exists."""

import difflib
import re
from dataclasses import replace

from cudaup.catalog import Catalog, Platform
from cudaup.catalog.instances import Instance
from cudaup.errors import BadInput
from cudaup.model.machine import Detected, Driver, Gpu, Machine, Os

_ARCHES = {"x8664": "x86_64", "amd64": "x86_64", "x64": "x86_64"}
_ARCHES |= {"aarch64": "aarch64", "arm64": "aarch64", "arm": "aarch64", "sbsa": "aarch64"}
_IDS = {
    "alma": "almalinux",
    "amazon": "amzn",
    "amazonlinux": "amzn",
    "al": "amzn",
    "centosstream": "centos",
    "el": "rhel",
    "leap": "opensuse-leap",
    "opensuse": "opensuse-leap",
    "opensuseleap": "opensuse-leap",
    "oracle": "ol",
    "oraclelinux": "ol",
    "redhat": "rhel",
    "redhatenterpriselinux": "rhel",
    "rockylinux": "rocky",
    "suse": "sles",
    "mint": "linuxmint",
    "popos": "pop",
}
_MINT_BASES = {"20": "focal", "21": "jammy", "22": "noble"}


def describe(
    catalog: Catalog,
    *,
    os: str,
    gpu: Gpu | None,
    arch: str | None = None,
    installed_driver: str | None = None,
    instance: str | None = None,
) -> Machine:
    """A fresh install of `os`, with its default Python and no compiler, toolkit or cuDNN."""
    vm = None if instance is None else catalog.instances.find(instance)
    name, wsl = re.subn(r"^wsl ?2?[-_ ]+", "", os.strip().lower())
    release, platform = _release(catalog, name)
    cpu = _ARCHES.get(re.sub("[-_ ]", "", (arch or (vm.arch if vm else "x86_64")).lower()))
    if cpu is None:
        raise BadInput(f"--arch {arch!r} is neither x86_64 nor aarch64.")
    if vm and cpu != vm.arch:
        raise BadInput(f"{vm} is {vm.arch}, but --arch says {cpu}. Leave --arch out.")
    if vm and wsl:
        raise BadInput(f"{vm} runs Linux itself, but --os says WSL.")
    if cpu not in platform.arches:
        raise BadInput(f"cudaup knows {release} on {' and '.join(platform.arches)} only.")
    machine = Machine(
        release,
        cpu,
        platform.glibc,
        kind="wsl" if wsl else "machine",
        gpus=(gpu,) if gpu else (),
        driver=_driver(catalog, installed_driver, bool(wsl)) if installed_driver else None,
        pythons=(Detected(platform.python, "/usr/bin/python3"),),
    )
    if not vm:
        return machine
    driver = machine.driver
    return replace(
        machine,
        kernel=catalog.instances.kernel(vm, platform),
        gpus=(_gpu_of(catalog, vm, gpu),) * vm.count,
        nvswitch=vm.nvswitch,
        vgpu=vm.vgpu,
        driver=replace(driver, origin="vgpu") if driver and vm.vgpu else driver,
    )


def _gpu_of(catalog: Catalog, vm: Instance, named: Gpu | None) -> Gpu:
    if vm.amd:
        raise BadInput(f"{vm} has an AMD {vm.amd} GPU. CUDA and NVIDIA's driver need NVIDIA's.")
    if vm.attached:
        choices = vm.attached.split()
        for own in map(catalog.gpu, choices):
            if named and _fits(named, own):
                return own
        raise BadInput(f"{vm} takes an attached GPU. Name it with --gpu: {', '.join(choices)}.")
    own = catalog.gpu(vm.gpu)
    if named and not _fits(named, own):
        raise BadInput(f"{vm} has the {own.name}, but --gpu says {named.name}. Leave --gpu out.")
    return own


def _fits(named: Gpu, own: Gpu) -> bool:
    """An H100 NVL is an H100 and an sm_90 GPU, but an L40S is no L4."""
    alike = named.name.startswith("sm_") or f"{own.name} ".startswith(f"{named.name} ")
    return alike and named.capability == own.capability


def _release(catalog: Catalog, text: str) -> tuple[Os, Platform]:
    found = re.match(r"(\D*)(\d[\d.]*)?", text[:100].replace("gnu/linux", ""), re.ASCII)
    assert found  # Both parts may be empty.
    word, number = re.sub("[^a-z]", "", found[1]), (found[2] or "").rstrip(".")
    name = _IDS.get(word, word)
    release = Os(name, number)
    if name in ("ubuntu", "pop"):  # 2204 and 22.04.4 are both 22.04.
        number = re.sub(r"^(\d\d)\.?(\d\d)(\.\d+)?$", r"\1.\2", number)
        release = Os(name, number, like=("ubuntu",) if name == "pop" else ())
    elif name == "linuxmint":
        release = Os(name, number, ("ubuntu",), _MINT_BASES.get(number[:2], ""))
    for row in catalog.platforms:
        if row.codename and not number and word in (row.codename, row.ids[0] + row.codename):
            release = Os(row.ids[0], row.version)
    if platform := catalog.platform(release):
        codename = release.codename or platform.codename
        return Os(release.id, release.version, release.like, codename), platform
    known = [f"{each}-{row.version}" for row in catalog.platforms for each in row.ids]
    nearest = difflib.get_close_matches(str(release), known, 4, cutoff=0)
    raise BadInput(
        f"Unknown --os {text[:80]!r}. The nearest are {', '.join(nearest)}. "
        "`cudaup catalog platforms` lists them all."
    )


def _driver(catalog: Catalog, text: str, wsl: bool) -> Driver:
    number = text.strip().lower().lstrip("rv")
    if not re.fullmatch(r"[1-9]\d\d(\.\d{1,3}){0,2}", number, re.ASCII):
        raise BadInput(f"--installed-driver {text[:80]!r} is not a version such as 550.144.03.")
    newest = {str(branch.number): branch.newest for branch in catalog.branches}
    return Driver(newest.get(number, number), origin="outside" if wsl else "unknown")
