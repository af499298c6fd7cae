"""Reads a request in the light of what earlier ones installed, so that none undoes another."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import filterfalse

from packaging.specifiers import SpecifierSet

from cudaup import project, settings
from cudaup.catalog import Catalog
from cudaup.errors import BadInput, Conflict, Reason
from cudaup.model.host import Host
from cudaup.model.installed import AssumedGpu, Environment, Installed, Toolkit, named
from cudaup.model.machine import Detected, Machine
from cudaup.model.offers import Offers, OfferSource
from cudaup.model.request import FRAMEWORKS, NONE, Constraint, Request
from cudaup.model.stack import Framework, Stack
from cudaup.plan import integrity
from cudaup.resolve import needing_cuda


def names_libraries(request: Request) -> bool:
    """Whether the request says which CUDA or cuDNN to take, or from where."""
    variants = any(constraint.variant for _, constraint in request.frameworks)
    return bool(request.cuda or request.cudnn or request.source != "auto" or variants)


def with_gpu(request: Request, host: Host) -> Request:
    return replace(request, gpu=request.gpu or host.assumed_gpu)


def gpu_to_remember(request: Request, host: Host) -> AssumedGpu | None:
    if host.machine.gpus or not (gpu := request.gpu):
        return host.installed.gpu
    return AssumedGpu(host.hostname, gpu.name, str(gpu.capability), gpu.known)


def completed(request: Request, host: Host, catalog: Catalog) -> tuple[Request, Environment | None]:
    """Fill a request in from what is installed, and say which environment it leaves as it is."""
    request, installed = without_cuda(request, host, catalog), host.installed
    if request.project or request.driver_only:
        return request, None
    if request.frameworks or names_libraries(request):
        name = request.env or "-".join(name for name, _ in request.frameworks)
        return _with_earlier_settings(request, named(installed.environments, name), catalog), None
    environment = _meant(request, installed)
    if _solves_again(request, environment):
        return _with_earlier_settings(request, environment, catalog), None
    return _as_installed(request, environment, installed), environment


def _solves_again(request: Request, environment: Environment | None) -> bool:
    """Whether packages are chosen anew. An environment that is named follows its project."""
    if not environment:
        return bool(request.packages)
    if not environment.packages:
        return False
    follows_project = request.env and project.folder(environment.packages)
    return bool(request.packages is not None or request.as_of or request.python or follows_project)


def without_cuda(request: Request, host: Host, catalog: Catalog) -> Request:
    """A host that was given only a driver stays so, until a request needs more.

    An update of the host's own driver brings no toolkit either.
    """
    is_about_driver = request.update and host.driver and not host.installed.parts
    is_driver_only = is_about_driver or _is_driver_only(host)
    if is_driver_only and not (names_libraries(request) or needing_cuda(request, catalog)):
        return replace(request, cuda=NONE)
    return request


def _is_driver_only(host: Host) -> bool:
    """Whether the last `apply` left no CUDA, and not because it failed, and none has come since."""
    applied = [each for each in host.generations if each.command == "apply"]
    if not (applied and host.layout.system_wide):
        return False
    asked = dict(applied[-1].request).get("cuda", "").lower() == "none"
    if applied[-1].verification == "failed" and not asked:
        return False
    return not any(s.toolkits or s.environments for s in (applied[-1].after, host.installed))


def as_recorded(request: Request, environment: Environment, catalog: Catalog) -> Request:
    """Make the request that asks for an installed environment again."""
    if environment.packages:
        return _with_earlier_settings(request, environment, catalog)
    frameworks = tuple((each.name, _same_build(each)) for each in environment.frameworks)
    return replace(request, frameworks=frameworks)


def _with_earlier_settings(
    request: Request, environment: Environment | None, catalog: Catalog
) -> Request:
    """An environment keeps its frameworks, project and packages, under what the request says."""
    if not environment or not (environment.packages or request.frameworks):
        return request
    earlier = {each.name: _exactly(each.version) for each in environment.frameworks}
    if environment.packages:
        before = settings.parse(dict(environment.packages.settings), catalog)
        fields = ("project", "packages", "as_of", "python", "cuda", "cudnn")
        unsaid = {each: getattr(before, each) for each in fields if getattr(request, each) is None}
        if request.packages and before.packages:
            unsaid["packages"] = project.merge_packages(before.packages, request.packages)
        source = before.source if request.source == "auto" else request.source
        request, earlier = replace(request, **unsaid, source=source), dict(before.frameworks)
    both = earlier | dict(request.frameworks)
    frameworks = tuple((name, both[name]) for name in FRAMEWORKS if name in both)
    return replace(request, env=environment.name, frameworks=frameworks)


def _meant(request: Request, installed: Installed) -> Environment | None:
    """The environment that a request with no framework and no CUDA is about."""
    environments, default = installed.environments, installed.default
    if request.packages and (request.env or len(environments) < 2):
        return named(environments, request.env) if request.env else next(iter(environments), None)
    if request.packages:
        raise BadInput(
            "There are several environments. Name the one for cuda_packages with cuda_env."
        )
    if request.env and not named(environments, request.env):
        reason = Reason(
            "not-installed",
            "There is no environment {env}; there is {installed}. Name a framework or a project "
            "to make it.",
            env=request.env,
            installed=[each.name for each in environments],
        )
        raise Conflict(reason)
    return named(environments, request.env) or next(
        (each for each in environments if not default or _has(each, default.name)), None
    )


def _as_installed(
    request: Request, environment: Environment | None, installed: Installed
) -> Request:
    default = installed.default
    toolkit = environment.toolkit if environment and request.env else default
    if toolkit and toolkit.cuda.source in ("conda", "archive"):
        request = replace(request, source=toolkit.cuda.source)
    if environment:
        frameworks = tuple((each.name, _same_build(each)) for each in environment.frameworks)
        source = request.source if toolkit else "wheels"
        return replace(request, frameworks=frameworks, env=environment.name, source=source)
    return (
        replace(request, cuda=_exactly(toolkit.cuda.patch or toolkit.name)) if toolkit else request
    )


def without_unused_packages(host: Host) -> Host:
    """Hide the CUDA and cuDNN that an interrupted or undone run left out of use.

    The resolver would take them for the host's own, and neither finish nor answer for them.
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
        return _any_is(added, found.version) and not _any_is(used, found.version)

    toolkits = tuple(_exact(host, e) for e in filterfalse(is_unused_toolkit, host.machine.toolkits))
    cudnns = tuple(filterfalse(is_unused_cudnn, host.machine.cudnns))
    return replace(host, machine=replace(host.machine, toolkits=toolkits, cudnns=cudnns))


def _exact(host: Host, toolkit: Detected) -> Detected:
    """A packaged toolkit's exact release is the version of its groups."""
    group = host.packages.get(f"cuda-libraries-{toolkit.version.replace('.', '-')}")
    release = group.version.partition("-")[0] if group else ""
    is_packaged = toolkit.path == f"/usr/local/cuda-{toolkit.version}"
    fits = is_packaged and re.fullmatch(rf"{toolkit.version}\.[0-9]{{1,9}}", release)
    return replace(toolkit, version=release) if fits else toolkit


def _any_is(versions: Iterable[str], release: str) -> bool:
    return any(f"{version}.".startswith(f"{release}.") for version in versions)


def preferring_pythons(machine: Machine, request: Request, installed: Installed) -> Machine:
    """Rank first the Python of an environment that the request is to replace."""
    names = [request.env] if request.env else [name for name, _ in request.frameworks]
    in_use = {each.python for each in installed.environments if each.name in names}
    pythons = sorted(machine.pythons, key=lambda python: python.version not in in_use)
    return replace(machine, pythons=tuple(pythons))


def environments(request: Request, stack: Stack) -> Iterator[tuple[str, tuple[Framework, ...]]]:
    """The name and frameworks of each environment that the request is about."""
    if stack.packages:
        frameworks = "-".join(each.name for each in stack.frameworks)
        yield request.env or stack.packages.project or frameworks or "default", stack.frameworks
    elif request.env and stack.frameworks:
        yield request.env, stack.frameworks
    else:
        yield from ((each.name, (each,)) for each in stack.frameworks)


def without_whole_toolkits(request: Request, host: Host) -> Request:
    """Drop from `cuda_toolkits` those that are installed, so that each stays as it is."""
    whole = [each.cuda for each in host.installed.toolkits if not integrity.of_part(host, each)]
    wanted = (
        release
        for release in request.toolkits
        if not any(release.allows(each.patch or each.version) for each in whole)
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
    if first and (_is_among(first, substitutes) or not _releases(first.frameworks) <= in_use):
        return first
    with suppress(Conflict):
        stack = solve(replace(machine, offers=tuple(_as_offers(substitutes, machine))))
        releases = _releases(stack.frameworks)
        same = releases == _releases(first.frameworks) if first else releases <= in_use
        if same and _is_among(stack, substitutes):
            return stack
    return first or solve(machine)


def _releases(frameworks: Iterable[Framework]) -> set[object]:
    return {(each.name, each.version, each.variant) for each in frameworks}


def _is_among(stack: Stack, toolkits: Iterable[Toolkit]) -> bool:
    toolkit = named(toolkits, stack.cuda.version)
    if not (toolkit and toolkit.cudnn and stack.cudnn and stack.has_toolkit):
        return False
    return _any_is([toolkit.cudnn.version], stack.cudnn.version)


def _as_offers(toolkits: list[Toolkit], machine: Machine) -> Iterator[Offers]:
    """The sources, as if they carried no toolkit but these."""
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
    if names_libraries(asked) or asked.lock:
        return stack
    frameworks: list[Framework] = []
    toolkit = None if asked.frameworks else installed.default
    for name, wanted in environments(request, stack):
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


def _has(environment: Environment, toolkit: str) -> bool:
    return bool(environment.toolkit and environment.toolkit.name == toolkit)


def _exactly(version: str) -> Constraint:
    return Constraint(version, SpecifierSet(f"=={version}.*"))


def _same_build(framework: Framework) -> Constraint:
    """Its release, and its build too where that is not the default one."""
    release = _exactly(framework.version)
    if not framework.index:
        return release
    return replace(release, text=f"{release}+{framework.variant}", variant=framework.variant)
