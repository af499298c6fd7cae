"""`cudaup remove`."""

from typing import Any

import click

from cudaup import catalog, settings
from cudaup.cli import hosts
from cudaup.cli.options import setting_flags
from cudaup.model.task import Remove


@click.command()
@setting_flags(["cuda_prefix"])
@click.option("--env", "cuda_env", metavar="NAME", help="Only this environment.")
@click.option("--toolkits", "cuda_toolkits", metavar="LIST", help="Only these CUDA releases.")
@click.option("--components", "cuda_components", metavar="LIST", help="Only these components.")
@hosts.change_flags
def remove(**flags: Any) -> None:
    """Take away what cudaup added, or one part of it.

    \b
    Examples:
      cudaup remove --prefix ~/gpu
      cudaup remove --env torch
      cudaup remove inventories/fleet.py --toolkits 11.8 --components nccl
    """
    parts = {key: value for key in Remove.SETTINGS if (value := flags.pop(key)) is not None}
    hosts.change(Remove.of(settings.parse(parts, catalog.load()), parts), flags)
