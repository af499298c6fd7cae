"""Making a lock: plan for a bare host, then ask each source what it would give today."""

from dataclasses import replace
from pathlib import Path

from cudaup import project
from cudaup.catalog import Catalog
from cudaup.catalog.repositories import read_index
from cudaup.errors import Conflict, Reason
from cudaup.locking import conda, packages, wheels
from cudaup.model.host import Host
from cudaup.model.installed import Environment, named
from cudaup.model.lock import Entry, Pin
from cudaup.model.offers import Offers, OfferSource
from cudaup.model.packages import PackageSet
from cudaup.model.request import Request
from cudaup.model.stack import NO_CUDA, Stack
from cudaup.plan import Step, driver, environment, locked, remembered
from cudaup.plan.context import PlanContext
from cudaup.plan.install import requested
from cudaup.plan.managers import manager_for
from cudaup.plan.offers import NOTHING, source_to_list
from cudaup.project import conda_forge
from cudaup.remote.py.index import upstream
from cudaup.resolve import offers


def entry(request: Request, host: Host, catalog: Catalog) -> Entry:
    """As for `apply`, a source that differs from the catalog is listed, and outranks it."""
    try:
        return _entry(request, host, catalog)
    except Conflict as conflict:
        is_missing = conflict.reason.code in ("package-unavailable", "conda-conflict")
        source = source_to_list(request, host, catalog)
        if not (source and (is_missing or offers.may_settle(conflict.reason))):
            raise
    machine = replace(host.machine, offers=(_offers(source, request, host, catalog),))
    return _entry(request, replace(host, machine=machine), catalog)


def _offers(source: OfferSource, request: Request, host: Host, catalog: Catalog) -> Offers:
    if source == "conda":
        records = conda_forge.records(offers.CONDA_NAMES, host.machine.arch)
        return offers.read(source, ((e.name, e.version, e.cuda) for e in records), None, catalog)
    manager = manager_for(PlanContext(request, host, NOTHING, catalog))
    builds = read_index(manager.nvidia.url, manager.format)
    return offers.read(source, (build[:2] for build in builds), manager.platform, catalog)


def _entry(request: Request, host: Host, catalog: Catalog) -> Entry:
    request = remembered.with_gpu(request, host)
    request = remembered.without_cuda(request, host, catalog)
    is_named = request.frameworks or request.has_packages or remembered.names_libraries(request)
    is_changed = is_named or request.python or request.as_of
    installed = None if is_changed else named(host.installed.environments, request.env)
    if installed:
        request = remembered.as_recorded(request, installed, catalog)
    elif host.installed.environments and not is_named:
        reason = Reason(
            "nothing-named",
            "Name what to lock: a framework, a project, CUDA, or with cuda_env alone one of this "
            "host's environments: {installed}.",
            installed=[each.name for each in host.installed.environments],
        )
        raise Conflict(reason)
    kind, host = locked.kind_of(request, host, catalog), locked.without_own_software(host)
    if keys := locked.unlockable(request):
        reason = Reason(
            "not-lockable", "A lock file cannot hold {keys}. Leave that out.", keys=keys
        )
        raise Conflict(reason)
    host = replace(host, generations=(), pending=None, builds={})
    if installed and (own := installed.packages):
        own = replace(own, sources=tuple(replace(each, digest="") for each in own.sources))
        stack = project.resolve_as_before(request, host.machine, catalog, installed.frameworks, own)
    else:
        stack = project.resolve(request, host.machine, catalog)
    settings = _frameworks(stack) | _driver(request, host, stack, catalog)
    if settings.get("cuda_driver", "keep") != "keep":
        host = replace(host, machine=replace(host.machine, driver=None))
    if request.components:
        settings["cuda_components"] = ",".join(request.components)
    if request.toolkits:
        settings["cuda_toolkits"] = ",".join(map(str, request.toolkits))

    def solved(settings: dict[str, str]) -> PlanContext:
        pinned, machine = locked.pinned(request, Entry(kind, settings, {}), catalog), host.machine
        if stack.packages:
            same = project.resolve_as_before(
                pinned, machine, catalog, stack.frameworks, stack.packages
            )
            return PlanContext(pinned, host, same, catalog)
        return PlanContext(pinned, host, project.resolve(pinned, machine, catalog), catalog)

    # These bind every framework, so where two frameworks differ they stay as they were asked.
    asked = {"cuda": request.cuda, "cudnn": request.cudnn, "cuda_python": request.python}
    settings |= {key: value.text for key, value in asked.items() if value}
    settings |= {"cuda_source": request.source} if request.source != "auto" else {}
    for key, value in _libraries(stack).items():
        try:
            same = _choices(solved(settings | {key: value}).stack) == _choices(stack)
        except Conflict:
            same = False
        settings |= {key: value} if same else {}

    context = solved(settings)
    pins = {
        step.lock_request.part: _pins(context, step)
        for step in _lockable_steps(context)
        if step.lock_request
    }
    if locked_driver := pins.get("packages driver"):
        settings["cuda_driver"] = upstream(locked_driver[0].version)
    if not stack.packages:
        return Entry(kind, settings, pins)
    return Entry(kind, settings, pins, stack.frameworks, _portable(stack.packages))


def _portable(solved: PackageSet) -> PackageSet:
    """Without this machine's paths. A host's Python is hidden, so nothing else depends on it."""
    if unsolved := (*solved.unsolved, *solved.unsolved_extensions):
        raise Conflict(
            Reason(
                "not-lockable",
                "{requirement} cannot be locked: only a build tells what it depends on.",
                requirement=unsolved[0],
            )
        )
    return replace(
        solved,
        settings=tuple(each for each in solved.settings if each[0] != "cuda_project"),
        sources=tuple(replace(each, location=Path(each.location).name) for each in solved.sources),
    )


def _frameworks(stack: Stack) -> dict[str, str]:
    return {
        each.name: each.version + (f"+{each.variant}" if each.name in ("torch", "jax") else "")
        for each in stack.frameworks
    }


def _driver(request: Request, host: Host, stack: Stack, catalog: Catalog) -> dict[str, str]:
    """Pin the driver. One that is kept here is installed on the next host, if cudaup may."""
    choice, present = stack.driver, host.machine.driver
    source = choice.source if choice.action == "install" else present and present.origin
    if request.prefix or request.driver == "keep" or source not in ("nvidia", "distro"):
        return {"cuda_driver": "keep"} if request.driver == "keep" else {}
    version = choice.version or str(choice.branch)
    if source == "distro" and "." not in version:
        platform = catalog.platform(host.machine.os)
        known = catalog.distro_driver_versions(platform.key) if platform else ()
        version = next((each for each in known if each.startswith(f"{version}.")), "")
    if not version:
        reason = Reason(
            "driver-version-unknown",
            "Only a host can tell which release of driver {branch} the distro has. Lock against a "
            "host that has it, or give cuda_driver an exact version.",
            branch=choice.branch,
        )
        raise Conflict(reason)
    module = choice.module or "auto"
    return {"cuda_driver": version, "cuda_module": module, "cuda_driver_source": str(source)}


def _libraries(stack: Stack) -> dict[str, str]:
    if stack.cuda == NO_CUDA:
        return {}
    python = next((each.python for each in stack.frameworks if each.python), None)
    exact = {
        "cuda_source": stack.cuda.source,
        "cuda": stack.cuda.patch or stack.cuda.version,
        "cudnn": stack.cudnn.version if stack.cudnn else None,
        "cuda_python": python,
    }
    return {key: value for key, value in exact.items() if value}


def _choices(stack: Stack) -> object:
    return (stack.cuda, stack.cudnn, stack.frameworks, stack.components, stack.toolkits)


def _lockable_steps(context: PlanContext) -> list[Step]:
    """List a bare host's steps. Refuse one that downloads into the prefix what has no pin."""
    parts, own = requested(context)
    environments = [part for part in parts if isinstance(part, Environment)]
    python = environment.python_for_verification(context, environments)
    steps = [*driver.steps(context), *own, *python]
    pinned = [each.folder for each in environments if each.packages]
    for step in steps:
        if step.download_mb and step.in_prefix and not (step.lock_request or step.build in pinned):
            reason = Reason(
                "not-lockable",
                '"{step}" cannot be locked. Leave it out of the request.',
                step=step.name,
            )
            raise Conflict(reason)
    return steps


def _pins(context: PlanContext, step: Step) -> tuple[Pin, ...]:
    assert step.lock_request
    match step.lock_request.source:
        case "packages":
            manager = manager_for(context)
            return packages.pins(manager.nvidia.url, manager.format, step.lock_request)
        case "conda":
            return conda.pins(step.lock_request, context.host.machine)
        case "wheels":
            return wheels.pins(step.lock_request, context.host.machine)
        case "archives":
            rows = map(str.split, step.lock_request.names)
            return tuple(Pin(name, version, (digest,)) for name, version, digest in rows)
