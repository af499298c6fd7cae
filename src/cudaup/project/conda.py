"""An environment.yml's conda packages, as wheels where there are any, else from conda-forge.

Old environments name builds that have left their channels, or channels that need a licence. The
same releases are still on the package index, where a date can be applied to them.
"""

import re
from collections.abc import Container, Iterable
from dataclasses import replace
from functools import reduce
from operator import and_

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from cudaup.catalog.ecosystem import Ecosystem
from cudaup.catalog.index import PackageIndex
from cudaup.catalog.rows import CompiledArchs, FrameworkBuild, Span
from cudaup.errors import Conflict, Reason
from cudaup.model.machine import Machine
from cudaup.model.stack import TORCH_FAMILY
from cudaup.project import conda_forge
from cudaup.project.demands import LEAD_ORDER
from cudaup.project.files.project import CondaDependency, Dependency, Project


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
    is_python: dict[str, bool] = {}
    for record in conda_forge.records([line.name for line in lines], arch):
        is_python[record.name] = is_python.get(record.name) or record.needs_python
    dependencies, kept = [], []
    for line, name in wheels.items():
        # The index may have an unrelated package by the name of a program, as it has for ffmpeg.
        is_known = line.name in (*names.renames, *ecosystem.aliases, *LEAD_ORDER)
        same = is_known or is_python.get(line.name, True)
        if same and (index.matching(name, line.specifier) or name in ecosystem.aliases):
            # pip comes second, and replaces what does not meet its own lines.
            theirs = [each.specifier for each in project.lines_of(name)]
            if not theirs or index.matching(name, reduce(and_, theirs, line.specifier)):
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
    records = conda_forge.solve([f"python={python}", *specs], machine) if specs else []
    found = {record.name: record.version for record in records}
    return specs, {ours: found[theirs] for theirs, ours in names.items()}
