"""One read-only look at a host."""

import shlex
import subprocess
from importlib.resources import files

from cudaup.catalog import Catalog
from cudaup.facts.parse import parse
from cudaup.model.host import SYSTEM_PREFIX, Host, Kernel, Package

__all__ = ["SYSTEM_PREFIX", "Kernel", "Package", "Survey", "local", "parse", "script"]


def script(prefix: str | None = None) -> str:
    """The text to feed to the host's `sh`; `parse` reads what it prints."""
    path = prefix or SYSTEM_PREFIX
    word = '"${HOME%/}"' + shlex.quote(path[1:]) if path.startswith("~") else shlex.quote(path)
    return f"prefix={word}\n" + files("cudaup.remote").joinpath("sh/facts.sh").read_text()


def local(catalog: Catalog, prefix: str | None = None) -> Host:
    """Survey this machine."""
    run = subprocess.run(["sh"], input=script(prefix), capture_output=True, encoding="utf-8")
    return parse(run.stdout, catalog)
