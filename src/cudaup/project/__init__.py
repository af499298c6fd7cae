"""From a project's requirements to a Stack: the resolver, with a package index and uv beside it.

Its modules are imported when they are needed, so that a request for frameworks starts no slower.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from cudaup import resolve as resolver
from cudaup.catalog import Catalog
from cudaup.errors import Conflict, Reason
from cudaup.model.machine import Machine
from cudaup.model.packages import PackageSet
from cudaup.model.request import Request
from cudaup.model.stack import Framework, Stack

__all__ = ["as_locked", "folder", "resolve", "resolve_as_before"]


def resolve(
    request: Request,
    machine: Machine,
    catalog: Catalog,
    previous: Iterable[tuple[tuple[Framework, ...], PackageSet]] = (),
) -> Stack:
    """Choose the stack and, if the request has any, all the packages that go with it.

    A `previous` answer to the same question stands, and needs no network. Nor does a request
    for frameworks alone. If only the requirements have changed, its versions are preferred.
    """
    if not request.has_packages:
        return resolver.resolve(request, machine, catalog)
    from cudaup.project.previous import Previous
    from cudaup.project.solve import one_at_a_time, solve

    with one_at_a_time:
        return solve(request, machine, catalog, tuple(Previous(*each) for each in previous))


def resolve_as_before(
    request: Request,
    machine: Machine,
    catalog: Catalog,
    frameworks: tuple[Framework, ...],
    packages: PackageSet,
) -> Stack:
    """Choose the stack for packages that were solved earlier, whatever their project says now."""
    from cudaup.project.previous import Previous

    resolver.check_machine(replace(request, source="auto"), machine, catalog)
    why = "The packages stay as they were solved."
    if folder(packages) and not request.lock:
        why += f" With cuda_env={request.env}, its project is read again."
    if stack := Previous(frameworks, packages).stack(request, machine, catalog, why):
        return stack
    raise Conflict(
        Reason(
            "packages-do-not-suit",
            "The packages of {project} were solved for {hardware}, and do not suit this machine "
            "with these settings. Name cuda_project or cuda_packages to solve them again.",
            project=packages.project or "this environment",
            hardware=packages.hardware,
        )
    )


def folder(packages: PackageSet) -> Path | None:
    """Find the folder of the project that they were solved for, if this machine has it."""
    setting = dict(packages.settings).get("cuda_project")
    paths = (setting, re.sub(r"\[[^/]*\]$", "", setting)) if setting else ()
    found = next((Path(each) for each in paths if os.path.exists(each)), None)
    return found.parent if found and found.is_file() else found


def as_locked(request: Request, packages: PackageSet) -> PackageSet:
    """Return a lock's packages, if the request's project is the one that was locked."""
    from cudaup.project.inputs import fingerprint, gather
    from cudaup.project.previous import relocated

    if not (request.project or request.packages):
        if packages.sources:
            raise Conflict(
                Reason(
                    "lock-needs-project",
                    "The lock file has local packages of {project}. Name cuda_project too.",
                    project=packages.project,
                )
            )
        return packages
    if request.packages is None:
        locked = dict(packages.settings).get("cuda_packages", "")
        request = replace(request, packages=tuple(locked.split()))
    project = gather(request)
    if fingerprint(project) != packages.inputs:
        raise Conflict(
            Reason(
                "lock-out-of-date",
                "The requirements have changed since they were locked. Run `cudaup lock` again.",
            )
        )
    return relocated(packages, project)
