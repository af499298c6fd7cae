"""`cudaup diagnose`."""

import json
import os
import re
from dataclasses import replace
from typing import Any, NoReturn

import click

from cudaup import catalog, settings
from cudaup.cli import hosts, options
from cudaup.diagnose import Clues, Diagnosis, examine
from cudaup.errors import BadInput, CudaupError
from cudaup.report import diagnosis as report

# What is meant as a log, even if there is no such file.
_LOG = re.compile(r"-|[^@]*/.*|.*\.(log|txt|out|err|json|gz|xz|zst)(\.\d+)?")


@click.command()
@click.argument("source", metavar="[FILE, - or INVENTORY]", default=hosts.HERE)
@options.setting_flags(["cuda_prefix", "cuda_gpu"])
@options.python_flag
@hosts.fleet_flags
@options.json_flag
def diagnose(source: str, pythons: tuple[str, ...], **flags: Any) -> None:
    """Name the cause of a failure, and its fix.

    Reads a log from FILE, or from standard input for "-". Without one it checks this machine, or
    the hosts of an inventory. With --gpu it only reads the environments, for that card. The exit
    status is 1 if the installation or the hardware is at fault.

    \b
    Examples:
      cudaup diagnose
      cudaup diagnose --python .venv/bin/python --gpu "RTX 5090"
      cudaup diagnose train.log --python .venv/bin/python
      python train.py 2>&1 | cudaup diagnose -
      cudaup diagnose inventories/fleet.py --json
    """
    is_log = not source.endswith(".py") and (os.path.exists(source) or _LOG.fullmatch(source))
    if not is_log and source != hosts.HERE:
        _fleet(pythons, {**flags, "inventory": source})
    data, log = options.given(flags), _read(source) if is_log else None
    if log and not (data or pythons):
        diagnosis = log.diagnosis()
    else:
        from cudaup.cli import here  # Reading a log needs none of this.

        click.echo("Checking this machine", err=True)
        request = settings.parse(data, catalog.load())
        diagnosis = here.diagnosis(request, options.on_this_machine(pythons), log)
    lines = report.diagnosis_lines(diagnosis, packages=bool(pythons or flags["cuda_gpu"]))
    click.echo(json.dumps(diagnosis.as_json(), indent=2) if flags["as_json"] else "\n".join(lines))
    # On a host every problem comes from a failed check, whether or not its cause is known.
    failed = diagnosis.verdict == "fault" if log else diagnosis.has_problems
    click.get_current_context().exit(int(failed))


def _read(path: str) -> Clues:
    try:
        with click.open_file(path, "rb") as file:
            return Clues.of_file(file, catalog.load())  # type: ignore[arg-type]
    except OSError as error:
        raise BadInput(f"The log {path} cannot be read: {error.strerror}.") from None


def _fleet(pythons: tuple[str, ...], flags: dict[str, Any]) -> NoReturn:
    fleet = hosts.Fleet(None, flags)
    from cudaup.deploy import direct
    from cudaup.runner import Job

    found: dict[str, Diagnosis] = {}

    def one(job: Job) -> None:
        session = job.session
        try:
            # An inventory's cuda_gpu is for hosts that have none. It asks nothing of those that do.
            asked = flags["cuda_gpu"] or not session.host.machine.gpus
            request = session.request if asked else replace(session.request, gpu=None)
            found[job.name] = examine(
                session.host, request, pythons, None, session.verify, session.catalog
            )
        except CudaupError as error:
            job.error = error
        session.transport.close()

    direct.each(one, [job for job in fleet.jobs if not job.error])
    answers = {job.name: found.get(job.name) or str(job.error) for job in fleet.jobs}
    failed = any(each.has_problems for each in found.values())
    document = {"ok": not failed and len(found) == len(answers), "hosts": report.as_json(answers)}
    fleet.finish(report.fleet(answers), document, at_least=int(failed))
