"""From a request with packages to a Stack: a previous solution if one fits, or else a search."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from gevent.lock import Semaphore
from packaging.requirements import Requirement

from cudaup import resolve as resolver
from cudaup.catalog import Catalog
from cudaup.catalog.index import PackageIndex
from cudaup.errors import Conflict, CudaupError, Suggestion
from cudaup.model.machine import Machine
from cudaup.model.packages import PackageSet
from cudaup.model.request import Request
from cudaup.model.stack import Stack
from cudaup.project import conda, conflicts, dates, explain, inputs, snapshot
from cudaup.project.attempt import Context, Solution
from cudaup.project.demands import FRAMEWORK_INDEX
from cudaup.project.files.project import Dependency, Origin, Project
from cudaup.project.previous import Previous, relocated
from cudaup.project.search import search
from cudaup.project.wheels import WheelSolver

one_at_a_time = Semaphore()
"""Hosts plan in greenlets. Those that wait here find the answer of one like them in the cache."""

_UNCHANGED = "The requirements are as they were when they were solved, so the same versions stay."
# uv names one conflict at a time, and each round searches again.
_RELAXING_ROUNDS = 4


@cache  # A fleet's hosts are mostly alike.
def solve(
    request: Request, machine: Machine, catalog: Catalog, previous: tuple[Previous, ...]
) -> Stack:
    try:
        return _solve(request, machine, catalog, previous)
    except Conflict as conflict:
        if suggestion := _relax_pins(request, machine, catalog, conflict):
            raise Conflict(conflict.reason, [suggestion]) from None
        raise


def _relax_pins(
    request: Request, machine: Machine, catalog: Catalog, conflict: Conflict
) -> Suggestion | None:
    """Turn the pins in a conflict into lower bounds, until the project can be solved.

    pip did not check a requirements file before 2020, so many an old one contradicts itself.
    """
    for _ in range(_RELAXING_ROUNDS):
        pins = conflicts.blamed_pins(inputs.gather(request), conflict)
        if not (floors := [str(line.as_floor().requirement) for line in pins]):
            break
        request = replace(request, packages=inputs.merge_packages(request.packages or (), floors))
        try:
            solved = _solve(request, machine, catalog, ()).packages
        except Conflict as further:
            conflict = further
            continue
        except CudaupError:
            break
        assert solved and request.packages
        names = {re.split(r"[^\w.-]", line)[0] for line in request.packages}
        taken = (pin.replace("==", " ") for pin in solved.pins if pin.partition("==")[0] in names)
        return Suggestion({"cuda_packages": " ".join(request.packages)}, ", ".join(taken))
    return None


def _solve(
    request: Request, machine: Machine, catalog: Catalog, previous: tuple[Previous, ...]
) -> Stack:
    project = inputs.gather(request)
    resolver.check_machine(replace(request, source="auto"), machine, catalog)
    capabilities = {str(gpu.capability) for gpu in machine.gpus or [request.gpu] if gpu}
    question = PackageSet(
        project=project.name,
        settings=inputs.settings(request),
        inputs=inputs.fingerprint(project),
        hardware=" ".join([machine.arch, *sorted(capabilities)]),
        python="",
    )
    for each in previous:
        if each.answers(question):
            packages = replace(relocated(each.packages, project), settings=question.settings)
            if stack := each._replace(packages=packages).stack(
                request, machine, catalog, _UNCHANGED
            ):
                return stack
    known, solver = catalog.ecosystem, _solver(_default_index(project))
    needs_nvcc = any(re.fullmatch(known.conda.nvcc, line.name) for line in project.conda) or any(
        snapshot.has_cuda(Path(each.location)) for each in project.sources if each.is_local
    )
    translated = conda.translate(project, solver.index, known, machine.arch)
    predecessor = next((each for each in previous if each.precedes(question)), None)
    context = Context(request, machine, catalog, translated, solver, needs_nvcc, predecessor)
    return explain.stack(context, _search_old_api_first(context, project), project, question)


def _search_old_api_first(context: Context, written: Project) -> Solution:
    """`tensorflow>=1.11` and no pins is code for TensorFlow 1, which is taken if it can run."""
    request, known = context.request, context.ecosystem
    is_told = request.as_of or request.frameworks
    line = None if is_told else dates.written_for_old_api(context.project, context.index, known)
    if not line:
        return _search(context, written)
    name = known.aliases.get(line.name, line.name)
    last = f"{name} {known.last_of_api[name]}"
    pin = Dependency(Requirement(f"{name}=={known.last_of_api[name]}.*"), Origin(last))
    said = f"{line.origin} allows {last}, after which the API changed"
    with suppress(Conflict):
        old = Project(dependencies=(pin,), notes=(f"{said}, so the code is taken to be for that.",))
        return _search(replace(context, project=context.project + old), written)
    new = Project(notes=(f"{said}. That does not run here, so the code may need porting.",))
    return _search(replace(context, project=context.project + new), written)


def _search(context: Context, written: Project) -> Solution:
    """Search, and let an environment.yml's pip section raise its conda pins, as conda would."""
    try:
        return search(context)
    except Conflict as conflict:
        of_conda = {line.origin for line in written.conda} if written.dependencies else ()
        blamed = conflicts.blamed_pins(context.project, conflict)
        if not (pins := [line for line in blamed if line.origin in of_conda]):
            raise
    relaxed = (each.as_floor() if each in pins else each for each in context.project.dependencies)
    project = replace(context.project, dependencies=tuple(relaxed))
    solution = _search(replace(context, project=project), written)
    notes = (f"{e.origin} gives way to the pip section, as it would under conda." for e in pins)
    return replace(solution, notes=[*notes, *solution.notes])


def _default_index(project: Project) -> str | None:
    own = (each for each in project.indexes if not FRAMEWORK_INDEX.search(each.url))
    return next((each.url for each in own if each.option == "--index-url"), None)


@cache
def _solver(index: str | None) -> WheelSolver:
    return WheelSolver(PackageIndex(index))
