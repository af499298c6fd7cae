"""Plans that go backwards, made from the record on the host."""

import re

from cudaup.catalog import Catalog
from cudaup.errors import Conflict, CudaupError
from cudaup.facts.parse import NAME, PATH
from cudaup.model.host import SYSTEM_PREFIX, Host
from cudaup.plan import components
from cudaup.plan.steps import Plan, Step, sh

SYSTEM_FOLDERS = ("/etc/", "/usr/local/", "/usr/share/keyrings/")
DRIVER = re.compile(r"nvidia.*(dkms|kernel|driver|compute)")


def rollback(host: Host, catalog: Catalog) -> Plan:
    if not host.reversible:
        raise Conflict(f"There is no previous stack under {host.prefix} to go back to.")
    manager = _manager(host, catalog)
    commands = (*(["use_packages"] if manager else []), "roll_back", "settle_components")
    checks = ('[ ! -e "$state/former/driver" ] || require_no_jobs',)
    step = Step("rollback", "Go back to how it was before the last change", commands, checks=checks)
    return Plan(host.prefix, (step,), manager=manager)


def keep_driver(host: Host, catalog: Catalog) -> Plan:
    step = Step("keep", "Note that the new driver works", ("keep_driver",))
    return Plan(host.prefix, (step,), manager=_manager(host, catalog))


def removal(host: Host, catalog: Catalog) -> Plan:
    """Packages first, and the record last, so that an interrupted removal can be finished."""
    record, manager = host.record, _manager(host, catalog)
    if not record.lines:
        return Plan(host.prefix, ())
    steps = components.removal(host)
    packages = record.entries("package")
    keeps_driver = bool(record.entries("driver"))
    if packages and manager:
        driver = not keeps_driver and any(map(DRIVER.search, packages))
        services = [
            name
            for name in record.entries("service")
            if re.fullmatch(NAME, name) and not (keeps_driver and name.startswith("nvidia-"))
        ]
        commands = (
            "use_packages",
            *(["disown_driver"] if keeps_driver else []),
            *([sh("disable_services", *services)] if services else []),
            *(["unload_drivers || true"] if driver else []),
            "remove_added",
        )
        name = f"Remove {len(packages)} packages, but for those that others now need"
        steps.append(Step("remove", name, commands, checks=("require_no_jobs",) * driver))

    paths = [_safe(path, host) for path in record.entries("file") + record.entries("edited")]
    lines = [entry.partition(" ")[::2] for entry in record.entries("line")]
    restore = [
        *(sh("restore", path) + ' "$state/original"' for path in paths),
        *(sh("remove_line", _safe(path, host), line) for path, line in lines),
        *(["rebuild_initramfs"] if record.entries("initramfs") else []),
    ]
    if restore:
        steps.append(Step("restore", f"Remove or restore {len(paths + lines)} files", (*restore,)))

    folders = sorted(record.entries("folder"), reverse=True)
    erase = sh("erase_state", *(folder for folder in folders if re.fullmatch(PATH, folder)))
    last = (erase, *(["ldconfig"] if manager else []))
    steps.append(Step("erase", f"Delete the toolkits and environments in {host.prefix}", last))
    kept = ("the driver, since it took the place of this host's own",) * keeps_driver
    return Plan(host.prefix, tuple(steps), manager=manager, kept=kept)


def _manager(host: Host, catalog: Catalog) -> str | None:
    platform = catalog.platform(host.machine.os)
    return platform.manager if platform and host.prefix == SYSTEM_PREFIX else None


def _safe(path: str, host: Host) -> str:
    system = SYSTEM_FOLDERS if host.prefix == SYSTEM_PREFIX else ()
    if not (re.fullmatch(PATH, path) and path.startswith((f"{host.prefix}/", *system))):
        raise CudaupError(f"The record on this host names {path[:80]!r}, which is not cudaup's.")
    return path
