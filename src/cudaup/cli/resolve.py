"""`cudaup resolve`"""

import json
from typing import Any

import click

from cudaup import catalog, project, settings
from cudaup.cli import options
from cudaup.errors import Conflict
from cudaup.report import stack as text


@click.command()
@options.setting_flags(settings.keys_for("resolve"))
@options.machine_flags
@options.json_flag
def resolve(as_json: bool, **flags: Any) -> None:
    """Print the versions that match, or the conflict.

    It gives reasons and suggestions, and changes nothing. Only packages need the network.
    With --os it answers for the machine that the flags describe; without, for this one.

    \b
    Examples:
      cudaup resolve --tensorflow 2.15 --gpu "RTX 3090" --os ubuntu-22.04
      cudaup resolve --torch latest --gpu V100 --os rocky-9 --json
      cudaup resolve --jax latest --gpu T4 --os debian-12 --installed-driver 535
      cudaup resolve --jax latest --instance aws:p4d.24xlarge --os amzn-2023
      cudaup resolve --torch latest
    """
    known = catalog.load()
    machine = options.described(flags, known)
    request = settings.parse(options.given(flags, local=machine is None), known, strict=True)
    if machine is None:
        from cudaup import facts

        machine = facts.local(known).machine
    try:
        stack = project.resolve(request, machine, known)
    except Conflict as conflict:
        _show(conflict.as_json(), text.conflict_lines(conflict), as_json)
        raise SystemExit(conflict.exit_status) from None
    _show(stack.as_json(), text.stack_lines(stack), as_json)


def _show(document: object, lines: list[str], as_json: bool) -> None:
    click.echo(json.dumps(document, indent=2) if as_json else "\n".join(lines))
