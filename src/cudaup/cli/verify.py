"""`cudaup verify`."""

from typing import Any, TextIO

import click

from cudaup.cli import hosts
from cudaup.cli.options import json_flag, on_this_machine, python_flag, setting_flags
from cudaup.model.task import Verify
from cudaup.verification import Check, Report


@click.command()
@setting_flags(["cuda_prefix", "cuda_gpu", "cuda_components", "cuda_container_image", "cuda_lock"])
@python_flag
@click.option(
    "--timeout", metavar="SECONDS", type=click.FloatRange(0.1, 86400), help="For each check."
)
@click.option("--deep", is_flag=True, help="Also measure each idle GPU's memory and speed.")
@click.option("--junit", metavar="FILE", type=click.File("w", "utf-8"), help="Write JUnit XML.")
@hosts.inventory_flags
@json_flag
def verify(
    pythons: tuple[str, ...],
    timeout: float | None,
    deep: bool,
    junit: TextIO | None,
    **flags: Any,
) -> None:
    """Prove that the stack computes, from the PCI bus up.

    It changes nothing, needs no root, and works on machines that cudaup did not set up.

    \b
    Examples:
      cudaup verify
      cudaup verify --python ~/project/.venv/bin/python
      cudaup verify inventories/fleet.py --deep --junit gpus.xml
    """
    pythons = on_this_machine(pythons) if flags["inventory"] == hosts.HERE else pythons
    fleet = hosts.Fleet(Verify(pythons, timeout, deep), flags)
    from cudaup.report import result
    from cudaup.report.junit import junit as junit_xml

    fleet.converge()
    if junit:
        reports = {
            job.name: job.report or Report((Check("facts", "failed", str(job.error)),))
            for job in fleet.jobs
        }
        junit.write(junit_xml(reports))
    fleet.finish(result.summary(fleet.jobs), result.as_json(fleet.jobs))
