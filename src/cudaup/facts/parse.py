"""Reads what remote/sh/facts.sh prints."""

from dataclasses import replace

from cudaup.catalog import Catalog
from cudaup.errors import CudaupError
from cudaup.facts import driver, health, state, system
from cudaup.facts.lines import NAME, NUMBER, PATH, Facts
from cudaup.facts.migration import migrated
from cudaup.model.host import Disk, Host, Package
from cudaup.model.layout import SYSTEM_PREFIX, Layout
from cudaup.model.machine import Detected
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
    generations, damaged = state.history(facts, layout)
    sizes = {name: int(kb) << 10 for kb, name in facts.pairs("size", rf"([0-9]{{1,15}}) ({NAME})")}
    machine = system.read_machine(facts, catalog, layout.prefix, packages)
    driver_state = driver.state(facts)
    if present := driver.installed(facts, machine.kind, packages, driver_state):
        present, driver_state = driver.with_offers(facts, present, driver_state)
    nvlink5 = system.has_nvlink5(facts, machine, record, catalog)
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
        kernels=system.kernels(facts),
        packages=packages,
        programs=frozenset(facts.lines["program"]),
        desktop="desktop" in facts,
        nvlink5=nvlink5,
        holders=system.holders(facts),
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
        builds=state.builds(facts, layout),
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
