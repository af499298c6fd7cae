"""A Solution, written out as a Stack: the packages to install, why, and what to watch for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from cudaup.errors import Conflict, Reason
from cudaup.lines import listed
from cudaup.model.packages import LocalSource, PackageSet
from cudaup.model.stack import Stack
from cudaup.project import metadata
from cudaup.project.attempt import Context, Solution
from cudaup.project.files.project import Project, Source
from cudaup.project.pylock import Package, hash_options
from cudaup.project.sharing import Runtime

# Newer releases of these break the builds of old packages.
_BUILD_TOOLS = ("setuptools", "cython")
# No other GPU runs the code for a Jetson, which is the newest that some releases of nvcc make.
_NOT_JETSON = {"6.2": "6.1", "7.2": "7.0", "8.7": "8.6"}


def stack(context: Context, solution: Solution, project: Project, question: PackageSet) -> Stack:
    """`project` is as it was written, before its conda packages were translated.

    `question` is an empty set of packages that says what was asked.
    """
    packages = _packages(context, solution, project, question)
    stack, is_new = solution.stack, packages.architectures or packages.conda
    return replace(
        stack,
        frameworks=tuple(replace(e, interpreter=None) if is_new else e for e in stack.frameworks),
        packages=packages,
        reasons=(*_reasons(context, solution, project, packages), *stack.reasons),
        warnings=(*stack.warnings, *_warnings(context, solution)),
    )


def _packages(
    context: Context, solution: Solution, project: Project, question: PackageSet
) -> PackageSet:
    solver, candidate, stack = context.solver, solution.candidate, solution.stack
    remote = [each for each in solution.packages if not each.path]
    extensions = [each for each in remote if solver.is_extension(each)]
    unsolved = [
        s for s in solution.project.sources if not s.is_local and s.location in solver.unbuilt
    ]
    sources = tuple(_sources(context, solution, project))
    is_built = any(not each.wheels for each in remote) or any(each.extension for each in sources)
    present = {each.name for each in solution.packages} | set(solution.from_conda)
    modules = [library.module for library in candidate.libraries]
    indexes = [*map(str, solution.project.indexes)]
    indexes += [line for each in stack.frameworks for line in each.link_options]
    return replace(
        question,
        python=solution.python,
        needs_headers=is_built or bool(unsolved),
        as_of=str(solution.cutoff.day) if solution.cutoff else None,
        indexes=tuple(dict.fromkeys(indexes)),
        pinned=tuple(_line(each, solution) for each in remote if each not in extensions),
        extensions=tuple(_line(each, solution) for each in extensions),
        unsolved=tuple(str(each) for each in unsolved if not solver.unbuilt[each.location]),
        unsolved_extensions=tuple(str(each) for each in unsolved if solver.unbuilt[each.location]),
        editable=tuple(_editable(solution, unsolved)),
        sources=sources,
        build_constraints=tuple(_build_constraints(context, solution)),
        conda=tuple(solution.conda),
        provided=tuple(f"{name}=={version}" for name, version in solution.from_conda.items()),
        architectures=tuple(_architectures(context, stack)) if solution.needs_nvcc else (),
        cuda=candidate.runtime.cuda if candidate.runtime else None,
        cudnn=candidate.runtime.cudnn if candidate.runtime else None,
        preload=tuple(modules),
        imports=(
            *(m for name, m in context.ecosystem.imports.items() if name in present),
            *modules,
        ),
        download_mb=sum(max((f.size for f in each.files), default=0) for each in remote) >> 20,
    )


def _line(package: Package, solution: Solution) -> str:
    """Its pin, with the hashes that both the index and the project give."""
    hashes = set(package.hashes)
    for line in solution.project.lines_of(package.name):
        is_same = line.hashes and line.is_exact and "+" not in str(package.version)
        if is_same and not (hashes := hashes & set(line.hashes) if hashes else set(line.hashes)):
            raise Conflict(
                Reason(
                    "hash-mismatch",
                    "No file of {package} for this host has a hash of {line}.",
                    package=package.line,
                    line=line.origin,
                )
            )
    return package.line + hash_options(sorted(hashes))


def _editable(solution: Solution, unsolved: Sequence[Source]) -> Iterator[str]:
    """The lines of the repositories that the project asks for with -e. Some work only so."""
    for source in solution.project.sources:
        if source.editable and source.location.startswith("git+"):
            solved = (each for each in solution.packages if each.is_from(source.location))
            yield from [str(source)] if source in unsolved else (each.line for each in solved)


def _sources(context: Context, solution: Solution, project: Project) -> Iterator[LocalSource]:
    applying = {each.origin for each in solution.project.sources}
    for number, source in enumerate(each for each in project.sources if each.is_local):
        if source.origin in applying:
            failure = context.solver.unbuilt.get(source.location)
            yield LocalSource(
                number=number,
                location=source.location,
                extras=source.extras,
                editable=source.editable,
                extension=source.is_extension or bool(failure),
                solved=source.is_listed or not (source.is_extension or failure is not None),
                dated=not metadata.names_build_tools(Path(source.location)),
                optional=source.is_optional,
            )


def _build_constraints(context: Context, solution: Solution) -> Iterator[str]:
    known = context.ecosystem
    yield from known.build_constraints
    if not solution.cutoff:
        return
    for name in _BUILD_TOOLS:
        day = (
            max(solution.cutoff.day, known.tools_as_of)
            if name in known.tools
            else solution.cutoff.day
        )
        releases = [each for each in context.index.releases(name) if not each.version.is_prerelease]
        later = [each.version for each in releases if each.uploaded and each.uploaded > day]
        newest = max((each.version for each in releases if each.version not in later), default=None)
        if later and newest:
            yield f"{name}<={newest}"


def _architectures(context: Context, stack: Stack) -> Iterator[str]:
    """Each GPU's own, unless nvcc is older than it: then the newest of its family that nvcc has."""
    [cuda] = [each for each in context.catalog.cudas if str(each.version) == stack.cuda.version]
    assert cuda.capability.high
    capabilities = {min(gpu.capability, cuda.capability.high) for gpu in stack.gpus}
    yield from sorted({_NOT_JETSON.get(str(each), str(each)) for each in capabilities})


def _reasons(
    context: Context, solution: Solution, project: Project, packages: PackageSet
) -> Iterator[str]:
    if project.file:
        lock = " with its lock" if project.locked else ""
        yield f"The requirements are those of {project.file}{lock}."
    if any(each.optional for each in packages.sources):
        yield "The project's own package is installed too, as editable."
    yield from solution.notes
    cutoff = solution.cutoff
    if cutoff and cutoff.cause:
        yield (
            f"Unpinned packages are taken as they were on {cutoff.day}, {cutoff.cause}. "
            "cuda_as_of sets another date."
        )
    elif cutoff:
        yield f"Unpinned packages are taken as they were on {cutoff.day}, as cuda_as_of asks."
    for framework in solution.stack.frameworks:
        if not solution.project.lines_of(framework.name):
            yield f"{framework.name} is needed by another package."
    lead = solution.candidate.lead
    if lead and len(solution.candidate.builds) > 1:
        yield f"The frameworks share one process, so their NVIDIA libraries agree with {lead}'s."
    for library, build in solution.candidate.libraries.items():
        yield f"{library.package} loads {Runtime(build.cuda, build.cudnn)}, which it is given."
    cuda = [line for line in project.conda if re.fullmatch("cudatoolkit|pytorch-cuda", line.name)]
    if cuda and lead:
        yield f"{cuda[0].origin} is left out, since the CUDA follows from {lead}."
    if packages.conda:
        yield f"conda-forge supplies {listed([spec.split()[0] for spec in packages.conda])}."
    if packages.architectures:
        yield f"CUDA code is compiled for compute capability {listed(packages.architectures)}."


def _warnings(context: Context, solution: Solution) -> Iterator[str]:
    sdists = [each.name for each in solution.packages if not (each.wheels or each.path)]
    if sdists and context.machine.kernel and not context.machine.gcc:
        yield f"This machine has no C++ compiler, which the build of {listed(sdists)} may need."
