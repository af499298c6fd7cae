"""An environment.yml's conda packages, as wheels where there are any, else from conda-forge.

Old environments name builds that have left their channels, or channels that need a licence. The
same releases are still on the package index, where a date can be applied to them.
"""

import asyncio
import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from cudaup.catalog.ecosystem import Ecosystem
from cudaup.catalog.remote import conda_forge
from cudaup.catalog.rows import CompiledArchs, FrameworkBuild, Span
from cudaup.errors import Conflict, CudaupError, Reason
from cudaup.model.machine import Machine
from cudaup.model.stack import TORCH_FAMILY
from cudaup.project.files.project import CondaDependency, Dependency, Project
from cudaup.project.index import PackageIndex

if TYPE_CHECKING:
    from rattler import RepoDataRecord

SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}


def translate(project: Project, index: PackageIndex, ecosystem: Ecosystem, arch: str) -> Project:
    """Make a dependency of each Python package. What stays in `conda` comes from conda-forge."""
    names = ecosystem.conda
    lines = [
        line
        for line in project.conda
        if not any(
            re.fullmatch(each, line.name) for each in (names.cuda, names.nvcc, names.runtime)
        )
    ]
    wheels = {line: canonicalize_name(names.renames.get(line.name, line.name)) for line in lines}
    index.prefetch(wheels.values())
    is_python = _python_packages(tuple(line.name for line in lines), arch) if lines else {}
    named_for_pip = {each.name for each in project.dependencies}
    dependencies, kept = [], []
    for line, name in wheels.items():
        # The index may have an unrelated package by the name of a program, as it has for ffmpeg.
        same = line.name in names.renames or is_python.get(line.name, True)
        if same and (index.matching(name, line.specifier) or name in ecosystem.aliases):
            if name not in named_for_pip:  # pip comes second, and has the last word.
                dependencies.append(Dependency(Requirement(f"{name}{line.specifier}"), line.origin))
        elif line.name in is_python:
            # An export's exact builds of other channels would not fit together here.
            kept.append(replace(line, specifier=SpecifierSet()) if line.exported else line)
        elif not line.exported:
            raise Conflict(
                Reason(
                    "unknown-conda-package",
                    "Neither conda-forge nor the package index has {line}, "
                    "and cudaup uses no other channel.",
                    line=line.origin,
                )
            )
    return replace(project, conda=tuple(kept)) + Project(dependencies=tuple(dependencies))


def spec(line: CondaDependency) -> str:
    return f"{line.name}{line.specifier}".replace("==", "=")


def with_torch_builds(
    builds: Iterable[FrameworkBuild], ecosystem: Ecosystem
) -> list[FrameworkBuild]:
    """Add conda-forge's builds of the releases whose default wheel predates Ampere."""
    builds = list(builds)
    return builds + [
        replace(
            build,
            variant=row.build,
            archs=CompiledArchs.parse(row.code),
            cuda=Span.parse(row.cuda),
            cudnn=Span.parse(row.cudnn),
        )
        for row in ecosystem.conda.torch
        for build in builds
        if build.framework == "torch" and not build.index and str(build.version) in row.versions
    ]


def supplies(build: FrameworkBuild) -> bool:
    """Whether a build is conda-forge's, which has cuda112 where PyTorch has cu112."""
    return build.framework == "torch" and str(build.variant).startswith("cuda")


def packages(
    project: Project,
    lead: FrameworkBuild | None,
    needed: Container[str],
    python: str,
    machine: Machine,
) -> tuple[list[str], dict[str, str]]:
    """The specs for conda-forge, and the versions of the torch family if it supplies that."""
    specs = [spec(line) for line in project.conda]
    names = {}
    if lead and supplies(lead):
        names = {"pytorch": "torch"}
        specs.append(f"pytorch {lead.version} {lead.variant}*")
        for name in (name for name in TORCH_FAMILY[1:] if name in needed):
            limits = ",".join(
                str(line.specifier) for line in project.lines_of(name) if line.specifier
            )
            specs.append(f"{name} {limits.replace('==', '') or '*'} *cuda*")
            names[name] = name
    records = solve([f"python={python}", *specs], machine) if specs else []
    found = {record.name.normalized: str(record.version) for record in records}
    return specs, {ours: found[theirs] for theirs, ours in names.items()}


def solve(specs: Sequence[str], machine: Machine) -> "list[RepoDataRecord]":
    """conda-forge's packages for a host, or a Conflict."""
    import rattler
    from rattler.exceptions import SolverError

    has = {"__glibc": str(machine.glibc), "__linux": "3.10", "__unix": "0"}
    virtual = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in has.items()
    ]
    platforms = [rattler.Subdir(SUBDIRS[machine.arch]), rattler.Subdir("noarch")]
    try:
        parsed = [rattler.MatchSpec(each) for each in specs]
        return asyncio.run(
            rattler.solve([conda_forge()], parsed, platforms=platforms, virtual_packages=virtual)
        )
    except SolverError:
        raise Conflict(
            Reason(
                "conda-conflict", "conda-forge has nothing that meets {specs}.", specs=list(specs)
            )
        ) from None
    except Exception as error:
        raise _unreachable(error) from None


@cache
def _python_packages(names: Iterable[str], arch: str) -> dict[str, bool]:
    """For each name that conda-forge has, whether it is a Python package."""
    import rattler

    platforms = [rattler.Subdir(SUBDIRS[arch]), rattler.Subdir("noarch")]
    specs = [rattler.MatchSpec(name) for name in names]
    try:
        found = asyncio.run(rattler.Gateway().query([conda_forge()], platforms, specs, False))
    except Exception as error:
        raise _unreachable(error) from None
    is_python: dict[str, bool] = {}
    for record in (record for records in found for record in records):
        needs_python = any(each.split()[0] == "python" for each in record.depends)
        is_python[record.name.normalized] = is_python.get(record.name.normalized) or needs_python
    return is_python


def _unreachable(error: Exception) -> CudaupError:
    # rattler's errors share no base class, and may quote a password.
    return CudaupError(f"Could not read conda-forge ({type(error).__name__}).")
