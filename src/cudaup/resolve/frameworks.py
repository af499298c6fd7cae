"""Choosing a framework's build, its Python and its libraries, given the driver."""

import re
from dataclasses import dataclass, replace
from functools import partial

from cudaup.catalog.rows import Build, Span, series, version
from cudaup.model.machine import Detected
from cudaup.model.request import Constraint
from cudaup.model.stack import Source
from cudaup.resolve import libraries
from cudaup.resolve.case import Case, Refusal, Stage, allows_series, furthest, listed, narrow
from cudaup.resolve.drivers import Option
from cudaup.resolve.libraries import ANY, Libraries, Need

# Other packages take a while to publish wheels for a new Python.
_SETTLED_PYTHON = version("3.13")


@dataclass(frozen=True)
class Fit:
    build: Build
    python: Detected | None
    """Its path is empty where it comes from conda-forge."""
    own: Libraries
    """The libraries that it loads."""
    toolkit: Libraries | None
    """The machine's toolkit, for the framework that decides it."""
    passed_over: str | None = None
    """Why the build that would have been preferred will not do."""


def toolkit_sources(case: Case) -> tuple[Source, ...]:
    source = case.request.source
    if source != "auto":
        return (source,)
    return ("conda",) if case.request.prefix else ("host", "nvidia", "archive")


def candidates(case: Case, name: str, wish: Constraint) -> list[Build]:
    """The builds that the wish and the source allow, best first."""
    builds = case.catalog.builds(name)
    wanted = set(wish.specifier.filter({build.version for build in builds}, prereleases=True))
    if not wanted:
        raise Refusal(_no_release(case, name, wish), Stage.BUILD)
    rules = (_is_variant, _fits_cpu, _fits_source)
    allowed = narrow(
        [build for build in builds if build.version in wanted],
        [partial(rule, case, wish) for rule in rules],
        Stage.BUILD,
    )
    return sorted(allowed, key=lambda b: (b.version, b.variant is not None), reverse=True)


def choose(case: Case, driver: Option, builds: list[Build], *, leads: bool) -> Fit:
    refusals: list[tuple[Build, Refusal]] = []
    for build in builds:
        try:
            fit = _fit(case, driver, build, leads)
        except Refusal as refusal:
            refusals.append((build, refusal))
            continue
        first = [refusal for other, refusal in refusals if other.version == builds[0].version]
        return replace(fit, passed_over=str(furthest(first))) if first else fit
    # Of a release's builds, the last is the one that asks least of GPU and driver.
    _, nearest = max(reversed(refusals), key=lambda each: (each[1].depth, each[0].version))
    if builds[0].version.release[:2] == builds[-1].version.release[:2]:
        raise nearest
    wish = dict(case.request.frameworks)[name := builds[0].framework]
    raise Refusal(f"No release that {name}={wish} allows works here. {nearest}", *nearest.depth)


def _fit(case: Case, driver: Option, build: Build, leads: bool) -> Fit:
    rules = (_has_python, _has_kernels, _fits_host, _fits_jit)
    for position, rule in enumerate(rules, 10):
        if clause := rule(case, driver, build):
            raise Refusal(f"{build} {clause}.", Stage.BUILD, position)
    own = libraries.choose(case, driver, _need(case, build))
    toolkit = own if leads else None
    if leads and build.variant and not _wheels_suffice(case):
        toolkit = libraries.choose(case, driver, _beside(case, build, own))
    # Checked last: where all else fits, this is the reason that a person most needs to hear.
    for card in case.cards:
        if card.gpu.capability.major == build.broken_on:
            raise Refusal(
                f"{build} has no kernels for {card}, and compiling its PTX in their place is "
                "reported to fail there with INVALID_PTX or INVALID_HANDLE.",
                Stage.RECORD,
            )
    return Fit(build, next(iter(_pythons(case, build)), None), own, toolkit)


def _wheels_suffice(case: Case) -> bool:
    request = case.request
    return request.source == "wheels" or (request.source == "auto" and bool(request.prefix))


def _need(case: Case, build: Build) -> Need:
    return Need(
        who=str(build),
        sources=("wheels",) if build.variant else toolkit_sources(case),
        cuda=build.cuda,
        cudnn=build.cudnn,
        best_cuda=None if build.newest else build.cuda.low,
        best_cudnn=None if build.newest else build.cudnn.low,
        supplied=build.fixed or not build.pythons,
    )


def _beside(case: Case, build: Build, own: Libraries) -> Need:
    """A toolkit of the same major version can build extensions for the framework."""
    major = own.release.version.major
    return Need(
        who=f"A toolkit to go with {build}",
        sources=toolkit_sources(case),
        cuda=Span.parse(f"{major}.0-{major}"),
        cudnn=ANY,
        best_cuda=own.release.version,
        best_cudnn=version(own.cudnn.version) if own.cudnn else None,
    )


def _no_release(case: Case, name: str, wish: Constraint) -> str:
    known = sorted(map(version, case.catalog.versions(name)))
    date = case.catalog.table(name)["date"]
    return (
        f"No release with a GPU build matches {name}={wish}. The catalog of {date} has "
        f"{known[0]} to {known[-1]}: `cudaup catalog {name}` lists them, and "
        "`cudaup catalog --refresh` looks for newer ones."
    )


def _is_variant(case: Case, wish: Constraint, build: Build) -> str | None:
    digits = partial(re.sub, r"\D", "")  # cu12 is cuda12.
    if wish.variant is None or digits(wish.variant) == digits(build.variant or ""):
        return None
    siblings = (b for b in case.catalog.builds(build.framework) if b.version == build.version)
    has = listed(dict.fromkeys(sibling.variant for sibling in siblings))
    return f"{build.framework} {build.version} has no {wish.variant} build, only {has}."


def _fits_cpu(case: Case, wish: Constraint, build: Build) -> str | None:
    if build.arch == case.machine.arch:
        return None
    return f"{build.framework}={wish} has no GPU build for {case.machine.arch}."


def _fits_source(case: Case, wish: Constraint, build: Build) -> str | None:
    """TensorFlow can load a toolkit or wheels; the source says which."""
    if build.variant is None and case.request.source == "wheels":
        return (
            f"{build} cannot load CUDA from wheels, as cuda_source=wheels asks; 2.14 is the first."
        )
    if build.variant and build.framework == "tensorflow" and not _wheels_suffice(case):
        return f"{build} is to load the toolkit."
    return None


def _pythons(case: Case, build: Build) -> list[Detected]:
    fetched = [Detected(name, "") for name in case.catalog.pythons(case.machine.arch)[::-1]]
    fetched.sort(key=lambda found: max(version(found.version), _SETTLED_PYTHON))
    return [
        found
        for found in (*case.machine.pythons, *fetched)
        if (name := series(found.version)) in build.pythons
        and version(name) >= version("3.6")
        and allows_series(case.request.python, name)
    ]


def _has_python(case: Case, driver: Option, build: Build) -> str | None:
    if not build.pythons or _pythons(case, build):
        return None
    low = max(build.pythons.low or version("3.6"), version("3.6"))
    span = str(low) if low == build.pythons.high else f"{low} to {build.pythons.high}"
    if case.request.python:
        return (
            f"can be installed with Python {span}, and cuda_python={case.request.python} is another"
        )
    return f"needs Python {span}, which neither this machine nor conda-forge has"


def _has_kernels(case: Case, driver: Option, build: Build) -> str | None:
    for card in case.cards:
        capability = card.gpu.capability
        if not (build.code.runs_on(capability) or build.code.compiles_for(capability)):
            has = listed(build.code.binary)
            return f"has no kernels for {card}: it is compiled for {has}"
        # A release that nobody has looked into may have dropped what the newest CUDA has dropped.
        oldest = case.catalog.cudas[-1].capability.low
        if build.assumed and oldest and capability < oldest:
            return f"is newer than the catalog, and may have no kernels for {card}"
    return None


def _fits_host(case: Case, driver: Option, build: Build) -> str | None:
    needs_avx = {"tensorflow": build.version >= version("1.6"), "jax": True}.get(build.framework)
    if needs_avx and build.arch == "x86_64" and not case.machine.avx:
        return "needs a CPU with AVX, which this machine lacks"
    return libraries.lacks_glibc(case, build.glibc)


def _fits_jit(case: Case, driver: Option, build: Build) -> str | None:
    """A driver compiles only PTX that is no newer than itself."""
    for card in case.cards:
        if not build.code.runs_on(card.gpu.capability):
            built = next(cuda for cuda in case.catalog.cudas if cuda.version in build.cuda)
            if driver.branch < built.branch:
                return (
                    f"has only PTX for {card}. Compiling that needs driver {built.branch} or "
                    f"newer, and {driver.limit}"
                )
    return None
