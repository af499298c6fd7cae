"""`cudaup status`."""

import json
import sys
from dataclasses import asdict
from typing import Any

import click

from cudaup.cli import hosts
from cudaup.cli.options import json_flag, setting_flags
from cudaup.errors import BadInput, CudaupError, RebootNeeded
from cudaup.model.task import Status


@click.command()
@setting_flags(["cuda_prefix"])
@click.option("--prometheus", is_flag=True, help="Print metrics, for node_exporter.")
@hosts.inventory_flags
@json_flag
def status(prometheus: bool, **flags: Any) -> None:
    """Show what each host has, and what is wrong with it.

    It needs no root and leaves the GPUs alone. The exit status is 1 if a host has a fault or
    cannot be reached, and 3 if one only needs a reboot.

    \b
    Examples:
      cudaup status inventories/fleet.py
      cudaup status --prometheus
    """
    if prometheus and flags["as_json"]:
        raise BadInput("Give --prometheus or --json, not both.")
    fleet = hosts.Fleet(Status(), flags)
    from cudaup.report import metrics
    from cudaup.report import status as report

    found = [report.HostStatus.of(job) for job in fleet.jobs]
    ok = all(each.ok for each in found)
    if flags["as_json"]:
        documents = [{**asdict(each), "ok": each.ok} for each in found]
        click.echo(json.dumps({"ok": ok, "hosts": documents}, indent=2))
    elif prometheus:
        click.echo("\n".join(metrics.lines(found)))
    else:
        inventory = [] if flags["inventory"] == hosts.HERE else [flags["inventory"]]
        inventory += [f"--limit={each}" for each in flags["limit"]]
        commands = report.commands(fleet.jobs, inventory, flags["cuda_prefix"])
        click.echo("\n".join([*report.lines(found), *commands]))
    if any(each.error or each.faults for each in found):
        sys.exit(CudaupError.exit_status)
    sys.exit(0 if ok else RebootNeeded.exit_status)
