"""The plan of `apply`: what is installed and what is requested, less what the host has whole."""

from dataclasses import replace
from functools import cache

from packaging.specifiers import SpecifierSet

from cudaup.catalog import Catalog
from cudaup.errors import Conflict, CudaupError, Reason
from cudaup.model.host import Host
from cudaup.model.installed import Part, Toolkit, label, named
from cudaup.model.machine import Machine
from cudaup.model.request import Constraint, Request
from cudaup.model.stack import Stack
from cudaup.plan import (
    activation,
    components,
    driver,
    environment,
    integrity,
    locked,
    remembered,
    repair,
    toolkit,
)
from cudaup.plan.context import PlanContext, manager_name
from cudaup.plan.pending import still_to_do
from cudaup.plan.steps import Plan, Step
from cudaup.resolve import resolve

_resolve = cache(resolve)  # Like hosts are solved once.


def install(asked: Request, host: Host, catalog: Catalog) -> Plan:
    """Raises Conflict where the host cannot be given what was asked."""
    context, before = _context(asked, host, catalog), host.installed
    host, request = context.host, context.request
    parts, steps = requested(context)
    steps = [locked.enforce(context, step) for step in steps]
    after = replace(
        before.with_parts(*parts),
        driver=driver.intended(context),
        default_toolkit=_default_toolkit(context, asked, parts),
        gpu=remembered.gpu_to_remember(request, host),
    )
    provided = set(map(label, parts))
    others = [part for part in before.parts if label(part) not in provided]
    damaged = [part for part in others if integrity.of_part(host, part)]
    after, repairs = repair.rebuild(context, after, damaged)
    staged = [each.name for each in after.environments if each not in before.environments]
    loads_driver = context.stack.driver.action == "install" or host.activation == "pending"
    steps = [
        *(locked.enforce(context, step) for step in driver.steps(context)),
        *repair.reinstall_packages(context),
        *steps,
        *repairs,
        *environment.python_for_verification(context, after.environments),
        *environment.hook_updates(host, after.environments),
        *components.attach(context, after),
        *(components.restart(before) if loads_driver else []),
        *activation.steps(host, after, staged),
    ]
    pending = still_to_do(steps, host)
    if host.pending and not pending and before.changes_to(after):
        pending = (Step("finish", "Finish the run that was interrupted", ()),)
    named_now = [name for name, _ in remembered.environments(request, context.stack)]
    return Plan(
        host.layout,
        pending,
        before,
        after,
        stack=_with_warnings(context),
        manager=manager_name(host, catalog),
        to_verify=tuple(dict.fromkeys([*named_now, *staged])),
        faults=integrity.faults(host),
        kept=tuple(f"{label(part)}: {part}" for part in others if part not in damaged),
        reboot=driver.needs_reboot(context),
        drift=locked.drift(context, pending),
    )


def requested(context: PlanContext) -> tuple[list[Part], list[Step]]:
    """The parts that the request names, and their steps, done or not."""
    main, steps = toolkit.unless_installed(context)
    parts: list[Part] = [main] if main else []
    for constraint in context.request.toolkits:
        if not (main and constraint.allows(main.name)):
            further, own = toolkit.further(context, constraint)
            parts, steps = [*parts, further], steps + own
    for name, frameworks in remembered.environments(context.request, context.stack):
        built, own = environment.provide(context, name, frameworks, main)
        parts, steps = [*parts, built], steps + own
    for each in context.stack.components:
        component, own = components.provide(context, each)
        parts, steps = [*parts, component], steps + own
    return parts, steps


def _context(asked: Request, host: Host, catalog: Catalog) -> PlanContext:
    if asked.prefix and host.layout.system_wide:
        reason = Reason(
            "system-wide-prefix",
            "{prefix} holds a system-wide install. Leave cuda_prefix out.",
            prefix=host.prefix,
        )
        raise Conflict(reason)
    if not (asked.prefix or host.layout.system_wide):
        raise CudaupError(f"The host's facts are of {host.prefix}, which was not asked for.")
    installed, entry = host.installed, None
    request = remembered.with_gpu(asked, host)
    if request.lock:
        entry, request = locked.entry_for(request, host, catalog)
        machine = locked.without_own_software(host).machine
    else:
        request = remembered.completed(request, installed)
        machine = remembered.preferring_pythons(host.machine, request, installed)
    stack = remembered.keeping_builds(solve(request, machine, catalog), request, asked, installed)
    host = replace(host, machine=replace(host.machine, pythons=machine.pythons))
    return PlanContext(request, host, stack, catalog, entry)


def solve(request: Request, machine: Machine, catalog: Catalog) -> Stack:
    """Resolve, with one Python for frameworks that are to share an environment."""
    stack = _resolve(request, machine, catalog)
    pythons = {each.python for each in stack.frameworks}
    if not request.env or len(pythons) < 2:
        return stack
    if None in pythons:
        reason = Reason(
            "julia-shares-environment",
            "Julia cannot share an environment with Python. Install it by itself.",
        )
        raise Conflict(reason)
    oldest = min(map(str, pythons), key=lambda python: int(python.split(".")[1]))
    python = Constraint(oldest, SpecifierSet(f"=={oldest}.*"))
    return _resolve(replace(request, python=python), machine, catalog)


def _default_toolkit(context: PlanContext, asked: Request, parts: list[Part]) -> str | None:
    """CUDA_HOME moves when it is asked to, or with an upgrade of the environment that set it."""
    before = context.host.installed
    toolkits = [part.name for part in parts if isinstance(part, Toolkit)]
    if context.stack.cuda.source == "wheels" or not before.default:
        return before.default_toolkit or next(iter(toolkits), None)
    names = (name for name, _ in remembered.environments(context.request, context.stack))
    replaced = [e for name in names if (e := named(before.environments, name)) and e not in parts]
    follows = any(e.toolkit and e.toolkit.name == before.default_toolkit for e in replaced)
    moves = follows or asked.cuda or asked.lock or not context.request.frameworks
    return toolkits[0] if moves else before.default_toolkit


def _with_warnings(context: PlanContext) -> Stack:
    stack, line = context.stack, context.host.cuda_home_line
    if not context.layout.system_wide or line in (None, f"CUDA_HOME={context.layout.path('cuda')}"):
        return stack
    warning = "/etc/environment sets a CUDA_HOME of its own. It stays, for shells with no profile."
    return replace(stack, warnings=(*stack.warnings, warning))
