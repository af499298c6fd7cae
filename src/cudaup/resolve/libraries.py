"""Choosing a CUDA release and a cuDNN build: what each source carries, the rules, the order."""

from dataclasses import dataclass
from functools import partial

from packaging.version import InvalidVersion, Version

from cudaup.catalog.rows import Cuda, Span, series, version
from cudaup.model.stack import Library, Source
from cudaup.resolve.case import Case, Refusal, Stage, allows_series, furthest, listed, narrow
from cudaup.resolve.drivers import Option

ANY = Span.parse("0-")
SOURCE_NAMES = {
    "nvidia": "NVIDIA's repository",
    "archive": "NVIDIA's archives",
    "conda": "conda-forge",
    "wheels": "NVIDIA's wheels",
    "host": "this machine",
    "distro": "the distro",
    "bundle": "its maker's installer",
    "unpacked": "NVIDIA's packages, unpacked",
}


@dataclass(frozen=True)
class Need:
    """What a pair of libraries is wanted for."""

    who: str
    """The subject of "needs CUDA 12.2"; empty where no framework is named."""
    sources: tuple[Source, ...]
    cuda: Span = ANY
    cudnn: Span = ANY
    """Empty where no cuDNN is wanted."""
    best_cuda: Version | None = None
    """The nearest to this is best; if None, the newest that the driver fully supports."""
    best_cudnn: Version | None = None
    supplied: bool = False
    """The framework sees to its own libraries, so no source has to carry them."""


@dataclass(frozen=True)
class Libraries:
    release: Cuda
    cuda: Library
    cudnn: Library | None


def choose(case: Case, driver: Option, need: Need) -> Libraries:
    releases = [cuda for cuda in case.catalog.cudas if cuda.version in need.cuda]
    if not releases:
        raise Refusal(f"{need.who} needs CUDA {need.cuda}, which the catalog lacks.", Stage.CUDA)
    releases.sort(key=partial(_cuda_rank, case, driver, need))
    rules = (_cuda_is_wanted, _cuda_has_kernels, _cuda_fits_glibc, _cuda_fits_driver, _has_cuda)
    releases = list(
        narrow(
            releases,
            [partial(rule, case, driver, need) for rule in rules],
            Stage.CUDA,
            lambda cuda, clause: _sentence(need.who, "CUDA", need.cuda, cuda.version, clause),
        )
    )
    refusals = []
    for release in releases:
        part = _cuda_part(case, need, release)
        assert part
        try:
            cudnn = _cudnn(case, driver, need, release) if need.cudnn else None
            return Libraries(release, part, cudnn)
        except Refusal as refusal:
            refusals.append(refusal)
    raise furthest(refusals)


def _sentence(who: str, what: str, span: Span, subject: Version, clause: str) -> str:
    """A clause that starts with ", and" is about the whole need; any other, about `subject`."""
    needs = f"{who} needs {what} {_span(span)}" if who and span != ANY else ""
    if clause.startswith(","):
        return f"{needs}{clause}.".removeprefix(", and ")
    if needs and span.low == span.high:
        return f"{needs}, which {clause}."
    return f"{needs}. {what} {series(str(subject))} {clause}.".removeprefix(". ")


def _span(span: Span) -> str:
    low = series(str(span.low))
    if span.high and len(span.high.release) == 1:
        return f"{low} or a later {span.high}.x"
    return low if span.low == span.high else f"{low} to {span.high}"


def _cuda_rank(case: Case, driver: Option, need: Need, cuda: Cuda) -> tuple[object, ...]:
    number = cuda.version.major * 100 + cuda.version.minor
    predates_gpu = any(
        (card.architecture.cuda or cuda.version) > cuda.version for card in case.cards
    )
    if need.best_cuda:
        older = cuda.version < need.best_cuda
        return (predates_gpu, older, -number if older else number)
    absent = not ("host" in need.sources and _on_host(case, cuda))
    ahead = cuda.branch > driver.branch
    return (predates_gpu, absent, ahead, number if ahead else -number)


def _cuda_is_wanted(case: Case, driver: Option, need: Need, cuda: Cuda) -> str | None:
    if allows_series(case.request.cuda, str(cuda.version)):
        return None
    if need.cuda == ANY:
        return (
            f", and cuda={case.request.cuda} matches no release; `cudaup catalog cuda` lists them"
        )
    return f", and cuda={case.request.cuda} asks for another"


def _cuda_has_kernels(case: Case, driver: Option, need: Need, cuda: Cuda) -> str | None:
    return lacks_kernels(case, cuda.capability, cuda.version.major == _newest_major(case))


def _cuda_fits_glibc(case: Case, driver: Option, need: Need, cuda: Cuda) -> str | None:
    return lacks_glibc(case, cuda.glibc)


def _cuda_fits_driver(case: Case, driver: Option, need: Need, cuda: Cuda) -> str | None:
    return _lacks_driver(driver, cuda.floor)


def _has_cuda(case: Case, driver: Option, need: Need, cuda: Cuda) -> str | None:
    return (
        None
        if _cuda_part(case, need, cuda)
        else f"is not known to be in {_places(case, need.sources)}"
    )


def _cuda_part(case: Case, need: Need, cuda: Cuda) -> Library | None:
    source = next((source for source in need.sources if _carries(case, need, source, cuda)), None)
    path = _on_host(case, cuda) if source == "host" else None
    return source and Library(str(cuda.version), source, path)


def _carries(case: Case, need: Need, source: Source, cuda: Cuda) -> bool:
    match source:
        case "host":
            return bool(_on_host(case, cuda))
        case "nvidia":
            return bool(case.repository and cuda.version in case.repository.cuda)
        case "archive":
            return case.catalog.has_archive(cuda.version, case.machine.arch)
        case "conda":
            return bool(case.catalog.cudnn_builds(source, cuda.version, case.machine.arch))
        case "wheels":
            return need.supplied or bool(cuda.wheels)


def _on_host(case: Case, cuda: Cuda) -> str | None:
    name = str(cuda.version)
    return next(
        (found.path for found in case.machine.toolkits if series(found.version) == name), None
    )


def _cudnn(case: Case, driver: Option, need: Need, cuda: Cuda) -> Library:
    # A repository without cuDNN still has a toolkit worth taking.
    sources = (*need.sources, "archive") if need.sources == ("nvidia",) else need.sources
    parts = [
        part
        for source in sources
        for part in _cudnn_parts(case, need, cuda, source)
        if part.version in need.cudnn
    ]
    if not parts:
        where = f"for CUDA {cuda.version} in {_places(case, sources)}"
        if need.cudnn == ANY:
            raise Refusal(f"There is no cuDNN {where}.", Stage.CUDNN)
        text = f"{need.who} needs cuDNN {_span(need.cudnn)}, and there is none {where}."
        raise Refusal(text, Stage.CUDNN)
    parts.sort(key=partial(_cudnn_rank, need))

    def is_wanted(part: Library) -> str | None:
        wish = case.request.cudnn
        if wish is None or wish.allows(part.version):
            return None
        near = {each.version for each in parts if allows_series(wish, series(each.version))}
        offered = listed(sorted(near or {series(each.version) for each in parts}, key=version))
        return f", and cudnn={wish} is not among the builds for CUDA {cuda.version} here: {offered}"

    def has_kernels(part: Library) -> str | None:
        span = case.catalog.cudnn(version(part.version)).capability
        return lacks_kernels(case, span, cuda.version.major == _newest_major(case))

    def fits_glibc(part: Library) -> str | None:
        # conda-forge builds its newer cuDNN packages against a newer glibc than the wheels.
        glibc = case.catalog.cudnn(version(part.version)).glibc
        return lacks_glibc(
            case, version("2.28") if part.source == "conda" and glibc.minor > 17 else glibc
        )

    def fits_driver(part: Library) -> str | None:
        floors = dict(case.catalog.cudnn(version(part.version)).drivers)
        return _lacks_driver(driver, floors.get(cuda.version.major, cuda.floor))

    return narrow(
        parts,
        (is_wanted, has_kernels, fits_glibc, fits_driver),
        Stage.CUDNN,
        lambda part, clause: _sentence(
            need.who, "cuDNN", need.cudnn, version(part.version), clause
        ),
    )[0]


def _cudnn_parts(case: Case, need: Need, cuda: Cuda, source: Source) -> list[Library]:
    if need.supplied:
        return [Library(str(need.cudnn.low), source)]
    if source == "host":
        # Where the host does not tell which CUDA its cuDNN is for, no framework is bet on it.
        majors = (cuda.version.major,) if need.who else (cuda.version.major, None)
        found = [each for each in case.machine.cudnns if each.cuda in majors]
        return [
            Library(each.version, source, each.path) for each in found if _is_version(each.version)
        ]
    builds = case.catalog.cudnn_builds(source, cuda.version, case.machine.arch)
    if source == "nvidia":
        repository = case.repository
        if (
            not (repository and repository.cuda.low)
            or cuda.version.major < repository.cuda.low.major
        ):
            return []
        builds = [
            build
            for build in builds
            if build in repository.cudnn and not replaces(case, build, cuda)
        ]
    return [Library(str(build), source) for build in builds]


def replaces(case: Case, build: Version, cuda: Cuda) -> bool:
    """Whether its packages would displace a cuDNN, to which no rollback could then return."""
    return any(
        found.path.startswith("/usr/lib")
        and not (f"{build}.".startswith(f"{found.version}.") and found.cuda == cuda.version.major)
        for found in case.machine.cudnns
    )


def _cudnn_rank(need: Need, part: Library) -> tuple[object, ...]:
    major, minor, patch, *_ = (*version(part.version).release, 0, 0)
    number = major * 100 + minor
    fallback = part.source not in need.sources
    best = need.best_cudnn
    older = best is None or (major, minor) < (best.major, best.minor)
    return (part.source != "host", fallback, older, -number if older else number, -patch)


def lacks_kernels(case: Case, span: Span, newest: bool) -> str | None:
    """A library's kernels for 8.0 also run on 8.6 and 8.9, but on no later major version."""
    assert span.low and span.high
    for card in case.cards:
        capability = card.gpu.capability
        fits = span.low <= capability and capability.major <= span.high.major
        if not (fits if card.gpu.known else newest):
            return f"has no kernels for {card}"
    return None


def lacks_glibc(case: Case, needed: Version) -> str | None:
    glibc = case.machine.glibc
    return (
        f"needs glibc {needed}, and this machine has {glibc}" if glibc and glibc < needed else None
    )


def _lacks_driver(driver: Option, floor: str) -> str | None:
    if version(driver.version) < version(floor):
        return f"needs driver {floor} or newer, and {driver.limit}"
    return None


def _newest_major(case: Case) -> int:
    return case.catalog.cudas[-1].version.major


def _places(case: Case, sources: tuple[Source, ...]) -> str:
    names = " or ".join(SOURCE_NAMES[source] for source in sources if source != "host")
    return f"{names} for {case.machine.os if 'nvidia' in sources else case.machine.arch}"


def _is_version(text: str) -> bool:
    try:
        return bool(version(text))
    except InvalidVersion:
        return False
