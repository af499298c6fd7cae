"""What the commands that reach hosts have in common."""

import json
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from cudaup.cli.options import given
from cudaup.errors import BadInput, CudaupError
from cudaup.report import plan as text
from cudaup.verification import Target

if TYPE_CHECKING:
    from cudaup.deploy.fleet import Fleet
    from cudaup.deploy.job import Task

HERE = "@local"

inventory_argument = click.argument("inventory", default=HERE, metavar="[INVENTORY]")
yes_flag = click.option("-y", "--yes", is_flag=True, help="Do not ask.")


def prepare(
    task: "Task", inventory: str, flags: Mapping[str, Any], target: Target | None = None
) -> "Fleet":
    from gevent import monkey

    monkey.patch_all()  # Before anything imports ssl, as in the `pyinfra` command.
    from cudaup.deploy import direct

    data = given(flags, local=inventory == HERE)
    return direct.prepare(task, inventory, data, target or Target())


def change(
    task: "Task", inventory: str, flags: Mapping[str, Any], yes: bool, as_json: bool
) -> None:
    """Show the plan, ask, carry it out, and exit."""
    fleet = prepare(task, inventory, flags)
    from cudaup.deploy import direct
    from cudaup.deploy.fleet import outcomes

    click.echo("\n".join(text.fleet(outcomes(fleet.jobs))), err=as_json)
    if all(
        job.error or (task == "remove" and job.plan and not job.plan.steps) for job in fleet.jobs
    ):
        finish(fleet, [], as_json)
    click.echo(err=True)
    if not yes and any(job.disruptive or (job.plan and job.plan.steps) for job in fleet.jobs):
        if not sys.stdin.isatty():
            raise BadInput("There is no terminal to ask on. Add -y to go ahead.")
        click.confirm("Go ahead?", abort=True, err=True)
    try:
        direct.run(fleet)
    except KeyboardInterrupt:
        raise CudaupError(
            "Interrupted. Each host ends the step that it is in, and stops. Run again to carry on."
        ) from None
    finish(fleet, ["", *fleet.summary()], as_json)


def finish(fleet: "Fleet", lines: list[str], as_json: bool, *, at_least: int = 0) -> None:
    if lines or as_json:
        click.echo(json.dumps(fleet.as_json(), indent=2) if as_json else "\n".join(lines))
    sys.exit(fleet.exit_status or at_least)
