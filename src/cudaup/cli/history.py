"""`cudaup history`."""

from typing import Any

import click

from cudaup.cli import hosts
from cudaup.cli.options import json_flag, setting_flags


@click.command()
@setting_flags(["cuda_prefix"])
@click.option("--run", metavar="ID", default="", help="Only this run, with its log.")
@hosts.inventory_flags
@json_flag
def history(run: str, **flags: Any) -> None:
    """List the runs that changed each host.

    \b
    Examples:
      cudaup history --prefix ~/gpu
      cudaup history inventories/fleet.py --run 3f9c1a2b
    """
    fleet = hosts.Fleet(None, flags)
    from cudaup.report import history as report
    from cudaup.report import result
    from cudaup.report.table import heading

    lines = report.fleet(fleet.jobs, run)
    documents = [report.as_json(job, run) for job in fleet.jobs]
    for job, document in zip(fleet.jobs, documents, strict=True):
        if run and not job.error and (text := job.session.read_log(run)):
            document["log"] = text
            lines += ["", *heading([f"Log of {job.name}"]), text]
    fleet.finish(lines, {"ok": not result.exit_status(fleet.jobs), "hosts": documents})
