"""`cudaup run`."""

import os
from collections.abc import Iterable
from typing import Any

import click

from cudaup import catalog, facts, settings
from cudaup.cli.options import given, setting_flags
from cudaup.errors import BadInput, CudaupError
from cudaup.lines import listed
from cudaup.model.installed import Environment, Installed, named
from cudaup.plan import usage


@click.command(context_settings={"allow_interspersed_args": False})
@setting_flags(["cuda_prefix", "cuda_env"])
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(command: tuple[str, ...], **flags: Any) -> None:
    """Run a command in an environment, with its toolkit.

    With no environment installed, it gives the toolkit and its libraries to a Python of your own.

    \b
    Examples:
      cudaup run --prefix ~/gpu -- python train.py
      cudaup run --env model -- uv pip install timm
    """
    known = catalog.load()
    request = settings.parse(given(flags), known, strict=True)
    installed = facts.installed(known, request.prefix)
    environment = chosen(installed, request.env)
    try:
        os.execvpe(command[0], command, _variables(environment, installed))
    except OSError as error:
        click.echo(f"Error: Cannot run {command[0]}: {error.strerror}.", err=True)
        raise SystemExit(127 if isinstance(error, FileNotFoundError) else 126) from None


def chosen(installed: Installed, name: str | None) -> Environment | None:
    """The environment of that name, or the only one. None where there is just a toolkit."""
    environments = installed.environments
    if not installed.parts:
        raise CudaupError("cudaup has installed nothing there. Check --prefix, or install first.")
    if found := named(environments, name):
        return found
    if not name and len(environments) < 2:
        return next(iter(environments), None)
    names = listed([each.name for each in environments]) if environments else "none"
    raise BadInput(
        f"There is no environment {name}. There are {names}."
        if name
        else f"There are the environments {names}. Name one with --env."
    )


def _variables(environment: Environment | None, installed: Installed) -> dict[str, str]:
    variables = dict(os.environ)

    def prepend(name: str, folders: Iterable[str]) -> None:
        if path := os.pathsep.join(filter(None, [*folders, variables.get(name)])):
            variables[name] = path

    toolkit = environment.loaded_toolkit if environment else installed.default
    if environment:
        if not os.path.exists(f"{environment.folder}/{environment.program}"):
            raise CudaupError(f"The environment {environment.name} is damaged. Run `cudaup apply`.")
        variables.pop("PYTHONHOME", None)
        variables |= usage.variables(environment) | {"VIRTUAL_ENV": environment.folder}
        if not os.path.exists(usage.constraints_path(environment)):
            del variables["UV_CONSTRAINT"]  # Release 0.1 wrote none, and Julia has none.
        prepend("PATH", usage.program_folders(environment))
    elif toolkit:
        variables["CUDA_HOME"] = toolkit.home
        prepend("PATH", [f"{toolkit.home}/bin"])
    # Not for an environment that has NVIDIA's wheels, which a toolkit's libraries would shadow.
    prepend("LD_LIBRARY_PATH", toolkit.libraries if toolkit else ())
    return variables
