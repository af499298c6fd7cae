"""The plans of `remove`: of everything, from the record; or of some parts."""

import re
from collections.abc import Iterable
from dataclasses import replace

from cudaup.catalog import Catalog, Platform
from cudaup.errors import Conflict, CudaupError, Reason
from cudaup.facts.lines import NAME, PATH
from cudaup.model.host import Host
from cudaup.model.installed import Environment, Installed, InstalledComponent, Part, Toolkit, label
from cudaup.model.task import Remove
from cudaup.plan import activation, components, deletion, driver
from cudaup.plan.actions import Action, Call, Restore, call, command, sh
from cudaup.plan.context import manager_name, platform_of
from cudaup.plan.managers import USE_PACKAGES
from cudaup.plan.managers.apt import hold_path
from cudaup.plan.remaining import still_to_do
from cudaup.plan.sources.nvidia import hold_label
from cudaup.plan.steps import Plan, Step
from cudaup.resolve import package_names

SYSTEM_FOLDERS = ("/etc/", "/usr/local/", "/usr/share/keyrings/")


def remove(task: Remove, host: Host, catalog: Catalog) -> Plan:
    return _everything(host, catalog) if task.everything else _some(task, host, catalog)


def _everything(host: Host, catalog: Catalog) -> Plan:
    """The record goes last, so that an interrupted removal can be finished."""
    record, before = host.record, replace(host.installed, driver=host.driver)
    manager = manager_name(host, catalog)
    builds = _deletion(host, host.builds, _parts_ever(host))
    if not (record.lines or builds.folders):
        return Plan(host.layout, kept=builds.kept)
    packages = record.package_names if manager else []
    has_driver = host.driver and any(
        host.driver.version in package.version
        for name in packages
        if (package := host.packages.get(name))
    )
    takes_driver = bool(has_driver and not _came_with_driver(host))
    steps = [*components.stop_all(host), *builds.steps]
    if packages:
        steps.append(_all_packages(host, len(packages), takes_driver))
    paths = [_checked(path, host) for path in record.entries("file") + record.entries("edited")]
    lines = [entry.partition(" ")[::2] for entry in record.entries("line")]
    restore: list[Action] = [
        *map(Restore, paths),
        *(
            call("remove_line", _checked(path, host), line, does=f"# take a line out of {path}")
            for path, line in lines
        ),
        *([driver.REBUILD_INITRAMFS] if record.entries("initramfs") else []),
        *([command("ldconfig")] if manager else []),
    ]
    for folder in record.entries("folder"):
        if not re.fullmatch(PATH, folder):
            raise _not_ours(folder)
    name = f"Remove or restore {len(paths + lines)} files, and delete the history"
    steps.append(Step("restore", name, tuple(restore)))
    kept = builds.kept
    if _came_with_driver(host):
        kept += ("the driver, since this host came with one",)
    return Plan(
        host.layout,
        still_to_do(steps, host),
        before,
        Installed(None if takes_driver else host.driver),
        manager=manager,
        erases=True,
        kept=kept,
        frees=builds.size,
    )


def _came_with_driver(host: Host) -> bool:
    return bool(host.record.entries("driver"))


def _all_packages(host: Host, count: int, takes_driver: bool) -> Step:
    keeps_own = _came_with_driver(host)
    if takes_driver and host.busy:
        reason = Reason(
            "gpu-jobs", "GPU jobs are running on the driver. Run again when they have ended."
        )
        raise Conflict(reason)
    services = [
        name
        for name in host.record.entries("service")
        if re.fullmatch(NAME, name) and not (keeps_own and name.startswith("nvidia-"))
    ]
    actions = (
        USE_PACKAGES,
        *([call("disown_driver")] if keeps_own else []),
        call("disable_services", *services, does=sh("systemctl", "disable", *services)),
        *([Call("unload_drivers || true", "modprobe -r nvidia")] if takes_driver else []),
        call("remove_added", does="# purge the recorded packages that nothing else needs"),
    )
    name = f"Remove {count} packages, except those that other packages need"
    if takes_driver:
        name += f". Driver {host.driver} is among them, which leaves this host with no driver"
    preflight = (
        *_require_unused(host.installed.toolkits),
        *([driver.REQUIRE_NO_JOBS] if takes_driver else []),
    )
    return Step("remove", name, actions, preflight=preflight)


def _some(task: Remove, host: Host, catalog: Catalog) -> Plan:
    """A part goes with all its builds, those of previous generations too."""
    labels = [
        *(f"environment {name}" for name in task.environments),
        *(f"toolkit {name}" for name in task.toolkits),
        *(f"component {name}" for name in task.components),
    ]
    before, ever = host.installed, _parts_ever(host)
    if unknown := [each for each in labels if each not in map(label, ever)]:
        reason = Reason(
            "not-installed",
            "There is no {part} in {prefix}. It has {installed}.",
            part=unknown[0],
            prefix=host.prefix,
            installed=[label(part) for part in before.parts],
        )
        raise Conflict(reason)
    parts = [part for part in ever if label(part) in labels]
    after = before.without(*parts)
    for each in after.environments:
        if each.loaded_toolkit and label(each.loaded_toolkit) in labels:
            reason = Reason(
                "toolkit-in-use",
                "The environment {env} loads toolkit {toolkit}. Add --env {env} to remove both.",
                env=each.name,
                toolkit=each.loaded_toolkit.name,
            )
            raise Conflict(reason)
    own = host.closure(path for part in parts for path in part.paths)
    spared = deletion.needed_by(host, after)
    if not task.toolkits:  # An environment's toolkit is a part of its own.
        spared += host.closure(p for t in ever if isinstance(t, Toolkit) for p in t.paths)
    builds = _deletion(
        host, [f for f in own if f not in spared and not deletion.is_python(host, f)], parts
    )
    steps = [
        *(components.remove(host, name) for name in task.components),
        *activation.steps(host, after),
        *builds.steps,
        *([deletion.PRUNE_CACHE] if builds.steps else []),
        *_their_packages(host, parts, after, catalog),
    ]
    pending = still_to_do(steps, host)
    if before.changes_to(after) and not pending:
        pending = (Step("finish", "Finish the removal that was interrupted", ()),)
    manager = manager_name(host, catalog)
    return Plan(
        host.layout, pending, before, after, manager=manager, kept=builds.kept, frees=builds.size
    )


def _their_packages(
    host: Host, parts: list[Part], after: Installed, catalog: Catalog
) -> list[Step]:
    def packages(parts: Iterable[Part]) -> set[str]:
        return {n for part in parts if not isinstance(part, Environment) for n in part.packages}

    recorded = set(host.record.package_names)
    names = sorted(packages(parts) & recorded - packages(after.parts))
    # The toolkits that stay may have found their cuDNN already there.
    if any(each.cudnn and each.cudnn.source in ("host", "nvidia") for each in after.toolkits):
        names = [name for name in names if not name.startswith("libcudnn")]
    if not (names and (platform := platform_of(host, catalog))):
        return []
    holds = _holds(parts, names, platform, catalog)
    pins: list[Action] = [Restore(path) for path in map(hold_path, holds) if path in host.files]
    unlock = call("unlock", *sorted({name for each in holds.values() for name in each}))
    does = f"# purge {' '.join(names)}, and the recorded packages that only they need"
    actions = (USE_PACKAGES, *pins, unlock, call("remove_added", *names, does=does))
    preflight = _require_unused(part for part in parts if isinstance(part, Toolkit))
    return [Step("remove", f"Remove {', '.join(names)}", actions, preflight=preflight)]


def _holds(
    parts: list[Part], going: list[str], platform: Platform, catalog: Catalog
) -> dict[str, list[str]]:
    """The label of each hold that ends, with the optional packages that it also covered."""
    holds: dict[str, list[str]] = {}
    for part in parts:
        if isinstance(part, Toolkit):
            holds[hold_label(part.name)] = []
        elif isinstance(part, InstalledComponent):
            builds = catalog.components.builds(part.name) if part.source == "nvidia" else []
            holds[part.name] = [n for b in builds for n in package_names.optional(b, platform)]
    if any(name.startswith("libcudnn") for name in going):
        optional = [name for row in catalog.packages.cudnn for name in row.optional]
        majors = {cuda.version.major for cuda in catalog.cudas}
        holds["cudnn"] = [n for c in majors for n in package_names.cudnn(optional, c, platform)]
    return holds


def _deletion(host: Host, folders: Iterable[str], parts: list[Part]) -> deletion.Deletion:
    """Refuse while a job runs from these builds. A component's service is stopped first."""
    folders = [folder for folder in folders if folder in host.builds]
    services = {part.folder for part in parts if isinstance(part, InstalledComponent)}
    builds = dict(host.builds)
    for folder in folders:
        build = builds[folder]
        if folder in services:
            builds[folder] = replace(build, contents=replace(build.contents, users=()))
        elif build.contents.users and not build.contents.venvs and build.status != "leftover":
            reason = Reason(
                "build-in-use",
                "{folder} is in use by {users}. Run again when that has ended.",
                folder=folder,
                users=build.contents.users,
            )
            raise Conflict(reason)
    return deletion.of(replace(host, builds=builds), folders)


def _require_unused(toolkits: Iterable[Toolkit]) -> tuple[Action, ...]:
    homes = (f"/usr/local/cuda-{each.name}" for each in toolkits if each.cuda.source == "nvidia")
    return tuple(call("require_unused", home) for home in dict.fromkeys(homes))


def _parts_ever(host: Host) -> list[Part]:
    """The parts of every generation."""
    states = [state for each in host.generations for state in (each.before, each.after)]
    return list(dict.fromkeys(part for state in states for part in state.parts))


def _checked(path: str, host: Host) -> str:
    """Check that a path from the record lies where cudaup writes."""
    system = SYSTEM_FOLDERS if host.layout.system_wide else ()
    if not (re.fullmatch(PATH, path) and path.startswith((f"{host.prefix}/", *system))):
        raise _not_ours(path)
    return path


def _not_ours(path: str) -> CudaupError:
    return CudaupError(f"The record on this host names {path[:80]!r}, which is not cudaup's.")
