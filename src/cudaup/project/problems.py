"""A project and a stack, written as the problem that uv is to solve."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from packaging.requirements import Requirement

from cudaup.catalog.ecosystem import Ecosystem
from cudaup.catalog.index import PackageIndex
from cudaup.model.machine import Machine
from cudaup.model.stack import TORCH_FAMILY, Stack
from cudaup.project import uv
from cudaup.project.candidates import Candidate
from cudaup.project.files.project import Project


def for_project(
    project: Project, python: str, machine: Machine, excluded: Sequence[str], known: Ecosystem
) -> uv.Problem:
    # An index may have a stranger's package by the name of one of the project's own.
    own = [each.name for each in project.sources if each.name and each.is_listed]
    return uv.Problem(
        python,
        machine,
        [*map(str, project.indexes), *(str(each.requirement) for each in project.dependencies)],
        [f"{each.name}{each.specifier}" for each in project.limits],
        [str(each.requirement) for each in project.overrides],
        [*excluded, *own],
        prereleases=project.prereleases,
        build_constraints=known.build_constraints,
    )


def with_date(
    problem: uv.Problem, project: Project, day: date, index: PackageIndex, known: Ecosystem
) -> uv.Problem:
    """Hold to a date all but pins, build tools and NVIDIA's wheels, which follow the GPU."""
    lines = project.dependencies + project.limits + project.overrides
    pinned = [line.name for line in lines if line.is_exact]
    # An index that gives no dates would seem to have nothing.
    undated = [line.name for line in project.dependencies if not index.is_dated(line.name)]
    tools = dict.fromkeys(known.tools, max(day, known.tools_as_of))
    exempt = {**tools, **dict.fromkeys([*known.wheels.all, *undated, *pinned])}
    return replace(problem, as_of=day, exempt=exempt)


def without_overridden(stack: Stack, project: Project) -> tuple[Stack, list[str]]:
    """Drop the catalog's limits on packages that the project pins otherwise, and say so."""
    notes = []

    def is_kept(line: str) -> bool:
        ours = Requirement(line)
        for theirs in project.lines_of(ours.name):
            pinned = [s.version.removesuffix(".*") for s in theirs.specifier if s.operator == "=="]
            if pinned and not ours.specifier.contains(pinned[0], prereleases=True):
                notes.append(f"{theirs.origin} overrides the catalog's {line}.")
                return False
        return True

    frameworks = (
        replace(
            each,
            requirements=tuple(filter(is_kept, each.requirements)),
            build_tools=tuple(filter(is_kept, each.build_tools)),
            constraints=tuple(filter(is_kept, each.constraints)),
        )
        for each in stack.frameworks
    )
    return replace(stack, frameworks=tuple(frameworks)), notes


def unchosen_tensorflow(stack: Stack) -> list[str]:
    """`tensorflow` and `tensorflow-gpu` have the same files, so only the chosen one may come."""
    chosen = {Requirement(line).name for each in stack.frameworks for line in each.requirements}
    return [name for name in ("tensorflow", "tensorflow-gpu") if name not in chosen]


def with_stack(
    problem: uv.Problem, stack: Stack, candidate: Candidate, known: Ecosystem
) -> uv.Problem:
    """Add the frameworks' own lines, and NVIDIA's wheels for the libraries that need them."""
    lines = [
        line
        for each in stack.frameworks
        for line in (*each.link_options, *each.requirements, *each.build_tools)
    ]
    limits = [line for each in stack.frameworks for line in each.constraints]
    has_toolkit = any(each.uses_toolkit for each in stack.frameworks) or (
        candidate.runtime and stack.cuda.source != "wheels"
    )
    torch_cuda = next((each.cuda for each in stack.frameworks if each.name == "torch"), None)
    for library, build in candidate.libraries.items():
        limits.append(f"{library.package}{build.versions}")
        limits += [library.package + e for cuda, e in library.for_torch_cuda if cuda == torch_cuda]
        if not (has_toolkit and stack.cuda.version.startswith(f"{build.cuda}.")):
            lines += known.wheels.requirements(library.loads, build.cuda, build.cudnn)
    if candidate.runtime and stack.cudnn:
        # Later ones may have dropped this GPU.
        name = known.wheels.named("cudnn", candidate.runtime.cuda)
        limits.append(f"{name}<={stack.cudnn.version}")
    exact = [Requirement(line).name for line in lines if re.search(r"==[^*]*$", line)]
    # PyTorch's own index gives no dates.
    undated = TORCH_FAMILY if any(each.index for each in stack.frameworks) else ()
    return replace(
        problem,
        requirements=[*problem.requirements, *lines, "ipykernel", "pip"],
        constraints=[*problem.constraints, *limits],
        exempt={**problem.exempt, **dict.fromkeys([*exact, *undated])},
    )
