"""`cudaup apply`."""

from typing import Any

import click

from cudaup.cli import hosts
from cudaup.cli.options import setting_flags
from cudaup.model.task import Apply


@click.command()
@setting_flags()
@hosts.change_flags
def apply(**flags: Any) -> None:
    """Install the stack, then verify it.

    INVENTORY is a pyinfra inventory; the default is this machine. The exit status is 3 if a reboot
    is needed. After a reboot or an interruption, the same command resumes.

    \b
    Examples:
      cudaup apply --tensorflow 2.15
      cudaup apply --torch latest --prefix ~/gpu
      cudaup apply inventories/fleet.py --jax latest --reboot -y
      cudaup apply inventories/fleet.py --driver 580 --drain slurm --wave 10%
    """
    hosts.change(Apply(), flags)
