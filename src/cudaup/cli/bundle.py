"""`cudaup bundle`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from cudaup import catalog, settings
from cudaup.cli import hosts
from cudaup.cli.lock import targets
from cudaup.cli.options import machine_flags, setting_flags
from cudaup.errors import CudaupError
from cudaup.report import plan as text
from cudaup.report.table import size


@click.command()
@setting_flags([*settings.keys_for("lock"), "cuda_lock"])
@machine_flags
@click.option("-o", "--output", metavar="DIR", required=True, help="The folder to write or add to.")
@hosts.inventory_flags
def bundle(output: str, **flags: Any) -> None:
    """Download all that an install needs, for a site with no internet.

    It is for hosts like those in INVENTORY, or the machine that --os describes. They are left
    as they were, and need no internet themselves.

    \b
    Examples:
      cudaup bundle inventories/fleet.py -o gpu-bundle
      cudaup bundle --torch 2.7 --gpu H100 --os rocky-9 --prefix /sw/gpu -o torch
      cudaup apply inventories/fleet.py --bundle gpu-bundle
    """
    found = targets(flags, "bundle")
    from cudaup.locking.bundle import Bundler, require_usable  # After reaching hosts, as in `lock`.

    require_usable(folder := Path(output).expanduser())
    bundler = Bundler(folder, catalog.load(), partial(click.echo, err=True))
    for name, (request, host, session) in found.items():
        try:
            bundler.add(request, host, session)
        except CudaupError as error:
            click.echo("\n".join([f"== {name}", *text.refusal(error)]), err=True)
            raise CudaupError("The bundle is not finished. What it has fetched stays.") from None
    made = bundler.write()
    sizes = {each.sha256: each.size for each in (*made.files, *made.cudaup)}
    click.echo(f"Wrote {output}: {len(sizes)} files, {size(sum(sizes.values()))}.", err=True)
    click.echo(f"To use it: python3 {output}/cudaup apply INVENTORY --bundle {output}", err=True)
