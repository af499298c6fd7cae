"""Reads what remote/sh/facts.sh prints."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from packaging.version import Version

from cudaup.catalog import Catalog
from cudaup.errors import CudaupError
from cudaup.facts import driver, health, state
from cudaup.facts.lines import NAME, NUMBER, PATH, Facts
from cudaup.facts.migration import migrated
from cudaup.model.host import Disk, Host, Kernel, Package
from cudaup.model.layout import SYSTEM_PREFIX, Layout
from cudaup.model.machine import Detected, Machine, Os
from cudaup.model.record import Record

END = "end of facts"
_NETWORK_FILE_SYSTEMS = r"(nfs|lustre|gpfs|ceph|fhgfs|cifs|smb|afs|panfs|fuse|gfs|ocfs|UNKNOWN).*"


def parse(output: str, catalog: Catalog, *, prefix_given: bool = False) -> Host:
    lines = output.splitlines()
    if END not in lines:
        raise CudaupError("The host's answer was cut off, so nothing is known about it.")
    facts = Facts(lines)
    record = Record(tuple(facts.lines["record"]))
    layout = _layout(facts, record, prefix_given)
    packages = {
        name: Package(version, maker, status == "ok")
        for status, name, version, maker in facts.all(
            "package", rf"(ok|broken) ({NAME}) (?:[0-9]+:)?({NAME}) ?(.*)"
        )
    }
    kernels, builds = _kernels(facts), state.builds(facts, layout)
    generations, damaged = state.history(facts, layout)
    sizes = {name: int(kb) << 10 for kb, name in facts.pairs("size", rf"([0-9]{{1,15}}) ({NAME})")}
    machine, driver_state = _machine(facts, catalog, layout.prefix, packages), driver.state(facts)
    if present := driver.installed(facts, machine.kind, packages, driver_state):
        present, driver_state = driver.with_offers(facts, present, driver_state)
    nvlink5 = _has_nvlink5(facts, machine, record, catalog)
    host = Host(
        machine=replace(machine, driver=present, nvswitch=machine.nvswitch or nvlink5),
        layout=layout,
        root=facts.lines["uid"] == ["0"],
        writable="writable" in facts,
        hostname=facts.one("hostname", f"({NAME})") or "",
        boot_id=facts.one("boot", r"([0-9a-f-]+)") or "",
        disks={
            name: Disk(int(free), mount)
            for name, free, mount in facts.all("free", r"(\w+) ([0-9]{1,15}) (.*)")
        },
        kernels=kernels,
        packages=packages,
        programs=frozenset(facts.lines["program"]),
        desktop="desktop" in facts,
        nvlink5=nvlink5,
        holders=frozenset(holder for _, _, holder in _pci(facts, "030[02]")),
        loaded=facts.one("loaded", f"({NUMBER})"),
        driver_load=facts.one("activation", "(pending|tried)"),
        driver_state=driver_state,
        cuda_home_line=facts.one("environment", "(.*)"),
        startup_files=frozenset(facts.lines["startup"]),
        zprofile_lines=tuple(facts.lines["zprofile"]),
        sources=tuple(facts.lines["source"]),
        has_python="python" in facts,
        network_file_system=bool(facts.one("file-system", _NETWORK_FILE_SYSTEMS)),
        record=record,
        files=dict(facts.pairs("file", r"(\S+) (\w+)")),
        links=dict(facts.pairs("link", rf"({PATH}) ({PATH})")),
        lost_files=dict(facts.pairs("lost-file", rf"({NAME}) ({PATH})")),
        builds=builds,
        generations=generations,
        damaged_generations=damaged,
        pending=state.pending(facts, layout, generations),
        logged_runs=frozenset(run for (run,) in facts.all("log", rf"({NAME})\.log")),
        unfinished=frozenset(filter(None, facts.lines["unfinished"])),
        cache_size=sizes.pop("work", 0) + sizes.pop("cache", 0),
        tools=frozenset(facts.lines["tool"]),
        saved_drivers=sizes,
        driver_unverified=bool(facts.lines["driver-to-verify"]),
        last_change=facts.one("last-run", "(.*)") or "",
        changing="changing" in facts,
    )
    host = migrated(health.judged(replace(host, shared=_is_shared(host, facts))), facts, catalog)
    return replace(host, machine=replace(host.machine, pythons=_usable_pythons(host)))


def _is_shared(host: Host, facts: Facts) -> bool:
    """A group's prefix is, and so is one on a file system of its own, which may be exported."""
    apart = len({disk.mount for disk in host.disks.values()}) > 1
    apart = apart and facts.lines["file-system"] != ["tmpfs"]
    return not host.layout.system_wide and ("groups" in facts or apart)


def _usable_pythons(host: Host) -> tuple[Detected, ...]:
    """A shared prefix has Pythons of its own, unless its environments are on the host's already."""
    builds = host.closure(each.folder for each in host.installed.environments)
    in_use = {need for each in builds if each in host.builds for need in host.builds[each].needs}
    return tuple(
        each
        for each in host.machine.pythons
        if not host.damage(each.path)
        and (not host.shared or host.layout.build_of(each.path) or each.path in in_use)
    )


def _layout(facts: Facts, record: Record, prefix_given: bool) -> Layout:
    prefix = facts.one("prefix", f"({PATH})")
    if not prefix:
        raise CudaupError(
            "The home folder's path has spaces or shell characters, which CUDA's tools "
            "cannot work under. Set cuda_prefix to another folder."
        )
    if origin := facts.one("moved-from", f"({PATH})"):
        raise CudaupError(
            f"What is in {prefix} was installed as {origin}, and has since been moved or copied. "
            f"Its programs work only there. Make {origin} lead to it again, or name another prefix."
        )
    # Naming the system's own prefix does not turn what is there into an install in a folder.
    in_folder = prefix_given and (not record.lines or f"{prefix}/env.sh" in record.entries("file"))
    return Layout(prefix, prefix == SYSTEM_PREFIX and not in_folder)


def _machine(
    facts: Facts, catalog: Catalog, prefix: str, packages: Mapping[str, Package]
) -> Machine:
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
    devices = _pci(facts, "030[02]")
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
        nvswitch=bool(_pci(facts, "0680")),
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


def _has_nvlink5(facts: Facts, machine: Machine, record: Record, catalog: Catalog) -> bool:
    """Without root it is inferred, until a step finds that the ConnectX is only a network card."""
    models = catalog.packages.fabric.nvlink5_gpus
    several = sum(gpu.name in models for gpu in machine.gpus) > 1
    likely = several and "connectx-unreadable" in facts and not record.entries("nvswitch")
    return "nvlink5" in facts or likely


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


def _kernels(facts: Facts) -> tuple[Kernel, ...]:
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
