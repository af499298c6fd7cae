"""From a source's list of packages to the drivers, toolkits and cuDNN builds that they make up."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatch

from cudaup.catalog import Catalog, Platform
from cudaup.catalog.packages import DriverKind
from cudaup.catalog.rows import series, version
from cudaup.errors import Reason
from cudaup.model.notation import VERSION
from cudaup.model.offers import Offers, OfferSource
from cudaup.model.stack import Component
from cudaup.resolve import package_names

Listing = Iterable[Sequence[str]]
"""A name and a version for each package. conda-forge's may add the CUDA that it depends on."""

CONDA_NAMES = ("cudatoolkit", "cuda-nvcc", "cuda-libraries-dev", "cuda-cupti", "cudnn")


def may_settle(reason: Reason) -> bool:
    """Tell whether a conflict may be only the catalog's ignorance of what a source carries."""
    codes = ("cuda-unavailable", "cudnn-unavailable", "cudnn-excluded", "driver-unavailable")
    return reason.code in codes and reason.fields.get("source") != "wheels"


def read(
    source: OfferSource, listing: Listing, platform: Platform | None, catalog: Catalog
) -> Offers:
    """Read a listing. Only a version of which every package is there counts."""
    if source == "conda":
        return _of_conda(listing)
    if source == "archive":
        return Offers(source, packages=frozenset())
    assert platform
    packages = frozenset((name, full.rpartition(":")[2]) for name, full, *_ in listing)
    releases = defaultdict(set)
    for name, full in packages:
        if re.fullmatch(VERSION, upstream := full.partition("-")[0], re.ASCII):
            releases[name].add(upstream)

    def shared(names: Iterable[str]) -> set[str]:
        return set.intersection(*(releases[name] for name in names))

    drivers = frozenset(
        (release, module)
        for (branch, module), names in _drivers(source, platform, catalog).items()
        for release in shared(names)
        if release.startswith(f"{branch}.")
    )
    if source == "distro":
        return Offers(source, drivers)
    toolkits = frozenset(
        release if series(release) == cuda else cuda
        for cuda, names in _toolkits(platform, catalog).items()
        if all(releases[name] for name in names)
        for release in releases[names[0]]
    )
    cudnns = frozenset(
        (build, str(cuda))
        for (major, cuda), names in _cudnns(platform, catalog).items()
        for build in shared(names)
        if build.startswith(f"{major}.")
        and has(packages, names, package_names.cudnn_pattern(build, cuda))
    )
    return Offers(source, drivers, toolkits, cudnns, packages)


def has(packages: frozenset[tuple[str, str]], names: Iterable[str], glob: str) -> bool:
    """Tell whether each of these names has a version that matches."""
    return all(any(n == name and fnmatch(full, glob) for n, full in packages) for name in names)


def names(source: OfferSource, platform: Platform, catalog: Catalog) -> list[str]:
    """List the packages that `read` looks for in a repository."""
    groups = [*_drivers(source, platform, catalog).values()]
    if source == "nvidia":
        groups += [*_toolkits(platform, catalog).values(), *_cudnns(platform, catalog).values()]
        builds = (b for name in catalog.components.names for b in catalog.components.builds(name))
        groups += [
            package_names.component(each, platform) for each in builds if each.source == "nvidia"
        ]
    return sorted({name for group in groups for name in group})


def is_expected(build: Component, platform: Platform, arch: str) -> bool:
    """Tell whether the catalog expects a component's build in NVIDIA's repository."""
    recipe, span = build.recipe, platform.nvidia(arch).cuda
    listed = any(fnmatch(platform.key, pattern) for pattern in recipe.platforms or ["*"])
    if not (span.low and listed and recipe.arch in ("", arch)):
        return False
    if build.cuda and "." not in build.cuda:
        return span.low.major <= int(build.cuda) <= (span.high or span.low).major
    return not build.cuda or build.cuda in span


def _drivers(
    source: OfferSource, platform: Platform, catalog: Catalog
) -> dict[tuple[int, str], list[str]]:
    """By branch and kernel module."""
    kind: DriverKind = "nvidia" if source == "nvidia" else "distro"
    found: dict[tuple[int, str], list[str]] = {}
    for branch in catalog.branches:
        row = package_names.driver_row(kind, branch.number, platform, catalog)
        for module in branch.modules:
            found[branch.number, module] = package_names.core_driver(row, branch.number, module)
    return found


def _toolkits(platform: Platform, catalog: Catalog) -> dict[str, list[str]]:
    return {
        cuda: package_names.toolkit(cuda, platform, catalog) for cuda in catalog.versions("cuda")
    }


def _cudnns(platform: Platform, catalog: Catalog) -> dict[tuple[int, int], list[str]]:
    """By the major versions of cuDNN and CUDA."""
    return {
        (row.since, cuda): package_names.cudnn(row.packages, cuda, platform)
        for row in catalog.packages.cudnn
        for cuda in {each.version.major for each in catalog.cudas}
    }


def _of_conda(listing: Listing) -> Offers:
    rows = [row for row in listing if re.fullmatch(VERSION, row[1], re.ASCII)]

    def versions(name: str) -> set[str]:
        return {row[1] for row in rows if row[0] == name}

    whole = set(map(series, versions("cuda-nvcc"))) & set(map(series, versions("cuda-cupti")))
    toolkits = {each for each in versions("cudatoolkit") if version(each).major < 12}
    toolkits |= {each for each in versions("cuda-libraries-dev") if series(each) in whole}
    cudnns = (row for row in rows if row[0] == "cudnn")
    pairs = ((row[1], span) for row in cudnns for span in _conda_span("".join(row[2:3])))
    return Offers("conda", toolkits=frozenset(toolkits), cudnns=frozenset(pairs))


def _conda_span(spec: str) -> Iterator[str]:
    """Read the CUDA that a cuDNN depends on: "10.2.*", "11.*" or ">=12.0,<13.0a0"."""
    if found := re.match(r"(>=)?(([0-9]{1,2})(\.[0-9]{1,2})?)", spec):
        yield f"{found[2]}-{found[3]}" if found[1] else found[2]
