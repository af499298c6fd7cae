"""The components that `cuda_components` names: fetched, set up, and attached to environments."""

import re

from cudaup.model.host import Host
from cudaup.model.installed import Installed, InstalledComponent
from cudaup.model.stack import Component
from cudaup.plan.actions import Action, Restore, call, command, sh
from cudaup.plan.components import engines, setup, sources
from cudaup.plan.components.hooks import attach
from cudaup.plan.components.placed import PlacedComponent
from cudaup.plan.context import PlanContext
from cudaup.plan.steps import Step

__all__ = ["attach", "deactivate", "provide", "remove", "restart", "stop_all"]

# Each component's services that hold the driver's module, or name its files.
DRIVER_DEPENDENTS = {
    "compat": ["cudaup-compat"],
    "rdma": ["cudaup-rdma"],
    "gdrcopy": ["gdrdrv", "gdrcopy"],
    "containers": ["cudaup-containers"],
}


def provide(context: PlanContext, component: Component) -> tuple[InstalledComponent, list[Step]]:
    """The component as installed, and the steps that fetch it and set it up."""
    placed = PlacedComponent(context, component)
    steps = sources.steps(placed)
    steps += engines.steps(placed) if placed.recipe.engine else []
    installed = InstalledComponent(
        component.name,
        component.version,
        component.cuda,
        component.source,
        component.active,
        None if placed.packaged else placed.folder,
        tuple(placed.packages),
    )
    return installed, [*steps, setup.step(placed)]


def restart(installed: Installed) -> list[Step]:
    """The step that follows a change of driver, where a component's service depends on it."""
    services = [
        unit for each in installed.components for unit in DRIVER_DEPENDENTS.get(each.name, ())
    ]
    action = call("restart_running", *services, does=sh("systemctl", "try-restart", *services))
    name = "Restart the components' services on the new driver"
    return [Step("restart-services", name, (action,))] if services else []


def deactivate(host: Host, name: str) -> Step:
    """Take a component out of use. Its packages and its build stay."""
    paths = setup.paths(host.layout, name)
    engine = engines.SETTINGS if name == "containers" else ()
    hooks = [path for path in host.files if path.endswith(f"/site-packages/_cudaup_{name}.pth")]
    actions: list[Action] = [
        *([_stop(f"cudaup-{name}")] if paths.unit in host.files else []),
        *([command("rm", "-f", *hooks)] if hooks else []),
        *map(Restore, (*engine, *paths.all(host.layout))),
    ]
    if host.layout.system_wide:
        actions += [call("reload_units", does="systemctl daemon-reload"), command("ldconfig")]
    return Step(f"deactivate-component-{name}", f"Take {name} out of use", tuple(actions))


def remove(host: Host, name: str) -> Step:
    """Take a component out of use, and its service's user away."""
    step, user = deactivate(host, name), f"cudaup-{name}"
    if user not in host.record.entries("user"):
        return step
    return Step(
        step.id, step.name, (*step.actions, _remove_user(user), call("forget", f"user {user}"))
    )


def stop_all(host: Host) -> list[Step]:
    """What has to come before all packages and files are taken away."""
    record = host.record
    pattern = rf"(?m)^file {setup.UNITS}/(cudaup-\w+)\.service$"
    units = re.findall(pattern, "\n".join(record.lines))
    users = [name for name in record.entries("user") if re.fullmatch(r"cudaup-\w+", name)]
    engine = [name for name in record.entries("engine") if re.fullmatch(r"[a-z][\w.-]*", name)]
    actions = (
        *([_stop(*units)] if units else []),
        *map(_remove_user, users),
        *([call("spare_engine_in_use", *engine)] if engine else []),
    )
    return [Step("stop", "Stop the components' services", actions)] if actions else []


def _stop(*units: str) -> Action:
    return call("stop_services", *units, does=sh("systemctl", "stop", *units))


def _remove_user(user: str) -> Action:
    return call("remove_user", user, does=sh("userdel", user))
