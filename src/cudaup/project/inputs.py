"""What a request asks of an environment: its project's requirements, and `cuda_packages`."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from cudaup.errors import BadInput
from cudaup.model.request import Request
from cudaup.project import conda, files, metadata, snapshot
from cudaup.project.files import requirements
from cudaup.project.files.project import Dependency, Origin, Project, Source


def gather(request: Request) -> Project:
    """Read the project, lay `cuda_packages` over it, and add what its extensions need."""
    if "julia" in dict(request.frameworks):
        raise BadInput(
            "Julia cannot share an environment with Python's packages. Install it apart."
        )
    project = files.read(request.project) if request.project else Project()
    for line in request.packages or ():
        project = _overridden(project, _parse(line))
    sources = []
    for source in project.sources:
        path = Path(source.location)
        if source.is_local and (snapshot.has_cuda(path) or metadata.imports_torch(path)):
            # It cannot be built before torch is there, so its needs are read and not asked of it.
            stated = metadata.folder_requirements(path, to_run=not source.is_optional)
            lines = map(Requirement, stated)
            needs = Project(dependencies=tuple(Dependency(each, source.origin) for each in lines))
            settled = project.sources + (project.dependencies if source.is_optional else ())
            project += needs.without(*(each.name for each in settled if each.name))
            source = replace(source, is_extension=True)
        sources.append(source)
    return replace(project, sources=tuple(sources))


def _overridden(project: Project, added: Project) -> Project:
    """Add a line of `cuda_packages`. One that names a version or a place replaces the project's."""
    versioned = [each for each in added.dependencies if each.specifier or each.hashes]
    notes = tuple(
        f"{line.origin} overrides {theirs.origin}."
        for line in versioned
        for theirs in project.lines_of(line.name)[:1]
        if theirs.specifier
    )
    placed = (each.name for each in added.sources if each.name)
    project = project.without(*(each.name for each in versioned), *placed)
    locations = {each.location for each in added.sources}
    sources = tuple(each for each in project.sources if each.location not in locations)
    return replace(project, sources=sources) + added + Project(notes=notes)


def merge_packages(previous: Sequence[str], added: Sequence[str]) -> tuple[str, ...]:
    """Join two values of `cuda_packages`. A line replaces the previous one for the same package."""

    def by_package(lines: Sequence[str]) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for line in lines:
            parsed = _parse(line)
            [name] = [
                *(each.name for each in parsed.dependencies),
                *(each.name or each.location for each in parsed.sources),
            ]
            found.setdefault(name, []).append(line)
        return found

    merged = by_package(previous) | by_package(added)
    return tuple(line for lines in merged.values() for line in lines)


def settings(request: Request) -> tuple[tuple[str, str], ...]:
    """List the settings that an environment remembers, as a person would type them."""
    given = {
        "cuda_project": request.project,
        "cuda_packages": " ".join(map(_absolute, request.packages or ())),
        "cuda_as_of": request.as_of,
        **dict(request.frameworks),
        "cuda": request.cuda,
        "cudnn": request.cudnn,
        "cuda_python": request.python,
        "cuda_source": None if request.source == "auto" else request.source,
    }
    return tuple((key, str(value)) for key, value in given.items() if value)


def fingerprint(project: Project) -> str:
    """Hash what a project asks for, however it is spelt and wherever its files are."""

    def lines(dependencies: tuple[Dependency, ...]) -> object:
        return sorted((each.canonical, each.hashes) for each in dependencies)

    def source(each: Source) -> object:
        if not each.is_local:
            return str(each), each.editable
        texts = [] if each.is_listed else metadata.dependency_texts(Path(each.location))
        return each.extras, each.editable, each.is_extension, each.marker, texts

    facts = (
        [lines(each) for each in (project.dependencies, project.limits, project.overrides)],
        sorted(map(conda.spec, project.conda)),
        [str(specifier) for specifier, _ in project.pythons],
        (list(map(source, project.sources)), list(map(str, project.indexes)), project.prereleases),
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _parse(line: str) -> Project:
    return requirements.parse(Origin("cuda_packages", text=line), Path.cwd())


def _absolute(line: str) -> str:
    """Spell a line of `cuda_packages` so that a run in another folder finds the same files."""
    local = [each for each in _parse(line).sources if each.is_local]
    return str(local[0]).replace(" ", "") if local else line
