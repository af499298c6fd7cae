"""`cudaup clean`."""

from typing import Any

import click

from cudaup.cli import hosts
from cudaup.cli.options import setting_flags
from cudaup.model.task import Clean


@click.command()
@setting_flags(["cuda_prefix"])
@click.option(
    "--keep", metavar="N", type=click.IntRange(0), default=0, help="Previous generations to keep."
)
@click.option(
    "--older-than",
    metavar="DAYS",
    type=click.IntRange(0, 36500),
    help="Keep what was active since. Default: 7 on a network file system, else 0.",
)
@hosts.change_flags
def clean(keep: int, older_than: int | None, **flags: Any) -> None:
    """Delete previous generations and their builds.

    Builds that a job or a venv uses stay, and so do files that cudaup did not put there.

    \b
    Examples:
      cudaup clean --prefix ~/gpu
      cudaup clean inventories/fleet.py --keep 1
    """
    hosts.change(Clean(keep, older_than), flags)
