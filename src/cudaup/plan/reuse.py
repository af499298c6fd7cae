"""Steers the resolver towards the Pythons, toolkits and builds that are already installed."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import filterfalse

from cudaup.errors import Conflict
from cudaup.model.host import Host
from cudaup.model.installed import Environment, Installed, Toolkit, named
from cudaup.model.machine import Detected, Machine
from cudaup.model.offers import Offers, OfferSource
from cudaup.model.packages import PackageSet
from cudaup.model.request import Request
from cudaup.model.stack import Framework, Stack
from cudaup.plan import integrity, remembered


def without_unused_packages(host: Host) -> Host:
    """Hide the CUDA and cuDNN that an interrupted or undone run left out of use.

    The resolver would take them for the host's own, and neither finish nor repair them.
    """
    names = host.record.package_names
    ours = {name: host.packages[name].version for name in names if name in host.packages}
    in_use = host.installed.toolkits

    def is_unused_toolkit(found: Detected) -> bool:
        release = ".".join(found.version.split(".")[:2])
        suffix = "-" + release.replace(".", "-")
        added = any(name.startswith("cuda-cudart") and name.endswith(suffix) for name in names)
        return added and not named(in_use, release)

    def is_unused_cudnn(found: Detected) -> bool:
        added = (version for name, version in ours.items() if name.startswith("libcudnn"))
        used = (each.cudnn.version for each in in_use if each.cudnn)
        return _has_release(added, found.version) and not _has_release(used, found.version)

    toolkits = tuple(
        _with_exact_release(host, e) for e in filterfalse(is_unused_toolkit, host.machine.toolkits)
    )
    cudnns = tuple(filterfalse(is_unused_cudnn, host.machine.cudnns))
    return replace(host, machine=replace(host.machine, toolkits=toolkits, cudnns=cudnns))


def _with_exact_release(host: Host, toolkit: Detected) -> Detected:
    """Give a packaged toolkit its exact release, which is the version of its metapackages."""
    group = host.packages.get(f"cuda-libraries-{toolkit.version.replace('.', '-')}")
    release = group.version.partition("-")[0] if group else ""
    is_packaged = toolkit.path == f"/usr/local/cuda-{toolkit.version}"
    fits = is_packaged and re.fullmatch(rf"{toolkit.version}\.[0-9]{{1,9}}", release)
    return replace(toolkit, version=release) if fits else toolkit


def _has_release(versions: Iterable[str], release: str) -> bool:
    return any(f"{version}.".startswith(f"{release}.") for version in versions)


def preferring_pythons(machine: Machine, request: Request, installed: Installed) -> Machine:
    """Rank first the Python of an environment that the request is to replace."""
    names = [request.env] if request.env else [name for name, _ in request.frameworks]
    in_use = {each.python for each in installed.environments if each.name in names}
    pythons = sorted(machine.pythons, key=lambda python: python.version not in in_use)
    return replace(machine, pythons=tuple(pythons))


def without_installed_toolkits(request: Request, host: Host) -> Request:
    """Drop from `cuda_toolkits` those that are installed and intact, so that they stay."""
    intact = [each.cuda for each in host.installed.toolkits if not integrity.of_part(host, each)]
    wanted = (
        release
        for release in request.toolkits
        if not any(release.allows(each.patch or each.version) for each in intact)
    )
    return replace(request, toolkits=tuple(wanted))


def keeping_substitutes(
    solve: Callable[[Machine], Stack], machine: Machine, installed: Installed
) -> Stack:
    """Solve, but keep a toolkit that stands in for the catalog's while its frameworks stay."""
    substitutes = [each for each in installed.toolkits if each.substitute]
    if not substitutes:
        return solve(machine)
    in_use = {release for each in installed.environments for release in _releases(each.frameworks)}
    try:
        first = solve(machine)
    except Conflict:
        first = None
    if first and (_uses_one_of(first, substitutes) or not _releases(first.frameworks) <= in_use):
        return first
    with suppress(Conflict):
        stack = solve(replace(machine, offers=tuple(_as_offers(substitutes, machine))))
        releases = _releases(stack.frameworks)
        same = releases == _releases(first.frameworks) if first else releases <= in_use
        if same and _uses_one_of(stack, substitutes):
            return stack
    return first or solve(machine)


def _releases(frameworks: Iterable[Framework]) -> set[object]:
    return {(each.name, each.version, each.variant) for each in frameworks}


def _uses_one_of(stack: Stack, toolkits: Iterable[Toolkit]) -> bool:
    toolkit = named(toolkits, stack.cuda.version)
    if not (toolkit and toolkit.cudnn and stack.cudnn and stack.has_toolkit):
        return False
    return _has_release([toolkit.cudnn.version], stack.cudnn.version)


def _as_offers(toolkits: list[Toolkit], machine: Machine) -> Iterator[Offers]:
    """Describe the sources as if they carried no toolkit but these."""
    source: OfferSource
    for source in ("nvidia", "conda"):
        own = [each for each in toolkits if (each.cuda.source == "conda") == (source == "conda")]
        releases = (e.cuda.patch or e.name for e in own if e.cuda.source != "archive")
        cudnns = ((e.cudnn.version, e.name) for e in own if e.cudnn and e.cudnn.source == source)
        seen = machine.offers_of(source)
        yield replace(seen, toolkits=frozenset(releases), cudnns=frozenset(cudnns)) if own else seen
    yield Offers("archive", packages=frozenset())


def keeping_builds(stack: Stack, request: Request, asked: Request, installed: Installed) -> Stack:
    """Where an installed build meets what was `asked`, take it in place of the resolver's choice.

    The resolver prefers the newest CUDA build of a release, which is no reason to replace one.
    """
    if remembered.names_libraries(asked) or asked.lock:
        return stack
    frameworks: list[Framework] = []
    toolkit = None if asked.frameworks else installed.default
    for name, wanted in remembered.environments(request, stack):
        current = named(installed.environments, name)
        if not (current and _is_other_build(current, wanted, asked)):
            frameworks += wanted
            continue
        toolkit = toolkit or (None if frameworks else current.toolkit)
        frameworks += current.frameworks
        stack = replace(stack, reasons=(f"Keeping the installed {current}.",))
    stack = replace(stack, frameworks=tuple(frameworks))
    return _with_toolkit(stack, toolkit) if toolkit else stack


def _is_other_build(current: Environment, wanted: tuple[Framework, ...], asked: Request) -> bool:
    """Whether it has the same releases, built in another way that the request allows."""
    if [(f.name, f.version) for f in current.frameworks] != [(f.name, f.version) for f in wanted]:
        return False
    if asked.python and current.python != wanted[0].python:
        return False
    return any(
        (have.variant, have.python) != (want.variant, want.python)
        or (have.cuda != want.cuda and (have.uses_toolkit or bool(have.cudnn)))
        for have, want in zip(current.frameworks, wanted, strict=True)
    )


def _with_toolkit(stack: Stack, toolkit: Toolkit) -> Stack:
    return replace(stack, cuda=toolkit.cuda, cudnn=toolkit.cudnn, gcc=toolkit.gcc)


def versions_to_keep(request: Request, environment: Environment, host: Host) -> PackageSet | None:
    """What an environment of frameworks alone was built with, if packages are only being added."""
    is_named = bool(request.frameworks) and all(each.specifier for _, each in request.frameworks)
    build = host.builds.get(environment.folder)
    if request.project or request.as_of or not (is_named and build and environment.python):
        return None
    built_with = build.contents.built_with
    pinned = tuple(f"{name}=={version}" for name, version in built_with.items())
    return PackageSet("", (), "", "", environment.python, pinned=pinned)
