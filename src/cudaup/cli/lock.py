"""`cudaup lock`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cudaup import catalog, lockfile, settings
from cudaup.cli import hosts
from cudaup.cli.options import described, given, machine_flags, setting_flags
from cudaup.errors import BadInput, CudaupError
from cudaup.facts.bare import bare_host
from cudaup.model.host import Host
from cudaup.model.lock import Lock
from cudaup.model.request import Request
from cudaup.plan.locked import kind_of
from cudaup.report import plan as text

if TYPE_CHECKING:
    from cudaup.runner import Session


@click.command()
@setting_flags(settings.keys_for("lock"))
@machine_flags
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="cudaup.lock",
    help="Default: cudaup.lock.",
)
@hosts.inventory_flags
def lock(output: str, **flags: Any) -> None:
    """Pin every package, archive and wheel, with its hash.

    It has an entry for each kind of host in INVENTORY, or for the machine that --os describes.
    Hosts only give their facts; this machine asks the sources.

    \b
    Examples:
      cudaup lock inventories/fleet.py
      cudaup lock --tensorflow 2.15 --instance aws:g5.xlarge --os ubuntu-24.04
      cudaup apply inventories/fleet.py --lock cudaup.lock
    """
    if not Path(output).parent.is_dir():
        raise BadInput(f"There is no folder {Path(output).parent} to write to.")
    if output != "-":
        lockfile.check_replaceable(output)
    known, found = catalog.load(), targets(flags | {"cuda_lock": ""}, "lock file")
    from cudaup import locking  # Only now: reaching hosts has to come before importing ssl.

    entries = {}
    for name, (request, host, _) in found.items():
        key = (kind_of(request, host, known), request)
        if key not in entries:
            click.echo(f"Locking {key[0]}, as on {name}", err=True)
            try:
                entries[key] = locking.entry(request, host, known)
            except CudaupError as error:
                click.echo("\n".join(text.refusal(error)), err=True)
                raise CudaupError("No lock file was written.") from None
    distinct = {repr(entry): entry for entry in entries.values()}
    with click.open_file(output, "w", encoding="utf-8", atomic=True) as file:
        file.write(lockfile.text(Lock(tuple(entry for _, entry in sorted(distinct.items())))))
    count = sum(len(pins) for entry in distinct.values() for pins in entry.pins.values())
    click.echo(f"Wrote {output}, with {count} files pinned.", err=True)


def targets(
    flags: dict[str, Any], product: str
) -> dict[str, tuple[Request, Host, "Session | None"]]:
    """The described machine, or else each host with its session."""
    known = catalog.load()
    # The inventory may already name what this is about to write.
    flags = flags | {"cuda_bundle": ""}
    if machine := described(flags, known):
        if flags["inventory"] != hosts.HERE:
            raise BadInput("Give an inventory or --os, not both.")
        request = settings.parse(given(flags, local=False), known, strict=True)
        return {str(machine.os): (request, bare_host(machine, request.prefix, known), None)}
    jobs = hosts.Fleet(None, flags).jobs
    for job in jobs:
        if job.error:
            raise CudaupError(f"{job.name}: {job.error} No {product} was written.")
    return {job.name: (job.session.request, job.session.host, job.session) for job in jobs}
