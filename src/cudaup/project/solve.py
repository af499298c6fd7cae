"""Gathers what is asked, and keeps an earlier answer or searches for a new one."""

import hashlib
import re
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from gevent.lock import Semaphore
from packaging.requirements import Requirement

from cudaup import resolve as resolver
from cudaup.catalog import Catalog
from cudaup.errors import BadInput, Conflict
from cudaup.model.machine import Machine
from cudaup.model.packages import PackageSet
from cudaup.model.request import Request
from cudaup.model.stack import Framework, Stack
from cudaup.project import conda, dates, explain, files, metadata, snapshot
from cudaup.project.attempt import Context, Solution
from cudaup.project.candidates import Candidate, candidates, python_constraint
from cudaup.project.demands import FRAMEWORK_INDEX, FRAMEWORKS
from cudaup.project.files import requirements
from cudaup.project.files.project import Dependency, Origin, Project, Source
from cudaup.project.index import PackageIndex
from cudaup.project.search import search
from cudaup.project.sharing import Runtime
from cudaup.project.wheels import WheelSolver

one_at_a_time = Semaphore()
"""Hosts plan in greenlets. Those that wait here find the answer of one like them in the cache."""


@cache  # A fleet's hosts are mostly alike.
def solve(
    request: Request,
    machine: Machine,
    catalog: Catalog,
    earlier: tuple[tuple[tuple[Framework, ...], PackageSet], ...],
) -> Stack:
    project = gather(request)
    resolver.check_machine(replace(request, source="auto"), machine, catalog)
    hardware = [
        machine.arch,
        *sorted({str(g.capability) for g in machine.gpus or [request.gpu] if g}),
    ]
    question = PackageSet(
        project.name, _settings(request), fingerprint(project), " ".join(hardware), ""
    )
    for frameworks, packages in earlier:
        if _question(packages) == _question(question):
            packages = replace(moved(packages, project), settings=question.settings)
            if stack := kept(request, machine, catalog, frameworks, packages):
                return stack
    known = catalog.ecosystem
    url = next((each.url for each in project.indexes if _is_default(each.option, each.url)), None)
    solver = _solver(url)
    needs_nvcc = any(re.fullmatch(known.conda.nvcc, line.name) for line in project.conda) or any(
        snapshot.has_cuda(Path(each.location)) for each in project.sources if each.is_local
    )
    translated = conda.translate(project, solver.index, known, machine.arch)
    context = Context(request, machine, catalog, translated, solver, needs_nvcc)
    return explain.stack(context, _search_in_its_time(context, project), project, question)


def _search_in_its_time(context: Context, written: Project) -> Solution:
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
    new = Project(notes=(f"{said}. That cannot be had here, so the code may need porting.",))
    return _search(replace(context, project=context.project + new), written)


def _search(context: Context, written: Project) -> Solution:
    try:
        return search(context)
    except Conflict as conflict:
        if not (lines := conda.giving_way(context.project, written, conflict)):
            raise
    loosened = (
        conda.as_floor(each) if each in lines else each for each in context.project.dependencies
    )
    project = replace(context.project, dependencies=tuple(loosened))
    solution = _search(replace(context, project=project), written)
    notes = (
        f"{line.origin} gives way to the pip section, as it would under conda." for line in lines
    )
    return replace(solution, notes=[*notes, *solution.notes])


def gather(request: Request) -> Project:
    """The project, under the lines of `cuda_packages`, with what its extensions need."""
    if "julia" in dict(request.frameworks):
        raise BadInput(
            "Julia cannot share an environment with Python's packages. Install it apart."
        )
    project = files.read(request.project) if request.project else Project()
    for added in map(_package, request.packages or ()):
        names = [each.name for each in added.dependencies if each.specifier or each.hashes]
        project = (
            project.without(*names, *(each.name for each in added.sources if each.name)) + added
        )
    sources = []
    for source in project.sources:
        path = Path(source.location)
        if source.is_local and (snapshot.has_cuda(path) or metadata.imports_torch(path)):
            # It cannot be built before torch is there, so its needs are read and not asked of it.
            lines = map(Requirement, metadata.folder_requirements(path))
            needs = Project(dependencies=tuple(Dependency(each, source.origin) for each in lines))
            project += needs.without(*(each.name for each in project.sources if each.name))
            source = replace(source, is_extension=True)
        sources.append(source)
    return replace(project, sources=tuple(sources))


def _package(line: str) -> Project:
    return requirements.parse(Origin("cuda_packages", text=line), Path.cwd())


def _from_anywhere(line: str) -> str:
    """A line of `cuda_packages`, such that a later run in another folder finds the same files."""
    local = [each for each in _package(line).sources if each.is_local]
    return str(local[0]).replace(" ", "") if local else line


def fingerprint(project: Project) -> str:
    """A digest of what a project asks for, however it is spelt and wherever its files are."""

    def lines(dependencies: tuple[Dependency, ...]) -> object:
        return sorted((each.canonical, each.hashes) for each in dependencies)

    def source(each: Source) -> object:
        if not each.is_local:
            return str(each), each.editable
        stated = [] if each.is_listed else metadata.stated(Path(each.location))
        return each.extras, each.editable, each.is_extension, each.marker, stated

    facts = (
        [lines(each) for each in (project.dependencies, project.limits, project.overrides)],
        sorted(map(conda.spec, project.conda)),
        [str(specifier) for specifier, _ in project.pythons],
        (list(map(source, project.sources)), list(map(str, project.indexes)), project.prereleases),
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


@cache
def _solver(index: str | None) -> WheelSolver:
    return WheelSolver(PackageIndex(index))


def _is_default(option: str, url: str) -> bool:
    return option == "--index-url" and not FRAMEWORK_INDEX.search(url)


def _settings(request: Request) -> tuple[tuple[str, str], ...]:
    given = {
        "cuda_project": request.project,
        "cuda_packages": " ".join(map(_from_anywhere, request.packages or ())),
        "cuda_as_of": request.as_of,
        **dict(request.frameworks),
        "cuda": request.cuda,
        "cudnn": request.cudnn,
        "cuda_python": request.python,
        "cuda_source": None if request.source == "auto" else request.source,
    }
    return tuple((key, str(value)) for key, value in given.items() if value)


def _question(packages: PackageSet) -> object:
    """All that an answer depends on but the index. Two of the settings count by their lines."""
    settings = [
        each for each in packages.settings if each[0] not in ("cuda_project", "cuda_packages")
    ]
    return packages.inputs, packages.hardware, settings


def moved(packages: PackageSet, project: Project) -> PackageSet:
    """An earlier answer, with its local packages where the project now has them."""
    paths = [each.location for each in project.sources if each.is_local]
    sources = tuple(replace(each, location=paths[each.number]) for each in packages.sources)
    return replace(packages, project=project.name, sources=sources)


def kept(
    request: Request,
    machine: Machine,
    catalog: Catalog,
    frameworks: tuple[Framework, ...],
    packages: PackageSet,
) -> Stack | None:
    """An earlier answer with today's driver and toolkit, if this machine can still run it."""
    chosen = {each.name: (each.version, each.variant) for each in frameworks}
    builds = {
        name: [
            build
            for build in conda.with_torch_builds(catalog.builds(name), catalog.ecosystem)
            if (str(build.version), build.variant, build.arch) == (*chosen[name], machine.arch)
        ]
        for name in FRAMEWORKS
        if name in chosen
    }
    candidate = next(candidates(builds, {}), None)
    if packages.cuda:
        candidate = Candidate(runtime=Runtime(packages.cuda, packages.cudnn))
    request = replace(request, python=python_constraint(packages.python))
    needs_nvcc = bool(packages.architectures)
    stack = candidate and candidate.stack(request, machine, catalog, needs_nvcc=needs_nvcc)
    if not stack:
        return None
    reason = "The requirements are as they were when they were solved, so the same versions stay."
    return replace(
        stack, frameworks=frameworks, packages=packages, reasons=(reason, *stack.reasons)
    )
