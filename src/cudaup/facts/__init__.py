"""One read-only look at a host."""

import shlex
import subprocess
from pathlib import Path

from cudaup.catalog import Catalog
from cudaup.errors import CudaupError
from cudaup.facts import state
from cudaup.facts.health import Fault, faults, kernels_without_module
from cudaup.facts.parse import parse
from cudaup.facts.updates import advisories, end_of_life
from cudaup.model.host import Host
from cudaup.model.installed import Installed
from cudaup.model.layout import SYSTEM_PREFIX
from cudaup.remote import source

__all__ = [
    "Fault",
    "advisories",
    "end_of_life",
    "faults",
    "installed",
    "kernels_without_module",
    "local",
    "parse",
    "script",
]


def script(
    prefix: str | None = None,
    *,
    deleting: bool = False,
    updates: bool = False,
    contents: bool = True,
) -> str:
    """The text to feed to the host's `sh`; `parse` reads what it prints.

    With `deleting` it also looks for the jobs and venvs that use each build, which takes longer.
    With `updates` it also asks the host's own package source for a newer driver.
    Without `contents` it does not look into the builds, which is most of its work.
    """
    path = prefix or SYSTEM_PREFIX
    word = '"${HOME%/}"' + shlex.quote(path[1:]) if path.startswith("~") else shlex.quote(path)
    variables = f"prefix={word} deleting={'yes' if deleting else ''}"
    variables += f" updates={'yes' if updates else ''}"
    store_py = f"store_py={shlex.quote(source('py/store.py') if contents else '')}"
    parts = ("programs", "cache", "relay", "driver_parts", "driver_facts", "facts")
    return "\n".join([variables, store_py, *(source(f"sh/{part}.sh") for part in parts)])


def local(catalog: Catalog, prefix: str | None = None) -> Host:
    """Gather the facts of this machine."""
    run = subprocess.run(["sh"], input=script(prefix), capture_output=True, encoding="utf-8")
    return parse(run.stdout, catalog, prefix_given=bool(prefix))


def installed(catalog: Catalog, prefix: str | None = None) -> Installed:
    """What cudaup has installed on this machine. It reads one file, and checks nothing."""
    folder = Path(prefix or SYSTEM_PREFIX, ".cudaup/generations").expanduser()
    files = [each for each in folder.glob("*.json") if each.stem.isdigit()]
    if not files:  # Release 0.1 kept no history.
        return local(catalog, prefix).installed
    latest = max(files, key=lambda file: int(file.stem))
    try:
        return state.read_generation(latest.read_text("utf-8", "replace"), str(latest)).after
    except OSError as error:
        raise CudaupError(f"Cannot read {latest}: {error.strerror}.") from None
