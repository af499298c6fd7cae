"""`cudaup run`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from cudaup import catalog, facts, project, settings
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

    In a project's folder, --env defaults to that project's environment.
    With no environment installed, it gives the toolkit and its libraries to a Python of your own.

    \b
    Examples:
      cudaup run --prefix ~/gpu -- python train.py
      cudaup run --env model -- uv pip install timm
    """
    known = catalog.load()
    request = settings.parse(given(flags), known, strict=True)
    installed = facts.installed(known, request.prefix)
    environment = _environment(installed, request.env)
    try:
        os.execvpe(command[0], command, _variables(environment, installed))
    except OSError as error:
        click.echo(f"Error: Cannot run {command[0]}: {error.strerror}.", err=True)
        raise SystemExit(127 if isinstance(error, FileNotFoundError) else 126) from None


def _environment(installed: Installed, name: str | None) -> Environment | None:
    """Find the named environment, the only one, or that of the project that this folder is in.

    None where there is just a toolkit.
    """
    environments = installed.environments
    if not installed.parts:
        raise CudaupError("cudaup has installed nothing there. Check --prefix, or install first.")
    if found := named(environments, name):
        return found
    if not name and len(environments) < 2:
        return next(iter(environments), None)
    if not name and len(here := list(filter(_is_current_project, environments))) == 1:
        return here[0]
    problem = f"There is no environment {name}." if name else "Name an environment with --env."
    raise BadInput(f"{problem} Installed: {listed(each.name for each in environments)}.")


def _is_current_project(environment: Environment) -> bool:
    folder = environment.packages and project.folder(environment.packages)
    return bool(folder and Path.cwd().is_relative_to(folder.resolve()))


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
