"""Has a preflight find out where a source differs from the catalog, and list what it carries."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from cudaup.catalog import Catalog
from cudaup.errors import Conflict
from cudaup.model.host import Host
from cudaup.model.offers import OfferSource
from cudaup.model.request import Request
from cudaup.model.stack import NO_CUDA, SOURCE_NAMES, DriverChoice, Stack
from cudaup.plan.actions import Action, Call, call, sh
from cudaup.plan.context import PlanContext, manager_name, platform_of
from cudaup.plan.managers import USE_PACKAGES, manager_for
from cudaup.plan.steps import Inquiry, Plan, Step
from cudaup.resolve import offers, package_names

NOTHING = Stack((), DriverChoice("none"), NO_CUDA, None)
"""Enough of a stack to reach a source."""


def checked(context: PlanContext, steps: Sequence[Step]) -> tuple[Step, ...]:
    """Look for all of NVIDIA's packages once its repository is reached, before any download."""
    asking = [step for step in steps if _takes_packages(step)]
    if not asking:
        return tuple(steps)
    wanted = [step.lock_request for step in asking if step.lock_request]
    checks = [call("require_offered", each.version, *each.names) for each in wanted]
    checks += [call("require_offered", f"{e.release}-*", e.names[0]) for e in wanted if e.release]
    reached = manager_for(context).from_nvidia[-1]
    first = next(step for step in steps if reached in step.preflight)
    at = first.preflight.index(reached) + 1
    preflight = (
        *first.preflight[:at],
        *checks,
        *_absent_cudnn(context, steps),
        *first.preflight[at:],
    )
    return tuple(replace(first, preflight=preflight) if step is first else step for step in steps)


def inquiries(context: PlanContext, steps: Sequence[Step]) -> tuple[Inquiry, ...]:
    """How to list each source that these steps draw on. A lock leaves nothing to choose."""
    stack, sources = context.stack, list[OfferSource]()
    if stack.driver.source and any(step.changes_driver for step in steps):
        sources.append(stack.driver.source)
    if any(map(_takes_packages, steps)):
        sources.append("nvidia")
    parts = [step.lock_request.part for step in steps if step.lock_request]
    unpacks = any(part.startswith(("archives toolkit", "archives cudnn")) for part in parts)
    if unpacks and context.platform and context.request.source != "archive":
        sources += ["nvidia", "archive"]
    if any(part.startswith("conda cuda-") for part in parts):
        sources.append("conda")
    return () if context.entry else tuple(_inquiry(context, s) for s in dict.fromkeys(sources))


def after_refusal(error: Conflict, request: Request, host: Host, catalog: Catalog) -> Plan | None:
    """A plan that only lists the source, if that may have what the catalog knows nothing of."""
    source = source_to_list(request, host, catalog)
    if not (source and offers.may_settle(error.reason)):
        return None
    context = PlanContext(request, host, NOTHING, catalog)
    step = Step("inquire", "", (), preflight=(call("differs_from_catalog"), call("false")))
    manager = manager_name(host, catalog)
    return Plan(host.layout, (step,), manager=manager, inquiries=(_inquiry(context, source),))


def source_to_list(request: Request, host: Host, catalog: Catalog) -> OfferSource | None:
    """The source of a request's toolkit, if it has an index and has not been listed."""
    if request.lock or host.machine.offers or request.source in ("wheels", "archive"):
        return None
    if request.source == "conda" or request.prefix:
        return "conda"
    return "nvidia" if platform_of(host, catalog) else None


def substitutions(expected: Stack, stack: Stack, host: Host) -> list[str]:
    """Say what a stack takes in the place of what was expected."""
    was, now = dict(_choices(expected)), dict(_choices(stack))
    sources = " and ".join(SOURCE_NAMES[each.source] for each in host.machine.offers)
    return [
        f"Going by what is in {sources}, {name} is {now[name]} instead of {was[name]}."
        for name in now
        if now[name] != was.get(name, now[name])
    ]


def _choices(stack: Stack) -> Iterator[tuple[str, str]]:
    driver = stack.driver
    origin = f" from {SOURCE_NAMES[driver.source]}" if driver.source == "distro" else ""
    yield "the driver", f"{driver.version or driver.branch}{origin}"
    libraries = {"CUDA": stack.cuda, "cuDNN": stack.cudnn}
    for beside in stack.toolkits:
        name = f"toolkit {beside.cuda.version}"
        libraries |= {name: beside.cuda, f"the cuDNN of {name}": beside.cudnn}
    for name, library in libraries.items():
        if library:
            yield name, library.version + (" (archive)" if library.source == "archive" else "")
    yield from ((each.name, f"{each.version} ({each.variant})") for each in stack.frameworks)
    for component in stack.components:
        yield component.name, f"{component.version} for CUDA {component.cuda}"


def _takes_packages(step: Step) -> bool:
    request = step.lock_request
    return bool(request and request.source == "packages" and request.label != "driver")


def _absent_cudnn(context: PlanContext, steps: Sequence[Step]) -> Iterator[Action]:
    """Check that the repository lacks cuDNN, where the catalog assumes so and takes an archive."""
    platform, machine, stack = context.platform, context.host.machine, context.stack
    assert platform
    if context.entry or machine.offers_of("nvidia").cudnns is not None or not stack.cudnn:
        return
    unpacks = any(s.lock_request and s.lock_request.part == "archives cudnn" for s in steps)
    if unpacks and stack.cuda.source == "nvidia" and not platform.nvidia(machine.arch).cudnn:
        cudnn, cuda = (Version(each.version).major for each in (stack.cudnn, stack.cuda))
        rows = [row for row in context.catalog.packages.cudnn if row.since == cudnn]
        yield from (
            call("require_absent", package_names.cudnn(row.packages, cuda, platform)[0])
            for row in rows
        )


def _inquiry(context: PlanContext, source: OfferSource) -> Inquiry:
    if source == "conda":
        return Inquiry(source, (Call(f"{sh('conda_listing', *offers.CONDA_NAMES)} >&3"),))
    if source == "archive":
        return Inquiry(source, (Call('cat "$work/notes/not-found" >&3'),))
    assert context.platform
    names = offers.names(source, context.platform, context.catalog)
    reach = (
        manager_for(context).from_nvidia if source == "nvidia" else [call("require_every_index")]
    )
    return Inquiry(source, (USE_PACKAGES, *reach, Call(f"{sh('listing', *names)} >&3")))
