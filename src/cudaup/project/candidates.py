"""The sets of GPU builds that a project could have, best first. Nothing here uses the network."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaup import resolve as resolver
from cudaup.catalog import Catalog
from cudaup.catalog.ecosystem import GpuLibrary, LibraryBuild
from cudaup.catalog.rows import FrameworkBuild
from cudaup.model.machine import Machine
from cudaup.model.request import FRAMEWORKS, Constraint, Request
from cudaup.model.stack import Library, Stack
from cudaup.project import sharing
from cudaup.project.demands import Demand
from cudaup.project.sharing import Runtime

Builds = Mapping[str, Sequence[FrameworkBuild]]
"""By framework, best first."""
Libraries = Mapping[GpuLibrary, Sequence[LibraryBuild]]


@dataclass(frozen=True)
class Candidate:
    builds: Builds = field(default_factory=dict)
    """By framework. The first, the lead, has one build, and the others are compatible with it."""
    libraries: Mapping[GpuLibrary, LibraryBuild] = field(default_factory=dict)
    runtime: Runtime | None = None
    """What the libraries load, where there is no framework."""

    @property
    def lead(self) -> FrameworkBuild | None:
        return next((builds[0] for builds in self.builds.values()), None)

    def request(self, request: Request, *, needs_nvcc: bool) -> Request:
        """The request that, with `catalog()`, leaves the resolver no other choice of builds."""
        frameworks = tuple((n, _constraint(self.builds[n])) for n in FRAMEWORKS if n in self.builds)
        request = replace(request, frameworks=frameworks)
        if self.runtime:
            cudnn = request.cudnn or (_series(self.runtime.cudnn) if self.runtime.cudnn else None)
            request = replace(request, cuda=request.cuda or _series(self.runtime.cuda), cudnn=cudnn)
        if needs_nvcc and request.prefix and request.source in ("auto", "wheels"):
            runtime = Runtime.of(self.lead) if self.lead else self.runtime
            # conda-forge has no nvcc before CUDA 12.
            return replace(request, source="archive" if runtime and runtime.cuda < 12 else "conda")
        if request.source == "wheels" and (needs_nvcc or not frameworks):
            return replace(request, source="auto")
        return request

    def stack(
        self, request: Request, machine: Machine, catalog: Catalog, *, needs_nvcc: bool = False
    ) -> Stack | None:
        """The resolver's answer, if these builds work on this machine."""
        if self.runtime and request.cuda:
            majors = {c.version.major for c in catalog.cudas if request.cuda.allows(c.version)}
            if majors != {self.runtime.cuda}:
                return None
        narrowed = self.request(request, needs_nvcc=needs_nvcc)
        stack = resolver.attempt(narrowed, machine, catalog.only(self.builds))
        if not stack and self.lead and narrowed.prefix and narrowed.source == "auto":
            # conda-forge lacks the CUDA releases of the oldest TensorFlows.
            archived = replace(narrowed, source="archive")
            stack = resolver.attempt(archived, machine, catalog.only(self.builds))
        if stack and self.lead:
            return sharing.share_wheels(stack, self.lead.framework, catalog.ecosystem)
        if stack and resolver.wheels_suffice(request) and not needs_nvcc:
            # As with a framework, a prefix gets NVIDIA's wheels and no toolkit.
            cudnn = stack.cudnn if self.runtime and self.runtime.cudnn else None
            return replace(
                stack,
                cuda=Library(stack.cuda.version, "wheels"),
                cudnn=cudnn and Library(cudnn.version, "wheels"),
            )
        return stack


def ranked(
    builds: Sequence[FrameworkBuild], demand: Demand, newest: Version | None
) -> list[FrameworkBuild]:
    """The builds that a demand allows, best first. `newest` is the last release of its time.

    A build on the default index comes before a newer one elsewhere: other packages are compiled
    against it, and a mirror has it. Later releases come last, the nearest first.
    """
    allowed = [
        build
        for build in builds
        if demand.specifier.contains(build.version) and demand.variant in (None, build.variant)
    ]
    later = sorted((b for b in allowed if newest and b.version > newest), key=lambda b: b.version)
    contemporary = sorted(
        (b for b in allowed if b not in later), key=lambda b: b.version, reverse=True
    )

    def source(build: FrameworkBuild) -> tuple[bool, bool]:
        return (bool(demand.preferred) and build.variant != demand.preferred, bool(build.index))

    # Where both would do, TensorFlow takes NVIDIA's wheels before a toolkit.
    contemporary.sort(key=lambda build: (build.version, build.variant is not None), reverse=True)
    return sorted(contemporary, key=source) + sorted(later, key=source)


def candidates(builds: Builds, libraries: Libraries) -> Iterator[Candidate]:
    """Each build of the first framework, with what agrees with it. Else each CUDA, newest first."""
    if not builds:
        yield from _without_frameworks(libraries)
        return
    first, *others = builds
    for lead in builds[first]:
        beside = {name: list(sharing.compatible_builds(lead, builds[name])) for name in others}
        chosen = _libraries(libraries, Runtime.of(lead))
        if all(beside.values()) and chosen is not None:
            yield Candidate({first: [lead], **beside}, chosen)


def library_builds(
    library: GpuLibrary, releases: Sequence[Version], specifier: SpecifierSet
) -> list[LibraryBuild]:
    """Those that have a release which a project allows."""
    allowed = list(specifier.filter(releases))
    return [build for build in library.builds if any(SpecifierSet(build.versions).filter(allowed))]


def _without_frameworks(libraries: Libraries) -> Iterator[Candidate]:
    if not libraries:
        yield Candidate()
    runtimes = {Runtime(b.cuda, b.cudnn) for builds in libraries.values() for b in builds}
    for runtime in sorted(runtimes, key=lambda each: (-each.cuda, -(each.cudnn or 99))):
        chosen = _libraries(libraries, runtime)
        if chosen and all(build.cudnn in (None, runtime.cudnn) for build in chosen.values()):
            yield Candidate({}, chosen, runtime)


def _libraries(libraries: Libraries, runtime: Runtime) -> dict[GpuLibrary, LibraryBuild] | None:
    """For each, its newest build for this CUDA, else the nearest that can be loaded beside it."""
    chosen = {}
    for library, builds in libraries.items():
        suitable = [build for build in builds if sharing.is_compatible(build, runtime)]
        if not suitable:
            return None
        chosen[library] = min(suitable, key=lambda build: abs(build.cuda - runtime.cuda))
    return chosen


def python_constraint(python: str) -> Constraint:
    return Constraint(python, SpecifierSet(f"=={python}.*"))


def _constraint(builds: Sequence[FrameworkBuild]) -> Constraint:
    versions = {build.version for build in builds}
    return Constraint(str(*versions) if len(versions) == 1 else "latest")


def _series(major: int) -> Constraint:
    return Constraint(str(major), SpecifierSet(f"=={major}.*"))
