"""Puts what is installed into use. Links, kernels, profiles and modules follow from it all."""

import json
from collections.abc import Collection

from cudaup.model.host import Host
from cudaup.model.installed import TITLES, Environment, Installed
from cudaup.plan import modulefiles, shell
from cudaup.plan.actions import File, Link, Restore, call
from cudaup.plan.steps import Step


def steps(host: Host, installed: Installed, staged: Collection[str] = ()) -> list[Step]:
    """The steps, done or not. Those of the `staged` environments wait for verification."""
    layout = host.layout
    found = [shell.step(host, installed)]
    found += [_activate(host, each, each.name in staged) for each in installed.environments]
    linked = (
        path for path in host.record.entries("file") if path.startswith(layout.environment(""))
    )
    gone = {path.rpartition("/")[2] for path in linked} - {e.name for e in installed.environments}
    for name in sorted(gone):
        link = layout.environment(name)
        actions = (Restore(layout.kernel_spec(name)), Restore(link))
        found.append(Step(f"deactivate-{name}", f"Take the link {link} away", actions))
    return [*found, modulefiles.step(host, installed)]


def _activate(host: Host, environment: Environment, staged: bool) -> Step:
    name = environment.name
    link = Link(host.layout.environment(name), environment.folder)
    items: list[File | Link] = [link]
    if environment.python:
        kernel = {
            "argv": [
                f"{link.path}/bin/python",
                "-m",
                "ipykernel_launcher",
                "-f",
                "{connection_file}",
            ],
            "display_name": f"{TITLES.get(name, name)} (cudaup)",
            "language": "python",
        }
        items.append(File(host.layout.kernel_spec(name), json.dumps(kernel) + "\n"))
    return Step(
        f"activate-{name}",
        f"Activate {environment.title} as {link.path}" + (", once it verifies" if staged else ""),
        (call("unstage_build", environment.folder), *items),
        done=all(item.is_on(host) for item in items),
        staged=staged,
    )
