"""One read-only look at a host."""

import shlex
import subprocess

from cudaup.catalog import Catalog
from cudaup.facts.parse import parse
from cudaup.model.host import Host
from cudaup.model.layout import SYSTEM_PREFIX
from cudaup.remote import source

__all__ = ["local", "parse", "script"]


def script(prefix: str | None = None, *, deleting: bool = False) -> str:
    """The text to feed to the host's `sh`; `parse` reads what it prints.

    With `deleting` it also looks for the jobs and venvs that use each build, which takes longer.
    """
    path = prefix or SYSTEM_PREFIX
    word = '"${HOME%/}"' + shlex.quote(path[1:]) if path.startswith("~") else shlex.quote(path)
    variables = f"prefix={word} deleting={'yes' if deleting else ''}"
    store_py = f"store_py={shlex.quote(source('py/store.py'))}"
    return "\n".join([variables, store_py, source("sh/python.sh"), source("sh/facts.sh")])


def local(catalog: Catalog, prefix: str | None = None) -> Host:
    """Gather the facts of this machine."""
    run = subprocess.run(["sh"], input=script(prefix), capture_output=True, encoding="utf-8")
    return parse(run.stdout, catalog, prefix_given=bool(prefix))
