"""Reads what remote/sh/driver_facts.sh prints."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cudaup.facts.lines import NAME, NUMBER, PATH, Facts
from cudaup.model.driver import DriverState, branch, in_order
from cudaup.model.host import Package
from cudaup.model.machine import Driver, Module

RELEASE = r"[0-9]{3}\.[0-9]{1,9}(?:\.[0-9]{1,9})?"


def loaded(facts: Facts) -> str | None:
    return facts.one("loaded", f"({NUMBER})") or facts.one("nvrm", rf"NVRM.*?  ({NUMBER})  .*")


def state(facts: Facts) -> DriverState:
    names = frozenset(name for (name,) in facts.all("driver-package", f"({NAME})"))
    rows = facts.all("package", rf"(ok|broken) ({NAME}) (?:[0-9]+:)?({NAME}) ?.*")
    builds = [(status, name, build) for status, name, build in rows if name in names]
    # A precompiled module is installed once for each kernel.
    twice = {
        name
        for _, name, build in builds
        for _, other, another in builds
        if name == other and build != another and not re.search("^kmod-nvidia-[0-9]|-kmp-", name)
    }
    first = facts.one("library", r"(?!.*/compat)(.*/libcuda\.so.*)") or ""
    library = facts.one("library", rf"(?!.*/compat).*/libcuda\.so\.({RELEASE})")
    service = facts.one("fabric-manager", "(.*)")
    return DriverState(
        library=None if first.startswith("/usr/lib/wsl/") else library,
        nvml=facts.one("library", rf".*/libnvidia-ml\.so\.({RELEASE})"),
        sources=frozenset(each for (each,) in facts.all("module-source", rf".*-({RELEASE})/.*")),
        packages=tuple(
            (name, found[0]) for _, name, build in builds if (found := re.match(RELEASE, build))
        ),
        names=names,
        interrupted=tuple(sorted({name for status, name, _ in builds if status != "ok"} | twice)),
        lost_files=dict(facts.pairs("lost-driver-file", rf"({NAME}) ({PATH})")),
        runfile="runfile" in facts,
        in_container="driver-container" in facts,
        blacklisted="blacklisted" in facts,
        disabled_by=facts.one("disabled-by", f"({PATH})"),
        lacks_device_nodes="without-device-nodes" in facts,
        fabric_manager_runs=None
        if service is None
        else bool(re.fullmatch(r"(?!disabled|masked)\S+ (active|activating)", service)),
        cdi_specs=tuple(facts.pairs("cdi", rf"({PATH}) ({RELEASE})")),
    )


def installed(
    facts: Facts, kind: str, packages: Mapping[str, Package], found: DriverState
) -> Driver | None:
    """The driver that is there. `facts.health` judges what condition it is in."""
    if kind not in ("machine", "jetson"):
        version = facts.one("smi", f".*, ({NUMBER})") or loaded(facts)
        return Driver(version, _module(facts, {}), "outside") if version else None
    if not (version := found.library or next(reversed(found.releases), loaded(facts))):
        return None
    own = {name: package for name, package in packages.items() if version in package.version}
    own = own or {n: packages[n] for n in (*found.library_packages, *found.module_packages)}
    makers = [package.maker.lower() for package in own.values()]
    # NVIDIA's Ubuntu packages derive from Canonical's and may keep their maintainer. Canonical's
    # updates have the release in their revision: 0ubuntu0.24.04.1.
    rebuilt = "nvidia-ubuntu" in facts and all(p.version.endswith("ubuntu1") for p in own.values())
    origin: Any = next(
        origin
        for origin, applies in (
            ("dgx", "dgx" in facts),
            ("vgpu", "gridd" in facts),
            ("runfile", found.runfile),
            ("nvidia", any(re.search(r"^nvidia|@nvidia\.com", maker) for maker in makers)),
            ("nvidia", bool(own) and rebuilt),
            ("distro", bool(own)),
            ("unknown", True),
        )
        if applies
    )
    return Driver(
        version,
        # akmods picks the kind of module by the GPU, under one name.
        _module(facts, {} if found.uses_akmods else own, found.prebuilt),
        origin,
        busy="busy" in facts,
        held=tuple(name for (name,) in facts.all("held", r"([\w*][\w.+*:-]*)")),
        meta_packages=tuple(name for (name,) in facts.all("meta-package", f"({NAME})")),
    )


def with_offers(facts: Facts, driver: Driver, found: DriverState) -> tuple[Driver, DriverState]:
    """Add what the driver's own source offers, if that was asked."""
    if "asked-for-offers" not in facts or driver.origin not in ("nvidia", "distro"):
        return driver, found
    offers = [each for (each,) in facts.all("offer", f"{driver.origin} ({RELEASE})")]
    newest = max(
        [driver.version, *(each for each in offers if branch(each) == driver.branch)], key=in_order
    )
    update = newest if newest != driver.version else None
    return replace(driver, update=update), replace(found, offers=tuple(offers))


def _module(
    facts: Facts, packages: Mapping[str, Package], prebuilt: str | None = None
) -> Module | None:
    """What the packages hold, else what is loaded."""
    names = [name for name in packages if re.search(r"dkms|kmod|kernel|\bopen\b|-G0", name)]
    if evidence := prebuilt or " ".join(names or facts.lines["nvrm"][:1]):
        return "open" if re.search(r"(?i)\bopen\b", evidence) else "proprietary"
    return None
