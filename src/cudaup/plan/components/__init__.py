"""The components that `cuda_components` names: one step to fetch each, and one to set it up."""

import re

from cudaup.model.host import Host
from cudaup.plan.components import engines, setup, sources
from cudaup.plan.components.build import Build, on_host
from cudaup.plan.context import PlanContext
from cudaup.plan.sources import Location
from cudaup.plan.steps import Step, sh

__all__ = ["on_host", "removal", "sourcing", "steps"]

# They hold the driver's module, or name its files.
FOLLOWERS = {
    "compat": ["cudaup-compat"],
    "rdma": ["cudaup-rdma"],
    "gdrcopy": ["gdrdrv", "gdrcopy"],
    "containers": ["cudaup-containers"],
}


def steps(context: PlanContext, toolkit: Location | None) -> list[Step]:
    found = []
    for component in context.stack.components:
        build = Build(context, component)
        found += sources.steps(build)
        found += engines.steps(build) if build.fact("engine") else []
        found.append(setup.step(build, toolkit))
    services = [unit for name in on_host(context.host) for unit in FOLLOWERS.get(name, ())]
    if services:
        follow = Step(
            "components-follow",
            "Restart the components' services on the new driver",
            (sh("restart_running", *services),),
            done=context.stack.driver.action != "install" and context.host.activation != "pending",
        )
        found.append(follow)
    return found


def sourcing(context: PlanContext) -> list[str]:
    """Lines for a prefix's env.sh. A component stays until removal, named again or not."""
    names = {*on_host(context.host), *context.request.components}
    scripts = (context.path(f"components/{name}.sh") for name in sorted(names))
    return [f"[ ! -e {script} ] || . {script}" for script in scripts]


def removal(host: Host) -> list[Step]:
    """What has to come before packages and files are taken away."""
    record = host.record
    units = re.findall(
        r"(?m)^file /etc/systemd/system/(cudaup-\w+)\.service$", "\n".join(record.lines)
    )
    users = [name for name in record.entries("user") if re.fullmatch(r"cudaup-\w+", name)]
    engine = [name for name in record.entries("engine") if re.fullmatch(r"[a-z][\w.-]*", name)]
    commands = [
        *([sh("stop_services", *units)] if units else []),
        *(sh("remove_user", user) for user in users),
        *([sh("spare_engine_in_use", *engine)] if engine else []),
    ]
    return [Step("stop", "Stop the components' services", tuple(commands))] if commands else []
