"""`cudaup clean`."""

from functools import partial
from typing import Any

import click

from cudaup.cli import hosts
from cudaup.cli.options import setting_flags
from cudaup.model.task import Clean
from cudaup.report.table import size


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
    The prefix's cache loses what no build shares, and this machine's what was not used for 30
    days, or --older-than.

    \b
    Examples:
      cudaup clean --prefix ~/gpu
      cudaup clean inventories/fleet.py --keep 1
    """
    hosts.change(Clean(keep, older_than), flags, then=partial(_prune_own_cache, older_than))


def _prune_own_cache(days: int | None) -> list[str]:
    from cudaup.artifacts import cache

    freed = cache.prune(cache.UNUSED_DAYS if days is None else days)
    return [f"Freed {size(freed)} of this machine's cache, in {cache.home()}."] if freed else []
