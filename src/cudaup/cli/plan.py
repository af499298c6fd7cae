"""`cudaup plan`."""

import json
import sys
from typing import Any

import click

from cudaup import catalog, settings
from cudaup.cli import hosts
from cudaup.cli.options import described, given, json_flag, machine_flags, setting_flags
from cudaup.errors import BadInput, Conflict
from cudaup.facts.bare import bare_host
from cudaup.model.task import Apply
from cudaup.plan import install
from cudaup.report import plan as text


@click.command()
@setting_flags()
@machine_flags
@click.option("--commands", is_flag=True, help="Show each step's commands and files.")
@hosts.inventory_flags
@json_flag
def plan(commands: bool, **flags: Any) -> None:
    """Show what `apply` would do, and why. Changes nothing.

    INVENTORY is a pyinfra inventory; the default is this machine. With --os, the plan is for a
    machine that need not exist yet. With --lock, the exit status is 1 if a host has drifted.

    \b
    Examples:
      cudaup plan --tensorflow 2.15
      cudaup plan inventories/fleet.py --torch latest --commands
      cudaup plan --tensorflow latest --gpu A100 --os rocky-9
      cudaup plan --torch latest --instance gcp:g2-standard-4 --os debian-12
    """
    known = catalog.load()
    machine = described(flags, known)
    if machine is None:
        fleet = hosts.Fleet(Apply(), flags)
        from cudaup.report import result

        lines = text.fleet(result.planned(fleet.jobs), commands=commands)
        drifted = any(job.plan and job.plan.drift for job in fleet.jobs)
        fleet.finish(lines, result.as_json(fleet.jobs), at_least=int(drifted))
    if flags["inventory"] != hosts.HERE:
        raise BadInput("Give an inventory or --os, not both.")

    request = settings.parse(given(flags, local=False), known, strict=True)
    try:
        made = install(request, bare_host(machine, request.prefix, known), known)
    except Conflict as conflict:
        host = {"stack": conflict.as_json(), "reboot": False, "steps": [], "ok": False}
        lines = text.refusal(conflict)
    else:
        host, lines = text.as_json(made) | {"ok": True}, text.plan_lines(made, commands)
    document = {"ok": host["ok"], "hosts": [{"name": str(machine.os), **host}]}
    click.echo(json.dumps(document, indent=2) if flags["as_json"] else "\n".join(lines))
    sys.exit(not host["ok"])
