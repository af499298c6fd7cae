"""A Machine from a few words, for planning before the machine exists."""

import difflib
import re
from dataclasses import replace

from packaging.version import Version

from cudaup.catalog import Catalog
from cudaup.catalog.instances import Instance
from cudaup.catalog.rows import version
from cudaup.errors import BadInput
from cudaup.model.machine import Detected, Driver, Gpu, Machine, Os

_ARCHES = {"x8664": "x86_64", "amd64": "x86_64", "x64": "x86_64"}
_ARCHES |= {"aarch64": "aarch64", "arm64": "aarch64", "arm": "aarch64", "sbsa": "aarch64"}
_FILLER = re.compile(
    r"^pretty_name=|\(.*|gnu/|linux|server|desktop|stream|kitten|rolling|\bv(?=\d)"
)
_IDS = {
    "al": "amzn",
    "alma": "almalinux",
    "amazon": "amzn",
    "el": "rhel",
    "leap": "opensuse-leap",
    "mint": "linuxmint",
    "opensuse": "opensuse-leap",
    "opensuseleap": "opensuse-leap",
    "opensusetumbleweed": "tumbleweed",
    "oracle": "ol",
    "popos": "pop",
    "redhat": "rhel",
    "redhatenterprise": "rhel",
    "redhatenterpriseworkstation": "rhel",
    "suse": "sles",
    "suseenterprise": "sles",
}
# The distros that number their releases themselves: their base, and its codename for each.
_DERIVATIVES = {
    "linuxmint": ("ubuntu", {"20": "focal", "21": "jammy", "22": "noble"}),
    "lmde": ("debian", {"5": "bullseye", "6": "bookworm", "7": "trixie"}),
}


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
    release, glibc = _release(catalog, name)
    platform, cpu = catalog.platform(release), _cpu(catalog, arch, vm, gpu)
    if vm and wsl:
        raise BadInput(f"{vm} runs Linux itself, but --os says WSL.")
    if platform and cpu not in platform.arches:
        raise BadInput(f"cudaup knows {release} on {' and '.join(platform.arches)} only.")
    machine = Machine(
        release,
        cpu,
        glibc,
        kind="wsl" if wsl else "machine",
        gpus=(gpu,) if gpu else (),
        driver=_driver(catalog, installed_driver, bool(wsl)) if installed_driver else None,
        pythons=(Detected(platform.python, "/usr/bin/python3"),) if platform else (),
    )
    if not vm:
        return machine
    driver = machine.driver
    return replace(
        machine,
        kernel=catalog.instances.kernel(vm, platform) if platform else "",
        gpus=(_gpu_of(catalog, vm, gpu),) * vm.count,
        nvswitch=vm.nvswitch,
        vgpu=vm.vgpu,
        driver=replace(driver, origin="vgpu") if driver and vm.vgpu else driver,
    )


def _cpu(catalog: Catalog, arch: str | None, vm: Instance | None, gpu: Gpu | None) -> str:
    implied = vm.arch if vm else gpu and catalog.gpus.architecture(gpu).cpu
    cpu = _ARCHES.get(re.sub("[-_ ]", "", (arch or implied or "x86_64").lower()))
    if cpu is None:
        raise BadInput(f"--arch {arch!r} is neither x86_64 nor aarch64.")
    if implied and cpu != implied:
        subject = vm or f"A machine with the {gpu and gpu.name}"
        raise BadInput(f"{subject} is {implied}, but --arch says {cpu}. Leave --arch out.")
    return cpu


def _gpu_of(catalog: Catalog, vm: Instance, named: Gpu | None) -> Gpu:
    if vm.amd:
        raise BadInput(f"{vm} has an AMD {vm.amd} GPU. CUDA and NVIDIA's driver need NVIDIA's.")
    if vm.attached:
        choices = vm.attached.split()
        for own in map(catalog.gpu, choices):
            if named and _is_same_model(named, own):
                return own
        raise BadInput(f"{vm} takes an attached GPU. Name it with --gpu: {', '.join(choices)}.")
    own = catalog.gpu(vm.gpu)
    if named and not _is_same_model(named, own):
        raise BadInput(f"{vm} has the {own.name}, but --gpu says {named.name}. Leave --gpu out.")
    return own


def _is_same_model(named: Gpu, own: Gpu) -> bool:
    """An H100 NVL is an H100 and an sm_90 GPU, but an L40S is no L4."""
    alike = named.name.startswith("sm_") or f"{own.name} ".startswith(f"{named.name} ")
    return alike and named.capability == own.capability


def _release(catalog: Catalog, text: str) -> tuple[Os, Version | None]:
    """Read a distro's name, and find its glibc. "glibc 2.28" at the end stands for any other."""
    stated = re.search(r"glibc[-_ =]*(2\.[0-9]{1,2})\b", text[:200])
    release = _os(catalog, text[: stated.start() if stated else 100])
    if platform := catalog.platform(release):
        codename = release.codename or platform.codename
        return replace(release, codename=codename), version(stated[1]) if stated else platform.glibc
    if stated:
        return release, version(stated[1])
    others = catalog.other_distros
    base = next(iter(release.like), release.id)
    for key in (f"{base}-{release.version}", f"{base}-{release.version.split('.')[0]}", base):
        if key in others:
            return release, version(others[key]) if others[key] else None
    known = [*(f"{each}-{row.version}" for row in catalog.platforms for each in row.ids), *others]
    nearest = difflib.get_close_matches(str(release), known, 4, cutoff=0.5)
    guesses = f" The nearest are {', '.join(nearest)}." if nearest else ""
    raise BadInput(
        f"Unknown --os {text[:80]!r}.{guesses} `cudaup catalog platforms` lists those that cudaup "
        "has packages for. Give any other Linux by its glibc, as in --os 'glibc 2.28', and Windows "
        "by its distro, as in wsl2-ubuntu-24.04."
    )


def _os(catalog: Catalog, text: str) -> Os:
    found = re.match(r"(\D*)(\d[\d.]*)?", _FILLER.sub("", text), re.ASCII)
    assert found  # Both parts may be empty.
    word, number = re.sub("[^a-z]", "", found[1]), (found[2] or "").rstrip(".")
    name = _IDS.get(word, word) or "linux"
    for row in catalog.platforms:
        spellings = (row.codename, row.ids[0] + row.codename)
        if row.codename and not number and word.removesuffix("sid") in spellings:
            return Os(row.ids[0], row.version)
    if name in ("ubuntu", "pop", "kubuntu", "xubuntu"):  # 2204 and 22.04.4 are both 22.04.
        number = re.sub(r"^(\d\d)\.?(\d\d)(\.\d+)?$", r"\1.\2", number)
        return Os(name, number, like=() if name == "ubuntu" else ("ubuntu",))
    if name in _DERIVATIVES:
        base, codenames = _DERIVATIVES[name]
        codename = codenames.get(number.split(".")[0])
        return Os(name, number, (base,), codename) if codename else Os(name, number)
    return Os(name, number)


def _driver(catalog: Catalog, text: str, wsl: bool) -> Driver:
    number = text.strip().lower().lstrip("rv")
    if not re.fullmatch(r"[1-9]\d\d(\.\d{1,3}){0,2}", number, re.ASCII):
        raise BadInput(f"--installed-driver {text[:80]!r} is not a version such as 550.144.03.")
    newest = {str(branch.number): branch.newest for branch in catalog.branches}
    return Driver(newest.get(number, number), origin="outside" if wsl else "unknown")
