"""The search for a project's frameworks and packages, given the host and the Python."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaup import resolve as resolver
from cudaup.catalog import Catalog
from cudaup.catalog.ecosystem import Ecosystem, GpuLibrary, LibraryBuild
from cudaup.catalog.index import PackageIndex
from cudaup.catalog.rows import FrameworkBuild, series
from cudaup.errors import Conflict
from cudaup.model.machine import Gpu, Machine
from cudaup.model.packages import PackageSet
from cudaup.model.request import Request
from cudaup.model.stack import Stack
from cudaup.project import conda, conflicts, dates, demands, problems, uv
from cudaup.project.candidates import (
    Builds,
    Candidate,
    Libraries,
    candidates,
    library_builds,
    python_constraint,
    ranked,
)
from cudaup.project.dates import Cutoff
from cudaup.project.demands import LEAD_ORDER, Demands
from cudaup.project.files.project import Dependency, Origin, Project
from cudaup.project.previous import Previous
from cudaup.project.pylock import Package
from cudaup.project.wheels import WheelSolver

# Releases to try from each source of builds. Each try runs uv, for seconds.
_RELEASE_TRIES = 3


@dataclass(frozen=True)
class Context:
    request: Request
    machine: Machine
    catalog: Catalog
    project: Project
    solver: WheelSolver
    needs_nvcc: bool = False
    previous: Previous | None = None
    """What was solved before the project was edited, or packages were added."""

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return self.machine.gpus or tuple(filter(None, [self.request.gpu]))

    @property
    def index(self) -> PackageIndex:
        return self.solver.index

    @property
    def ecosystem(self) -> Ecosystem:
        return self.catalog.ecosystem


@dataclass(frozen=True)
class Solution:
    stack: Stack
    candidate: Candidate
    python: str
    project: Project
    """With the lines that apply to this Python."""
    packages: Sequence[Package]
    conda: Sequence[str]
    from_conda: dict[str, str]
    """The versions of torch and its companions, where conda-forge supplies them."""
    cutoff: Cutoff | None
    needs_nvcc: bool
    notes: Sequence[str]


@dataclass(frozen=True)
class Attempt:
    """The search, given the Python."""

    context: Context
    python: str

    @cached_property
    def demands(self) -> Demands:
        context = self.context
        arch = context.machine.arch
        return demands.demands(context.project, context.request, context.catalog, self.python, arch)

    @cached_property
    def lines(self) -> tuple[Dependency, ...]:
        project = self.demands.project
        self.context.index.prefetch(line.name for line in project.dependencies + project.locked)
        return project.dependencies + project.locked

    @cached_property
    def previous(self) -> PackageSet | None:
        """The versions to keep where possible. A project that drops its framework's starts anew."""
        if not (previous := self.context.previous):
            return None
        asked = self.demands.frameworks
        stays = all(
            asked[each.name].specifier.contains(each.version) for each in previous.frameworks
        )
        return previous.packages if stays else None

    @cached_property
    def cutoff(self) -> Cutoff | None:
        if self.context.request.as_of:
            return Cutoff(self.context.request.as_of)
        inferred = dates.default_cutoff(self.lines, self.context.index)
        if not self.previous:
            return inferred
        if day := self.previous.as_of:
            return dates.latest(
                inferred, Cutoff(date.fromisoformat(day), "like the installed ones")
            )
        return None  # A new pin of an old release must not take all the rest back with it.

    @cached_property
    def has_builds(self) -> bool:
        """Whether each framework that the project names has a GPU build for this Python."""
        return all(map(self._has_build, self.demands.named))

    @cached_property
    def best_build(self) -> FrameworkBuild | None:
        """The first framework's build that would be taken if any Python would do."""
        request = self.context.request
        working = self._runnable(*self._choices(python=None), request)
        return next((candidate.lead for candidate, _ in working), None)

    def solve(self) -> Solution:
        """Solve the packages around each candidate in turn, until that succeeds."""
        cutoff, packages = self.probe
        found = _versions(packages)
        builds, libraries = self._choices(self.python)
        request = replace(self.context.request, python=python_constraint(self.python))
        failures = []
        tries: Counter[object] = Counter()
        for candidate, stack in self._runnable(builds, libraries, request):
            lead = candidate.lead
            source = lead and (bool(lead.index), conda.supplies(lead))
            release = lead and (lead.version.release[:2], lead.variant)
            if lead and (tries[release] or tries[source] == _RELEASE_TRIES):
                continue
            tries.update([release, source])
            try:
                return self._solve_around(
                    candidate, stack, self._cutoff_for(cutoff, stack, found), found
                )
            except Conflict as conflict:
                failures.append(conflict)
        raise failures[0] if failures else self._why_none(builds, libraries)

    def _has_build(self, name: str) -> bool:
        builds = ranked(self.context.catalog.builds(name), self.demands.frameworks[name], None)
        return any(self.python in build.pythons for build in builds)

    @cached_property
    def probe(self) -> tuple[Cutoff | None, list[Package]]:
        """Solve without regard to GPUs, to learn the project's date and all its dependencies."""
        project = demands.without_nvidia_pins(self.demands.project, self.context.ecosystem)
        for name in self.demands.named:
            if not self._has_build(name):
                raise self._why_none({name: []}, {})

        def solve(cutoff: Cutoff | None) -> tuple[Cutoff | None, list[Package]]:
            # Old releases of jaxlib have left the default index.
            problem = self._problem(project, cutoff, list(self.context.ecosystem.aliases))
            try:
                return cutoff, self.context.solver.solve(problem, project)
            except Conflict as conflict:
                raise self._with_circumstances(conflict, cutoff) from None

        if not (self.cutoff and self.cutoff.cause):
            return solve(self.cutoff)
        with suppress(Conflict):
            return solve(self.cutoff)
        undated = solve(None)  # If this is a conflict too, no date will help.
        # The lines give the earliest date that is possible, and their dependencies may not.
        for days in (90, 365):
            with suppress(Conflict):
                return solve(replace(self.cutoff, day=self.cutoff.day + timedelta(days)))
        return undated

    def _choices(self, python: str | None) -> tuple[Builds, Libraries]:
        """The builds of each framework and GPU library that the probe found, best first."""
        found = _versions(self.probe[1])
        libraries = (each for each in self.context.ecosystem.library if each.package in found)
        return (
            {name: self._builds(name, found[name], python) for name in self._frameworks(found)},
            {each: self._library_builds(each, found[each.package]) for each in libraries},
        )

    def _frameworks(self, found: dict[str, Version]) -> list[str]:
        # TensorFlow 2.12 depends on jax, for a converter that needs no GPU.
        unused = "jax" not in self.demands.named and series(str(found.get("tensorflow"))) == "2.12"
        return [name for name in LEAD_ORDER if name in found and not (unused and name == "jax")]

    def _builds(self, name: str, newest: Version, python: str | None) -> list[FrameworkBuild]:
        context, demand = self.context, self.demands.frameworks[name]
        builds = list(context.catalog.builds(name))
        if context.project.channels:
            builds = conda.with_torch_builds(builds, context.ecosystem)
        builds = [each for each in builds if each.arch == context.machine.arch]
        builds = [each for each in builds if not python or python in each.pythons]
        builds = ranked(builds, demand, newest)
        builds = [e for e in builds if not resolver.has_better_patch(context.gpus, e, builds)]
        contemporary = [build for build in builds if build.version <= newest]
        leads = not any(
            other in self.demands.named for other in LEAD_ORDER[: LEAD_ORDER.index(name)]
        )
        # Only a default date gives way to a GPU that needs a later release.
        return contemporary if contemporary and (context.request.as_of or not leads) else builds

    def _library_builds(self, library: GpuLibrary, newest: Version) -> list[LibraryBuild]:
        lines = self.demands.project.lines_of(library.package)
        specifier = SpecifierSet(
            ",".join([f"<={newest}", *(str(each.specifier) for each in lines)])
        )
        releases = [each.version for each in self.context.index.releases(library.package)]
        return library_builds(library, [newest, *releases], specifier) or list(library.builds[-1:])

    def _runnable(
        self, builds: Builds, libraries: Libraries, request: Request
    ) -> Iterator[tuple[Candidate, Stack]]:
        """The candidates that this machine can run, best first.

        Last come those that replace its driver, or need NVIDIA's archives where none was asked for.
        """
        context, last = self.context, []
        takes_conda = request.prefix and request.source == "auto" and not context.needs_nvcc
        for candidate in candidates(builds, libraries):
            stack = candidate.stack(
                request, context.machine, context.catalog, needs_nvcc=context.needs_nvcc
            )
            if not stack:
                continue
            replaces_driver = context.machine.driver and stack.driver.action == "install"
            if replaces_driver or (takes_conda and stack.cuda.source == "archive"):
                last.append((candidate, stack))
            else:
                yield candidate, stack
        yield from last

    def _cutoff_for(
        self, cutoff: Cutoff | None, stack: Stack, found: dict[str, Version]
    ) -> Cutoff | None:
        """Move the date as a pin would, if the project or the GPU limits a framework's release."""
        if self.context.request.as_of or (self.cutoff and not cutoff):
            return cutoff
        pins = []
        for each in stack.frameworks:
            is_substitute = Version(each.version) != found[each.name]
            is_limited = cutoff or self.demands.frameworks[each.name].specifier
            if is_substitute or (is_limited and not self.previous):
                line = Requirement(f"{each.name}=={each.version}")
                pins.append(Dependency(line, Origin(f"{each.name} {each.version}")))
        if not pins:
            return cutoff
        return dates.latest(cutoff, dates.default_cutoff([*self.lines, *pins], self.context.index))

    def _solve_around(
        self, candidate: Candidate, stack: Stack, cutoff: Cutoff | None, found: dict[str, Version]
    ) -> Solution:
        """Solve the packages around a candidate's frameworks."""
        context, known, written = self.context, self.context.ecosystem, self.demands.project
        project = demands.without_nvidia_pins(written, known) if candidate.lead else written
        project = project.without(*candidate.builds)
        stack, notes = problems.without_overridden(stack, project)
        specs, from_conda = conda.packages(
            project, candidate.lead, found, self.python, context.machine
        )
        problem = self._problem(
            project, cutoff, [*problems.unchosen_tensorflow(stack), *from_conda]
        )
        problem = problems.with_stack(problem, stack, candidate, known)
        try:
            packages = context.solver.solve(problem, written)
            compiles = context.needs_nvcc or self._compiles(packages, project)
            if compiles and not context.needs_nvcc:
                return replace(self, context=replace(context, needs_nvcc=True)).solve()
            extensions = [*filter(context.solver.is_extension, packages)]
            if compiles or extensions or any(each.is_extension for each in project.sources):
                lines = [*problem.requirements, *known.extension_tools]
                packages = context.solver.solve(replace(problem, requirements=lines), written)
        except Conflict as conflict:
            raise self._with_circumstances(conflict, cutoff) from None
        notes = [*self.demands.notes, *_substitution_notes(stack, found), *notes]
        if self.previous:
            notes.append("Installed versions stay if they can. cuda_as_of=today takes the newest.")
        return Solution(
            stack=stack,
            candidate=candidate,
            python=self.python,
            project=written,
            packages=packages,
            conda=specs,
            from_conda=from_conda,
            cutoff=cutoff,
            needs_nvcc=compiles,
            notes=notes,
        )

    def _compiles(self, packages: Sequence[Package], project: Project) -> bool:
        """Whether anything needs nvcc. A repository that needs torch to be built is taken to."""
        solver = self.context.solver
        remote = (each for each in project.sources if not each.is_local)
        optional = self.context.ecosystem.optional_cuda
        return any(solver.has_cuda(each) for each in packages if each.name not in optional) or any(
            solver.unbuilt.get(s.location) for s in remote
        )

    def _problem(self, project: Project, cutoff: Cutoff | None, excluded: list[str]) -> uv.Problem:
        context = self.context
        problem = problems.for_project(
            project, self.python, context.machine, excluded, context.ecosystem
        )
        if self.previous:
            problem = replace(problem, preferred=self.previous.pins)
        if not cutoff:
            return problem
        return problems.with_date(problem, project, cutoff.day, context.index, context.ecosystem)

    def _with_circumstances(self, conflict: Conflict, cutoff: Cutoff | None) -> Conflict:
        when = " and the packages of {as_of}; cuda_as_of sets another date." if cutoff else "."
        fields = {"python": self.python, "as_of": cutoff and cutoff.day}
        return Conflict(
            conflict.reason.within("{reason} That is with Python {python}" + when, **fields)
        )

    def _why_none(self, builds: Builds, libraries: Libraries) -> Conflict:
        context = self.context
        return conflicts.why_none(
            context.request,
            context.machine,
            context.catalog,
            self.python,
            self.demands,
            builds,
            libraries,
        )


def _substitution_notes(stack: Stack, found: dict[str, Version]) -> Iterator[str]:
    for each in stack.frameworks:
        if Version(each.version) != found[each.name]:
            yield (
                f"By itself the project would take {each.name} {found[each.name]}. {each.version} "
                "is the nearest whose GPU build suits this machine and the other packages; one on "
                "the default index comes first."
            )


def _versions(packages: Sequence[Package]) -> dict[str, Version]:
    return {each.name: Version(each.version) for each in packages if each.version}
