"""`cudaup diagnose`."""

import json
from typing import Any, BinaryIO

import click

from cudaup import catalog, settings
from cudaup.cli import options
from cudaup.diagnose import from_report, from_stream
from cudaup.errors import BadInput
from cudaup.report.diagnosis import diagnosis_lines


@click.command()
@click.argument("log", metavar="[FILE or -]", type=click.File("rb"), required=False)
@options.setting_flags(["cuda_prefix"])
@options.python_flag
@options.json_flag
def diagnose(log: BinaryIO | None, pythons: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Name the cause of a failure, and its fix.

    Reads a log from FILE, or from standard input for "-". With neither, it checks this machine.
    The exit status is 1 if the installation or the hardware is at fault.

    \b
    Examples:
      cudaup diagnose
      cudaup diagnose --python ~/project/.venv/bin/python
      cudaup diagnose train.log
      python train.py 2>&1 | cudaup diagnose -
      sudo dmesg | cudaup diagnose - --json
    """
    data = options.given(flags)
    if log and (data or pythons):
        raise BadInput("--prefix and --python are for checking this machine. Give those or a log.")
    if log:
        diagnosis = from_stream(log, catalog.load())
        failed = diagnosis.verdict == "fault"
    else:
        from cudaup.cli import here  # Reading a log needs none of this.

        click.echo("Checking this machine", err=True)
        report = here.report(settings.parse(data, catalog.load()), options.on_this_machine(pythons))
        diagnosis, failed = from_report(report, catalog.load()), not report.ok
    lines = diagnosis_lines(diagnosis)
    click.echo(json.dumps(diagnosis.as_json(), indent=2) if as_json else "\n".join(lines))
    click.get_current_context().exit(int(failed))
