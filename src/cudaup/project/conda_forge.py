"""Asking conda-forge, with rattler.

rattler runs in a process of its own, because its threads can crash a Python that is exiting.
"""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from cudaup.catalog.remote import conda_forge
from cudaup.errors import Conflict, CudaupError, Reason
from cudaup.model.machine import Machine

SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
_NO_SOLUTION = "SolverError"
_CUDA = ("cuda-version ", "cudatoolkit ")


@dataclass(frozen=True)
class Record:
    name: str
    version: str
    build: str
    digest: str
    entry: str
    """For a package of a solution, its entry in the channel's index with its URL, as JSON."""
    needs_python: bool
    cuda: str = ""
    """The releases of CUDA that it depends on, in conda's notation."""


def solve(specs: Sequence[str], machine: Machine) -> list[Record]:
    """The packages that meet these specs on a host, or a Conflict."""
    return _run_rattler(tuple(specs), machine.arch, str(machine.glibc))


def records(names: Sequence[str], arch: str) -> list[Record]:
    """Every build of these packages."""
    return _run_rattler(tuple(names), arch, "") if names else []


@cache
def _run_rattler(specs: tuple[str, ...], arch: str, glibc: str) -> list[Record]:
    command = [sys.executable, "-m", __name__, arch, glibc, *specs]
    run = subprocess.run(command, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if not run.returncode:
        return [Record(*row) for row in json.loads(run.stdout)]
    if run.stdout == _NO_SOLUTION:
        reason = Reason(
            "conda-conflict", "conda-forge has nothing that meets {specs}.", specs=specs
        )
        raise Conflict(reason)
    raise CudaupError(f"Could not read conda-forge ({run.stdout or run.returncode}).")


async def _query(arch: str, glibc: str, *texts: str) -> list[Any]:
    """Solve for a host with this glibc. With none, list the packages' builds."""
    import rattler

    channels, specs = [conda_forge()], [rattler.MatchSpec(text) for text in texts]
    platforms = [rattler.Subdir(SUBDIRS[arch]), rattler.Subdir("noarch")]
    if glibc:
        has = {"__glibc": glibc, "__linux": "3.10", "__unix": "0"}
        virtual = [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in has.items()
        ]
        found = await rattler.solve(channels, specs, platforms=platforms, virtual_packages=virtual)
    else:
        groups = await rattler.Gateway().query(channels, platforms, specs, recursive=False)
        found = [record for group in groups for record in group]
    return [
        [
            each.name.normalized,
            str(each.version),
            str(each.build),
            (each.sha256 or each.md5 or b"").hex(),
            each.to_json() if glibc else "",
            any(line.split()[0] == "python" for line in each.depends),
            next((line.split()[1] for line in each.depends if line.startswith(_CUDA)), ""),
        ]
        for each in found
    ]


if __name__ == "__main__":
    try:
        text, status = json.dumps(asyncio.run(_query(*sys.argv[1:]))), 0
    except Exception as error:  # rattler's errors share no base class, and may quote a password.
        text, status = type(error).__name__, 1
    print(text, end="", flush=True)
    os._exit(status)
