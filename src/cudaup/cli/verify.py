"""`cudaup verify`."""

from typing import Any, TextIO

import click

from cudaup.cli import hosts
from cudaup.cli.options import json_flag, on_this_machine, python_flag, setting_flags
from cudaup.report.junit import junit as junit_xml
from cudaup.verification import Check, Report, Target


@click.command()
@hosts.inventory_argument
@setting_flags(["cuda_prefix", "cuda_gpu", "cuda_components", "cuda_container_image", "cuda_lock"])
@python_flag
@click.option(
    "--timeout", metavar="SECONDS", type=click.FloatRange(0.1, 86400), help="For each check."
)
@click.option("--junit", metavar="FILE", type=click.File("w", "utf-8"), help="Write JUnit XML.")
@json_flag
def verify(
    inventory: str,
    pythons: tuple[str, ...],
    timeout: float | None,
    junit: TextIO | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Prove that the stack computes, from the PCI bus up.

    It changes nothing, needs no root, and works on machines that cudaup did not set up.

    \b
    Examples:
      cudaup verify
      cudaup verify --python ~/project/.venv/bin/python
      cudaup verify inventories/fleet.py --junit gpus.xml
    """
    pythons = on_this_machine(pythons) if inventory == hosts.HERE else pythons
    fleet = hosts.prepare("verify", inventory, flags, Target(pythons=pythons, deadline=timeout))
    from cudaup.deploy import direct

    direct.run(fleet)
    if junit:
        reports = {
            job.connection.name: job.report or Report((Check("survey", "failed", str(job.error)),))
            for job in fleet.jobs
        }
        junit.write(junit_xml(reports))
    hosts.finish(fleet, fleet.summary(), as_json)
