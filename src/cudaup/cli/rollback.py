"""`cudaup rollback`."""

from typing import Any

import click

from cudaup.cli import hosts
from cudaup.cli.options import setting_flags
from cudaup.errors import BadInput
from cudaup.model.task import Rollback


@click.command()
@setting_flags(["cuda_prefix", "cuda_gpu", "cuda_reboot", "cuda_reboot_timeout", "cuda_mirror"])
@setting_flags(["cuda_drain", "cuda_resume", "cuda_wave", "cuda_wait"])
@click.option("--run", metavar="ID", help="The run to undo, from `cudaup history`.")
@hosts.change_flags
def rollback(run: str | None, **flags: Any) -> None:
    """Undo the latest run, on the hosts that it changed.

    A second rollback goes further back. To undo a rollback, name its id with --run.

    \b
    Examples:
      cudaup rollback
      cudaup rollback inventories/fleet.py --run 3f9c1a2b --reboot
    """
    if run is not None and not run.strip():
        raise BadInput("--run is empty. `cudaup history` lists the runs.")
    hosts.change(Rollback(run and run.strip().lower()), flags)
