"""Choosing a framework's build, its Python and its libraries, given the driver."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from cudaup.catalog.rows import FrameworkBuild, Span, series, version
from cudaup.errors import Reason
from cudaup.model.machine import Detected, Gpu
from cudaup.model.request import Constraint, Request
from cudaup.model.stack import Source
from cudaup.resolve import libraries
from cudaup.resolve.context import ResolveContext, allows_series
from cudaup.resolve.drivers import DriverCandidate
from cudaup.resolve.libraries import ANY, Libraries, LibraryRequirement
from cudaup.resolve.rejection import Rejection, Stage, filter_candidates, furthest

# Other packages take a while to publish wheels for a new Python.
_SETTLED_PYTHON = version("3.13")
_OLDEST_PYTHON = version("3.6")


@dataclass(frozen=True)
class FrameworkCandidate:
    build: FrameworkBuild
    python: Detected | None
    """Its path is empty where it comes from conda-forge."""
    libraries: Libraries
    """The CUDA and cuDNN that it loads."""
    toolkit: Libraries | None
    """The machine's toolkit, for the framework that decides it."""
    passed_over: Reason | None = None
    """Why the build that would have been preferred was rejected."""


def toolkit_sources(context: ResolveContext) -> tuple[Source, ...]:
    source = context.request.source
    if source != "auto":
        return (source,)
    return ("conda",) if context.request.prefix else ("host", "nvidia", "archive")


def allowed_builds(context: ResolveContext, name: str, asked: Constraint) -> list[FrameworkBuild]:
    """List the builds that the constraint, the CPU and the source allow, best first."""
    builds = context.catalog.builds(name)
    wanted = set(asked.specifier.filter({build.version for build in builds}, prereleases=True))
    if not wanted:
        reason = Reason(
            "unknown-release",
            "No release with a GPU build matches {framework}={asked}. The catalog of {date} has "
            "{oldest} to {newest}: `cudaup catalog {framework}` lists them, and "
            "`cudaup catalog --refresh` looks for newer ones.",
            framework=name,
            asked=asked,
            date=context.catalog.provenance(name).date,
            oldest=builds[-1].version,
            newest=builds[0].version,
        )
        raise Rejection(reason, Stage.BUILD)
    allowed = filter_candidates(
        [build for build in builds if build.version in wanted],
        [partial(rule, context, asked) for rule in (_is_variant, _fits_cpu, _fits_source)],
        Stage.BUILD,
    )
    return sorted(allowed, key=lambda b: (b.version, b.variant is not None), reverse=True)


def choose(
    context: ResolveContext,
    driver: DriverCandidate,
    builds: list[FrameworkBuild],
    *,
    picks_toolkit: bool,
) -> FrameworkCandidate:
    """Choose the first build that works with this driver, or raise Rejection."""
    rejections: list[tuple[FrameworkBuild, Rejection]] = []
    for build in builds:
        try:
            if reason := has_better_patch(context.devices, build, builds):
                raise Rejection(reason, Stage.BUILD)
            candidate = _candidate(context, driver, build, picks_toolkit)
        except Rejection as rejection:
            rejections.append((build, rejection))
            continue
        first = [rejection for other, rejection in rejections if other.version == builds[0].version]
        return replace(candidate, passed_over=furthest(first).reason) if first else candidate
    # Of a release's builds, the last is the one that asks least of GPU and driver.
    _, nearest = max(reversed(rejections), key=lambda each: (each[1].depth, each[0].version))
    if builds[0].version.release[:2] == builds[-1].version.release[:2]:
        raise nearest
    reason = nearest.reason.within(
        "No release that {framework}={constraint} allows works here. {reason}",
        framework=builds[0].framework,
        constraint=dict(context.request.frameworks)[builds[0].framework],
    )
    raise Rejection(reason, *nearest.depth)


def has_better_patch(
    gpus: Sequence[Gpu], build: FrameworkBuild, builds: Sequence[FrameworkBuild]
) -> Reason | None:
    """Pass over a patch release that has only PTX for these GPUs, if another has machine code."""

    def is_native(each: FrameworkBuild) -> bool:
        return all(each.archs.runs_on(gpu.capability) for gpu in gpus)

    same = (build.version.release[:2], build.variant)
    patches = (each for each in builds if (each.version.release[:2], each.variant) == same)
    if is_native(build) or not (better := next(filter(is_native, patches), None)):
        return None
    text = "{subject} has no machine code for this GPU, and {better} has."
    return Reason("no-kernels", text, subject=build, better=better)


def _candidate(
    context: ResolveContext, driver: DriverCandidate, build: FrameworkBuild, picks_toolkit: bool
) -> FrameworkCandidate:
    rules = (_has_python, _has_kernels, _fits_host, _fits_jit)
    for position, rule in enumerate(rules, 10):  # After the rules of allowed_builds.
        if reason := rule(context, driver, build):
            raise Rejection(reason, Stage.BUILD, position)
    own = libraries.choose(context, driver, _own_requirement(context, build))
    toolkit = own if picks_toolkit else None
    if picks_toolkit and build.variant and not wheels_suffice(context.request):
        toolkit = libraries.choose(context, driver, _toolkit_requirement(context, build, own))
    # Checked last: where all else fits, this is the reason that a person most needs to hear.
    for gpu in context.gpus:
        if gpu.capability.major == build.broken_on:
            reason = Reason(
                "known-failure",
                "{subject} has no kernels for the {gpu}, and compiling its PTX in their place is "
                "reported to fail there with INVALID_PTX or INVALID_HANDLE.",
                subject=build,
                gpu=gpu,
            )
            raise Rejection(reason, Stage.KNOWN_FAILURE)
    return FrameworkCandidate(build, next(iter(_pythons(context, build)), None), own, toolkit)


def wheels_suffice(request: Request) -> bool:
    """Tell whether NVIDIA's wheels do without a toolkit, as they do by default in a prefix."""
    return request.source == "wheels" or (request.source == "auto" and bool(request.prefix))


def _own_requirement(context: ResolveContext, build: FrameworkBuild) -> LibraryRequirement:
    return LibraryRequirement(
        needed_by=str(build),
        sources=("wheels",) if build.variant else toolkit_sources(context),
        cuda=build.cuda,
        cudnn=build.cudnn,
        best_cuda=None if build.newest else build.cuda.low,
        best_cudnn=None if build.newest else build.cudnn.low,
        bundled=build.fixed or not build.pythons,
    )


def _toolkit_requirement(
    context: ResolveContext, build: FrameworkBuild, own: Libraries
) -> LibraryRequirement:
    """Ask for a toolkit of the same major version, which can build extensions for it."""
    major = own.release.version.major
    return LibraryRequirement(
        needed_by=f"A toolkit to go with {build}",
        sources=toolkit_sources(context),
        cuda=Span.parse(f"{major}.0-{major}"),
        cudnn=ANY,
        best_cuda=own.release.version,
        best_cudnn=version(own.cudnn.version) if own.cudnn else None,
    )


def _is_variant(context: ResolveContext, asked: Constraint, build: FrameworkBuild) -> Reason | None:
    digits = partial(re.sub, r"\D", "")  # cu12 is cuda12.
    if asked.variant is None or digits(asked.variant) == digits(build.variant or ""):
        return None
    siblings = (b for b in context.catalog.builds(build.framework) if b.version == build.version)
    return Reason(
        "no-such-variant",
        "{framework} {version} has no {variant} build, only {available}.",
        framework=build.framework,
        version=build.version,
        variant=asked.variant,
        available=list(dict.fromkeys(sibling.variant for sibling in siblings)),
    )


def _fits_cpu(context: ResolveContext, asked: Constraint, build: FrameworkBuild) -> Reason | None:
    if build.arch == context.machine.arch:
        return None
    return Reason(
        "no-build-for-cpu",
        "{framework}={asked} has no GPU build for {arch}.",
        framework=build.framework,
        asked=asked,
        arch=context.machine.arch,
    )


def _fits_source(
    context: ResolveContext, asked: Constraint, build: FrameworkBuild
) -> Reason | None:
    """Check a build against the source, which says if TensorFlow loads a toolkit or wheels."""
    if build.variant is None and context.request.source == "wheels":
        return Reason(
            "needs-toolkit",
            "{subject} cannot load CUDA from wheels, as cuda_source=wheels asks; "
            "2.14 is the first.",
            subject=build,
        )
    if build.variant and build.framework == "tensorflow" and not wheels_suffice(context.request):
        return Reason("needs-toolkit", "{subject} is to load the toolkit.", subject=build)
    return None


def _pythons(context: ResolveContext, build: FrameworkBuild) -> list[Detected]:
    """List the Pythons that suit a build: the host's own, then conda-forge's."""
    names = context.catalog.pythons(context.machine.arch)
    fetched = [Detected(name, "") for name in reversed(names)]
    fetched.sort(key=lambda found: max(version(found.version), _SETTLED_PYTHON))
    # torch.compile and cpp_extension include Python.h, which conda-forge's Pythons always have.
    own = [
        Detected(found.version, "")
        if build.framework == "torch" and not found.headers and found.version in names
        else found
        for found in context.machine.pythons
    ]
    suitable = (
        found
        for found in (*own, *fetched)
        if (name := series(found.version)) in build.pythons
        and version(name) >= _OLDEST_PYTHON
        and allows_series(context.request.python, name)
    )
    return sorted(suitable, key=lambda found: series(found.version) == build.partial_python)


def _has_python(
    context: ResolveContext, driver: DriverCandidate, build: FrameworkBuild
) -> Reason | None:
    if not build.pythons or _pythons(context, build):
        return None
    low = max(build.pythons.low or _OLDEST_PYTHON, _OLDEST_PYTHON)
    pythons = str(low) if low == build.pythons.high else f"{low} to {build.pythons.high}"
    if context.request.python:
        return Reason(
            "python-excluded",
            "{subject} can be installed with Python {pythons}, and cuda_python={asked} is another.",
            subject=build,
            pythons=pythons,
            asked=context.request.python,
        )
    return Reason(
        "python-unavailable",
        "{subject} needs Python {pythons}, which neither this machine nor conda-forge has.",
        subject=build,
        pythons=pythons,
    )


def _has_kernels(
    context: ResolveContext, driver: DriverCandidate, build: FrameworkBuild
) -> Reason | None:
    for gpu in context.gpus:
        if not (build.archs.runs_on(gpu.capability) or build.archs.compiles_for(gpu.capability)):
            return Reason(
                "no-kernels",
                "{subject} has no kernels for the {gpu}: it is compiled for {compiled}.",
                subject=build,
                gpu=gpu,
                compiled=build.archs.binary,
            )
        # A release that nobody has looked into may have dropped what the newest CUDA has dropped.
        oldest = context.catalog.cudas[-1].capability.low
        if build.assumed and oldest and gpu.capability < oldest:
            return Reason(
                "unknown-kernels",
                "{subject} is newer than the catalog, and may have no kernels for the {gpu}.",
                subject=build,
                gpu=gpu,
            )
    return None


def _fits_host(
    context: ResolveContext, driver: DriverCandidate, build: FrameworkBuild
) -> Reason | None:
    needs_avx = {"tensorflow": build.version >= version("1.6"), "jax": True}.get(build.framework)
    if needs_avx and build.arch == "x86_64" and not context.machine.avx:
        return Reason(
            "no-avx", "{subject} needs a CPU with AVX, which this machine lacks.", subject=build
        )
    return libraries.check_glibc(context, build, build.glibc)


def _fits_jit(
    context: ResolveContext, driver: DriverCandidate, build: FrameworkBuild
) -> Reason | None:
    """Check that the driver can compile the build's PTX, which must be no newer than itself."""
    for gpu in context.gpus:
        if not build.archs.runs_on(gpu.capability):
            built = next(
                (each for each in context.catalog.cudas if each.version in build.cuda), None
            )
            if built and driver.branch < built.branch:
                return Reason(
                    "driver-too-old-for-ptx",
                    "{subject} has only PTX for the {gpu}. Compiling that needs driver {needed} "
                    "or newer. {limit}",
                    subject=build,
                    gpu=gpu,
                    needed=built.branch,
                    limit=driver.limit,
                )
    return None
