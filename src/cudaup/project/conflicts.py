"""Why a project cannot be solved: which builds disagree, or which pins."""

from dataclasses import replace

from cudaup import resolve as resolver
from cudaup.catalog import Catalog
from cudaup.errors import Conflict, Reason
from cudaup.model.machine import Machine
from cudaup.model.request import Constraint, Request
from cudaup.model.stack import TORCH_FAMILY
from cudaup.project.candidates import Builds, Libraries, python_constraint
from cudaup.project.demands import LEAD_ORDER, Demands
from cudaup.project.files.project import Dependency, Project
from cudaup.project.sharing import Runtime


def why_none(
    request: Request,
    machine: Machine,
    catalog: Catalog,
    python: str,
    demands: Demands,
    builds: Builds,
    libraries: Libraries,
) -> Conflict:
    """The resolver's conflict over some framework by itself, or else that they do not agree."""
    for name in builds:
        demand = demands.frameworks[name]
        constraint = demand.constraint
        if request.as_of and builds[name] and not any(line.is_pin for line in demand.lines):
            specifier = constraint.specifier & f"<={max(each.version for each in builds[name])}"
            constraint = Constraint(str(specifier), specifier, constraint.variant)
        alone = replace(request, frameworks=((name, constraint),))
        try:
            resolver.resolve(alone, machine, catalog)
            resolver.resolve(replace(alone, python=python_constraint(python)), machine, catalog)
        except Conflict as conflict:
            lines = [line.origin for line in demand.lines] or f"{name}, which a dependency needs,"
            reason = conflict.reason.within("{lines} cannot be met. {reason}", lines=lines)
            return Conflict(reason, conflict.suggestions)
    if not builds:
        resolver.resolve(replace(request, source="auto"), machine, catalog)
    loads = [f"{each[0]} loads {Runtime.of(each[0])}" for each in builds.values() if each]
    for library, (build, *_) in libraries.items():
        loads.append(f"{library.package}{build.versions} loads {Runtime(build.cuda, build.cudnn)}")
    names = [*builds, *(library.package for library in libraries)]
    origins = [line.origin for name in names for line in demands.project.lines_of(name)]
    template = (
        "No builds of {packages} that work here agree on NVIDIA's libraries, so they cannot share "
        "an environment: {loads}."
        if len(names) > 1
        else "{loads}, which this machine cannot be given with these settings."
    )
    template += " That follows from {lines}." if origins else ""
    return Conflict(
        Reason("libraries-disagree", template, packages=names, loads=loads, lines=origins)
    )


def blamed_pins(project: Project, conflict: Conflict) -> list[Dependency]:
    """List the pins that uv's conflict is about, but for those of the frameworks."""
    blamed = conflict.reason.fields.get("lines")
    if conflict.reason.code != "packages-conflict" or not isinstance(blamed, list):
        return []
    frameworks = (*LEAD_ORDER, *TORCH_FAMILY, "tensorflow-gpu", "jaxlib")
    return [
        line
        for line in project.dependencies
        if line.is_pin and line.name not in frameworks and str(line.origin) in blamed
    ]
