"""`cudaup export`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from cudaup import catalog, facts, settings
from cudaup.cli import options
from cudaup.errors import BadInput
from cudaup.lines import wrap

_SETTINGS = (
    *("tensorflow", "torch", "jax", "cuda", "cudnn", "cuda_python"),
    *("cuda_project", "cuda_packages", "cuda_as_of", "cuda_gpu"),
)


@click.command()
@options.setting_flags(_SETTINGS)
@options.machine_flags
@click.option(
    "--format",
    "kind",
    type=click.Choice(["requirements", "pylock", "dockerfile"], case_sensitive=False),
    metavar="KIND",
    default="requirements",
    help="requirements, pylock or dockerfile.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="-",
    help="A new file. Default: standard output.",
)
def export(kind: str, output: str, **flags: Any) -> None:
    """Print the solved packages, for a venv or image of your own.

    It answers for this machine, or for the one that --os describes, and installs nothing.

    \b
    Examples:
      cudaup export --torch 2.7 --gpu A100 | uv pip install --no-deps -r -
      cudaup export --project . --gpu L4 --os debian-12 --format dockerfile
    """
    from cudaup.project import formats
    from cudaup.project.solve import solve

    if output != "-" and Path(output).exists():
        raise BadInput(f"{output} exists already. Name a new file.")
    if not Path(output).parent.is_dir():
        raise BadInput(f"There is no folder {Path(output).parent} to write to.")
    known = catalog.load()
    request = settings.parse(options.given(flags), known, strict=True)
    if not (request.frameworks or request.has_packages):
        raise BadInput("Name what to export: --project, --packages or a framework.")
    machine = options.described(flags, known) or facts.local(known).machine
    # As in a prefix, so that CUDA comes as wheels wherever it can.
    stack = solve(replace(request, prefix="~"), machine, known, ())
    text = formats.WRITERS[kind](stack, machine)
    with click.open_file(output, "w", encoding="utf-8", atomic=True) as file:
        file.write(text)
    for step in formats.remaining_steps(stack) if kind != "dockerfile" else ():
        click.echo("\n".join(wrap("Note: ", step)), err=True)
