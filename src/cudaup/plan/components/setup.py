"""The step that puts a component to use: its link, paths, service, and what verify is to check."""

import json
from typing import NamedTuple

from cudaup.model.layout import Layout
from cudaup.plan import profiles
from cudaup.plan.actions import HEADER, Action, File, Link, Restore, call, command, sh
from cudaup.plan.components.placed import PlacedComponent, linker_file
from cudaup.plan.profiles import Export
from cudaup.plan.steps import Step

UNITS = "/etc/systemd/system"


class Paths(NamedTuple):
    """What a component's set-up may write."""

    home: str
    profile: str
    linker: str
    unit: str
    wanted: str
    manifest: str

    def all(self, layout: Layout) -> list[str]:
        """List them with the profile's forms for other shells."""
        return list(dict.fromkeys([*profiles.paths(layout, self.profile), *self]))


def paths(layout: Layout, name: str) -> Paths:
    service = f"cudaup-{name}.service"
    return Paths(
        layout.path(name),
        layout.component_profile(name),
        linker_file(name),
        f"{UNITS}/{service}",
        f"{UNITS}/multi-user.target.wants/{service}",
        layout.component_manifest(name),
    )


def step(placed: PlacedComponent) -> Step:
    host, service = placed.context.host, f"cudaup-{placed.name}"
    at, step_id = paths(host.layout, placed.name), f"set-up-{placed.name}"
    exports, folders = _exports(placed), _linker_folders(placed)
    runs = bool(placed.recipe.service) and _in_use(placed) and host.machine.kind != "container"

    items: list[File | Link] = [] if placed.packaged else [Link(at.home, placed.folder)]
    items += profiles.files(host, at.profile, exports) if exports else []
    items += [File(at.linker, _lines(folders))] if folders else []
    items += [File(at.unit, _unit(placed)), Link(at.wanted, at.unit)] if runs else []
    manifest = File(at.manifest, _manifest(placed, at.profile if exports else None))
    stale = set(at.all(host.layout)) & {*host.files, *host.links}
    stale -= {item.path for item in (*items, manifest)}
    name = f"Set up {placed.component.title}" + (f" as the service {service}" if runs else "")
    is_set_up = not stale and all(item.is_on(host) for item in items) and at.manifest in host.files
    if is_set_up and step_id not in host.unfinished:  # No reason to restart a service.
        return Step(step_id, name, (manifest,), manifest.is_on(host), housekeeping=True)

    actions: list[Action] = [*items, *map(Restore, sorted(stale))]
    preflight = [call("require_systemd")] if runs else []
    if host.layout.system_wide and (folders or stale):
        actions.append(command("ldconfig"))
    if user := placed.recipe.user:
        actions.append(call("add_user", user, does=sh("useradd", "--system", user)))
    if runs:
        actions.append(call("start_service", service, does=sh("systemctl", "restart", service)))
    if port := placed.recipe.port:
        preflight.append(call("require_port", port, service))
        actions.append(call("wait_for_port", port, service))
    return Step(step_id, name, (*actions, manifest), preflight=tuple(preflight))


def _in_use(placed: PlacedComponent) -> bool:
    return placed.context.layout.system_wide and placed.component.active


def _exports(placed: PlacedComponent) -> list[Export]:
    values = {name: placed.fill(value) for name, value in placed.recipe.exports.items()}
    if placed.recipe.variable and not placed.packaged:
        values[placed.recipe.variable] = placed.home
    folders = values.pop("PATH").split(":") if "PATH" in values else []
    return [
        *(Export("PATH", folder, prepend=True) for folder in reversed(folders)),
        *(Export(name, value) for name, value in values.items()),
    ]


def _linker_folders(placed: PlacedComponent) -> list[str]:
    """A conda environment's lib folder also has a libstdc++, which must not reach the system."""
    listed = placed.recipe.linker
    if listed is None:
        listed = placed.component.source != "conda"
    if not (_in_use(placed) and listed and placed.recipe.loads):
        return []
    return [
        folder for folder in placed.folders if not placed.packaged or folder != placed.fill("{lib}")
    ]


def _unit(placed: PlacedComponent) -> str:
    return (
        f"{HEADER}[Unit]\nDescription={placed.recipe.title}, for cudaup\n"
        "After=systemd-modules-load.service nvidia-persistenced.service\n"
        + (f"Before={placed.recipe.before}\n" if placed.recipe.before else "")
        + f"\n[Service]\n{placed.fill(placed.recipe.service)}\n"
        "[Install]\nWantedBy=multi-user.target\n"
    )


def _manifest(placed: PlacedComponent, profile: str | None) -> str:
    fields = {
        "title": placed.component.title,
        "active": placed.component.active,
        "unlisted": not placed.context.layout.system_wide,
        "folders": placed.folders if placed.recipe.loads else [],
        "loads": placed.recipe.loads,
        "profile": profile,
        "check": placed.recipe.check,
        "run": placed.recipe.run,
        "device": placed.recipe.device,
        "module": placed.recipe.module,
        "port": placed.recipe.port,
    }
    return json.dumps(fields, indent=1) + "\n"


def _lines(lines: list[str]) -> str:
    return HEADER + "".join(f"{line}\n" for line in lines)
