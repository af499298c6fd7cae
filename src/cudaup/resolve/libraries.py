"""Choosing a CUDA release and a cuDNN build: what each source carries, the rules, the order."""

from dataclasses import dataclass
from functools import partial

from packaging.version import InvalidVersion, Version

from cudaup.catalog.rows import Cuda, Span, series, version
from cudaup.errors import Reason
from cudaup.model.machine import Detected
from cudaup.model.stack import SOURCE_NAMES, Library, Source
from cudaup.resolve.context import ResolveContext, allows_series, patch_of
from cudaup.resolve.drivers import DriverCandidate
from cudaup.resolve.rejection import Rejection, Stage, filter_candidates, furthest

ANY = Span.parse("0-")


@dataclass(frozen=True)
class LibraryRequirement:
    """The CUDA and cuDNN that something accepts and prefers, and where they may come from."""

    needed_by: str
    """Such as "TensorFlow 2.15.1"; empty where no framework is named."""
    sources: tuple[Source, ...]
    cuda: Span = ANY
    cudnn: Span = ANY
    """Empty where no cuDNN is wanted."""
    best_cuda: Version | None = None
    """The nearest to this is best; if None, the newest that the driver fully supports."""
    best_cudnn: Version | None = None
    bundled: bool = False
    """The framework fetches its own libraries, so no source has to carry them."""


@dataclass(frozen=True)
class Libraries:
    release: Cuda
    cuda: Library
    cudnn: Library | None


def choose(
    context: ResolveContext, driver: DriverCandidate, wanted: LibraryRequirement
) -> Libraries:
    """Choose the best CUDA for which there is also a cuDNN, or raise Rejection."""
    rejections = []
    releases = _cuda_candidates(context, driver, wanted)
    found = [(each, cuda) for each in releases if (cuda := _find_cuda(context, wanted, each))]
    if found[0][1].source == "archive" and _prefers_repository_cuda(context, releases[0]):
        found.sort(key=lambda each: each[1].source == "archive")
    for release, cuda in found:
        try:
            cudnn = _choose_cudnn(context, driver, wanted, release) if wanted.cudnn else None
            return Libraries(release, cuda, cudnn)
        except Rejection as rejection:
            rejections.append(rejection)
    raise furthest(rejections)


def check_kernels(context: ResolveContext, subject: str, span: Span, newest: bool) -> Reason | None:
    """Check that a library has kernels for every GPU. Only the `newest` gets an unknown one.

    Kernels for 8.0 also run on 8.6 and 8.9, but on no later major version.
    """
    assert span.low and span.high
    for gpu in context.gpus:
        fits = span.low <= gpu.capability and gpu.capability.major <= span.high.major
        if not (fits if gpu.known else newest):
            return Reason(
                "no-kernels", "{subject} has no kernels for the {gpu}.", subject=subject, gpu=gpu
            )
    return None


def check_glibc(context: ResolveContext, subject: object, needed: Version) -> Reason | None:
    glibc = context.machine.glibc
    if glibc is None or glibc >= needed:
        return None
    return Reason(
        "glibc-too-old",
        "{subject} needs glibc {needed}, and this machine has {glibc}.",
        subject=subject,
        needed=needed,
        glibc=glibc,
    )


def cudnn_floor(context: ResolveContext, cuda: Cuda, cudnn: Library) -> str:
    """Find the oldest driver that NVIDIA supports a cuDNN build on."""
    floors = dict(context.catalog.cudnn(version(cudnn.version)).drivers)
    return floors.get(cuda.version.major, cuda.floor)


def replaces_cudnn(context: ResolveContext, build: Version, cuda: Cuda) -> bool:
    """Tell whether a build's packages would displace a cuDNN, which no rollback could restore."""
    return any(
        found.path.startswith("/usr/lib")
        and not (f"{build}.".startswith(f"{found.version}.") and found.cuda == cuda.version.major)
        for found in context.machine.cudnns
    )


def _cuda_candidates(
    context: ResolveContext, driver: DriverCandidate, wanted: LibraryRequirement
) -> list[Cuda]:
    explain = partial(_with_requirement, wanted.needed_by, "CUDA", wanted.cuda)
    releases = [cuda for cuda in context.catalog.cudas if cuda.version in wanted.cuda]
    if not releases:
        reason = Reason("unknown-cuda", "The catalog has no such release.")
        raise Rejection(explain(reason), Stage.CUDA)
    releases.sort(key=partial(_cuda_rank, context, driver, wanted))

    def is_allowed(cuda: Cuda) -> Reason | None:
        asked = context.request.cuda
        if allows_series(asked, str(cuda.version)):
            return None
        if wanted.cuda == ANY:
            text = "cuda={asked} matches no release; `cudaup catalog cuda` lists them."
            return Reason("unknown-cuda", text, asked=asked)
        return Reason("cuda-excluded", "cuda={asked} asks for another.", asked=asked)

    def has_kernels(cuda: Cuda) -> Reason | None:
        return check_kernels(context, str(cuda), cuda.capability, _is_newest_major(context, cuda))

    def fits_glibc(cuda: Cuda) -> Reason | None:
        return check_glibc(context, cuda, cuda.glibc)

    def fits_driver(cuda: Cuda) -> Reason | None:
        return _check_driver(driver, cuda, cuda.floor)

    def is_available(cuda: Cuda) -> Reason | None:
        if _find_cuda(context, wanted, cuda):
            return None
        patch = patch_of(context.request.cuda)
        reason = Reason(
            "cuda-unavailable",
            "{subject} is not known to be in {sources}.",
            subject=f"CUDA {patch}" if patch else cuda,
            source=wanted.sources[-1],
            sources=_describe_sources(context, wanted.sources),
        )
        if patch and "nvidia" in wanted.sources and (present := _on_host(context, cuda)):
            return reason.within(
                "The packages of {subject} would replace the {present} in {path}, and it is not "
                "known to be in NVIDIA's archives. Remove that toolkit first.",
                present=present.version,
                path=present.path,
            )
        patches = sorted(e for source in wanted.sources for e in _patches(context, source, cuda))
        return reason.within("{reason} There is {others}.", others=patches) if patches else reason

    rules = (is_allowed, has_kernels, fits_glibc, fits_driver, is_available)
    return list(filter_candidates(releases, rules, Stage.CUDA, explain))


def _cuda_rank(
    context: ResolveContext, driver: DriverCandidate, wanted: LibraryRequirement, cuda: Cuda
) -> tuple[object, ...]:
    """Rank a release; the least is best."""
    number = cuda.version.major * 100 + cuda.version.minor
    predates_gpu = any(
        (gpu.architecture.cuda or cuda.version) > cuda.version for gpu in context.gpus
    )
    if wanted.best_cuda:
        older = cuda.version < wanted.best_cuda
        return (predates_gpu, older, -number if older else number)
    absent = not ("host" in wanted.sources and _on_host(context, cuda))
    ahead = cuda.branch > driver.branch
    return (predates_gpu, absent, ahead, number if ahead else -number)


def _find_cuda(context: ResolveContext, wanted: LibraryRequirement, cuda: Cuda) -> Library | None:
    """Find a release in the first of the sources that has it."""
    source = next((each for each in wanted.sources if _carries(context, wanted, each, cuda)), None)
    if source == "host" and (present := _on_host(context, cuda)):
        patch = present.version if present.version == patch_of(context.request.cuda) else None
        return Library(str(cuda.version), source, present.path, patch)
    patch = patch_of(context.request.cuda) if source != "wheels" else None
    return source and Library(str(cuda.version), source, patch=patch)


def _carries(
    context: ResolveContext, wanted: LibraryRequirement, source: Source, cuda: Cuda
) -> bool:
    patch, present = patch_of(context.request.cuda), _on_host(context, cuda)
    # Of a toolkit that no package installed, only the major and minor are known.
    is_other = bool(patch and present and present.version not in (patch, str(cuda.version)))
    match source:
        case "host":
            return bool(present) and not is_other
        case "nvidia" if is_other or not context.repository:
            return False
        case "nvidia" | "conda" if (seen := context.machine.offers_of(source).toolkits) is not None:
            return patch in seen if patch else str(cuda.version) in map(series, seen)
        case "nvidia":
            return bool(context.repository and cuda.version in context.repository.cuda)
        case "archive" if patch:
            return patch in _patches(context, source, cuda)
        case "archive":
            return bool(context.catalog.archives.cuda(str(cuda.version), context.machine.arch))
        case "conda":
            return bool(context.catalog.cudnn_builds(source, cuda.version, context.machine.arch))
        case "wheels":
            return wanted.bundled or bool(cuda.wheels)
        case "none":
            return False


def _patches(context: ResolveContext, source: Source, cuda: Cuda) -> set[str]:
    """List the exact releases of a toolkit that a source is known to have."""
    name = str(cuda.version)
    if source == "nvidia" or source == "conda":
        return {e for e in context.machine.offers_of(source).toolkits or () if series(e) == name}
    patch = source == "archive" and context.catalog.archives.patch(name, context.machine.arch)
    return {patch} if patch else set()


def _prefers_repository_cuda(context: ResolveContext, cuda: Cuda) -> bool:
    """Tell whether the repository's nearest release is better than this one's archive.

    So it is where the repository lacks a release that it should have, or a mirror lacks archives.
    """
    seen, repository = context.machine.offers_of("nvidia").toolkits, context.repository
    if seen is None or not repository:
        return False
    if _lacks_archives(context):
        return True
    return cuda.version in repository.cuda and str(cuda.version) not in map(series, seen)


def _prefers_repository_cudnn(context: ResolveContext, build: str) -> bool:
    seen, repository = context.machine.offers_of("nvidia").cudnns, context.repository
    if not (seen and repository):
        return False
    expected = repository.cudnn or Span(min(version(each) for each, _ in seen))
    return build in expected or _lacks_archives(context)


def _lacks_archives(context: ResolveContext) -> bool:
    return context.machine.offers_of("archive").packages is not None


def _on_host(context: ResolveContext, cuda: Cuda) -> Detected | None:
    toolkits = context.machine.toolkits
    return next((each for each in toolkits if series(each.version) == str(cuda.version)), None)


def _choose_cudnn(
    context: ResolveContext, driver: DriverCandidate, wanted: LibraryRequirement, cuda: Cuda
) -> Library:
    explain = partial(_with_requirement, wanted.needed_by, "cuDNN", wanted.cudnn)
    # A repository without cuDNN still has a toolkit worth taking.
    sources = (*wanted.sources, "archive") if wanted.sources == ("nvidia",) else wanted.sources
    builds = [
        build
        for source in sources
        for build in _cudnn_builds(context, wanted, cuda, source)
        if build.version in wanted.cudnn
    ]
    if not builds:
        reason = Reason(
            "cudnn-unavailable",
            "There is no suitable cuDNN for CUDA {cuda} in {sources}.",
            cuda=cuda.version,
            sources=_describe_sources(context, sources),
            source=sources[-1],
        )
        raise Rejection(explain(reason), Stage.CUDNN)
    builds.sort(key=partial(_cudnn_rank, wanted))

    def is_allowed(build: Library) -> Reason | None:
        asked = context.request.cudnn
        if asked is None or asked.allows(build.version):
            return None
        near = {each.version for each in builds if allows_series(asked, series(each.version))}
        return Reason(
            "cudnn-excluded",
            "cudnn={asked} is not among the builds for CUDA {cuda} here: {available}.",
            asked=asked,
            cuda=cuda.version,
            source=sources[-1],
            available=sorted(near or {series(each.version) for each in builds}, key=version),
        )

    def has_kernels(build: Library) -> Reason | None:
        cudnn = context.catalog.cudnn(version(build.version))
        return check_kernels(context, str(cudnn), cudnn.capability, _is_newest_major(context, cuda))

    def fits_glibc(build: Library) -> Reason | None:
        cudnn = context.catalog.cudnn(version(build.version))
        # conda-forge builds its newer cuDNN packages against a newer glibc than the wheels.
        rebuilt = build.source == "conda" and cudnn.glibc.minor > 17
        return check_glibc(context, cudnn, version("2.28") if rebuilt else cudnn.glibc)

    def fits_driver(build: Library) -> Reason | None:
        # A framework that pins its cuDNN is in use on older drivers. That gets a warning.
        floor = cuda.floor if wanted.bundled else cudnn_floor(context, cuda, build)
        return _check_driver(driver, context.catalog.cudnn(version(build.version)), floor)

    rules = (is_allowed, has_kernels, fits_glibc, fits_driver)
    best, *others = filter_candidates(builds, rules, Stage.CUDNN, explain)
    if best.source == "archive" and _prefers_repository_cudnn(context, best.version):
        return next((each for each in others if each.source == "nvidia"), best)
    return best


def _cudnn_builds(
    context: ResolveContext, wanted: LibraryRequirement, cuda: Cuda, source: Source
) -> list[Library]:
    if wanted.bundled:
        return [Library(str(wanted.cudnn.low), source)]
    if source == "host":
        # Where the host does not tell which CUDA its cuDNN is for, no framework is bet on it.
        majors = (cuda.version.major,) if wanted.needed_by else (cuda.version.major, None)
        found = [each for each in context.machine.cudnns if each.cuda in majors]
        return [
            Library(each.version, source, each.path) for each in found if _is_version(each.version)
        ]
    builds = context.catalog.cudnn_builds(source, cuda.version, context.machine.arch)
    seen = None
    if source == "conda" or (source == "nvidia" and context.repository):
        seen = context.machine.offers_of(source).cudnns
    if seen is not None:
        builds = sorted({version(b) for b, span in seen if cuda.version in Span.parse(span)})
    elif source == "nvidia":
        repository = context.repository
        oldest = repository.cuda.low if repository else None
        if not (repository and oldest and cuda.version.major >= oldest.major):
            return []
        builds = [build for build in builds if build in repository.cudnn]
    if source == "nvidia":
        builds = [build for build in builds if not replaces_cudnn(context, build, cuda)]
    return [Library(str(build), source) for build in builds]


def _cudnn_rank(wanted: LibraryRequirement, build: Library) -> tuple[object, ...]:
    """Rank a build; the least is best."""
    major, minor, patch, revision, *_ = (*version(build.version).release, 0, 0, 0)
    number = major * 100 + minor
    fallback = build.source not in wanted.sources
    best = wanted.best_cudnn
    older = best is None or (major, minor) < (best.major, best.minor)
    nearness = -number if older else number
    return (build.source != "host", fallback, older, nearness, -patch, -revision)


def _check_driver(driver: DriverCandidate, subject: object, floor: str) -> Reason | None:
    if version(driver.version) >= version(floor):
        return None
    return Reason(
        "driver-too-old",
        "{subject} needs driver {needed} or newer. {limit}",
        subject=subject,
        needed=floor,
        limit=driver.limit,
    )


def _with_requirement(needed_by: str, library: str, span: Span, reason: Reason) -> Reason:
    """Lead a reason with what a framework needs, if it is particular."""
    if not needed_by or span == ANY:
        return reason
    low = series(str(span.low))
    if span.high is None:
        versions = f"{low} or later"
    elif len(span.high.release) == 1:
        versions = f"{low} or a later {span.high}.x"
    else:
        versions = low if span.low == span.high else f"{low} to {span.high}"
    return reason.within(
        "{needed_by} needs {library} {versions}. {reason}",
        needed_by=needed_by,
        library=library,
        versions=versions,
    )


def _is_newest_major(context: ResolveContext, cuda: Cuda) -> bool:
    return cuda.version.major == context.catalog.cudas[-1].version.major


def _describe_sources(context: ResolveContext, sources: tuple[Source, ...]) -> str:
    names = " or ".join(SOURCE_NAMES[source] for source in sources if source != "host")
    return f"{names} for {context.machine.os if 'nvidia' in sources else context.machine.arch}"


def _is_version(text: str) -> bool:
    try:
        return bool(version(text))
    except InvalidVersion:
        return False
