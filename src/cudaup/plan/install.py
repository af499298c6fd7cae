"""The plan of `apply`: what is installed and what is requested, less what the host has whole."""

from dataclasses import replace
from functools import cache

from cudaup import facts, project
from cudaup.catalog import Catalog
from cudaup.errors import Conflict, CudaupError, Reason
from cudaup.model.host import Host
from cudaup.model.installed import Environment, Part, Toolkit, label, named
from cudaup.model.lock import Entry
from cudaup.model.machine import Machine
from cudaup.model.request import Request
from cudaup.model.stack import Stack
from cudaup.plan import (
    activation,
    components,
    driver,
    environment,
    hook,
    integrity,
    locked,
    offers,
    packages,
    remembered,
    repair,
    reuse,
    toolkit,
)
from cudaup.plan.context import PlanContext, manager_name
from cudaup.plan.remaining import still_to_do
from cudaup.plan.steps import Plan, Step

_resolve = cache(project.resolve)  # Like hosts are solved once.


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
    staged = [each.name for each in after.environments_not_in(before)]
    steps = [
        *(locked.enforce(context, step) for step in driver.steps(context)),
        *repair.reinstall_packages(context),
        *steps,
        *repairs,
        *environment.python_for_verification(context, after.environments),
        *hook.updates(host, after.environments),
        *components.attach(context, after),
        *(components.restart(before) if driver.reloads(context) else []),
        *activation.steps(host, after, staged),
    ]
    pending = still_to_do(steps, host)
    locked.require_bundled_kernel(context, pending)
    if host.pending and not pending and before.changes_to(after):
        pending = (Step("finish", "Finish the run that was interrupted", ()),)
    named_now = [name for name, _ in remembered.environments(request, context.stack)]
    return Plan(
        host.layout,
        offers.checked(context, pending),
        before,
        after,
        stack=_with_remarks(context, asked),
        manager=manager_name(host, catalog),
        to_verify=tuple(dict.fromkeys([*named_now, *staged])),
        faults=(*_driver_faults(host), *integrity.faults(host)),
        advisories=_advisories(context),
        kept=tuple(f"{label(part)}: {part}" for part in others if part not in damaged),
        reboot=driver.needs_reboot(context),
        drift=locked.drift(context, pending),
        inquiries=offers.inquiries(context, pending),
    )


def requested(context: PlanContext) -> tuple[list[Part], list[Step]]:
    """The parts that the request names, and their steps, done or not."""
    main, steps = toolkit.unless_installed(context)
    parts: list[Part] = [main] if main else []
    for choice in context.stack.toolkits:
        further, own = toolkit.beside(context, choice)
        shared = {step.id for step in steps}  # Two toolkits may have one cuDNN or compiler.
        parts, steps = [*parts, further], steps + [e for e in own if e.id not in shared]
    solved = context.stack.packages
    for name, frameworks in remembered.environments(context.request, context.stack):
        built, own = environment.provide(context, Environment(name, frameworks, "", main, solved))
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
    host, installed, entry = reuse.without_unused_packages(host), host.installed, None
    request = remembered.with_gpu(asked, host)
    if request.lock:
        entry, request = locked.entry_for(request, host, catalog)
        machine = locked.without_own_software(host).machine
        machine = replace(machine, offers=locked.offers_in(entry, host, catalog))
        stack = _locked_stack(asked, request, entry, replace(host, machine=machine), catalog)
    else:
        request, kept = remembered.completed(request, host, catalog)
        machine = reuse.preferring_pythons(host.machine, request, installed)
        request = reuse.without_installed_toolkits(request, host)

        def solve(machine: Machine) -> Stack:
            if kept and kept.packages:
                return project.resolve_as_before(
                    request, machine, catalog, kept.frameworks, kept.packages
                )
            return _new_stack(request, replace(host, machine=machine), catalog)

        stack = reuse.keeping_substitutes(solve, machine, installed)
        if not stack.packages:
            stack = reuse.keeping_builds(stack, request, asked, installed)
    host = replace(host, machine=replace(host.machine, pythons=machine.pythons))
    return PlanContext(request, host, stack, catalog, entry)


def _new_stack(request: Request, host: Host, catalog: Catalog) -> Stack:
    earlier = tuple(
        (each.frameworks, solved)
        for each in (host.installed.environments if request.has_packages else ())
        if each.name == (request.env or remembered.default_name(each))
        if (solved := each.packages or reuse.versions_to_keep(request, each, host))
    )
    stack = _resolve(request, host.machine, catalog, earlier)
    if stack.packages:
        return replace(stack, packages=packages.with_snapshots(stack.packages, host))
    return stack


def _locked_stack(
    asked: Request, request: Request, entry: Entry, host: Host, catalog: Catalog
) -> Stack:
    if entry.packages:
        solved = packages.with_snapshots(project.as_locked(asked, entry.packages), host)
        return project.resolve_as_before(request, host.machine, catalog, entry.frameworks, solved)
    if asked.project or asked.packages:
        raise Conflict(
            Reason(
                "lock-lacks-project",
                "The lock file has no project's packages. Run `cudaup lock` with them.",
            )
        )
    return _resolve(replace(request, env=None), host.machine, catalog)


def _default_toolkit(context: PlanContext, asked: Request, parts: list[Part]) -> str | None:
    """CUDA_HOME moves when it is asked to, or with an upgrade of the environment that set it."""
    before = context.host.installed
    toolkits = [part.name for part in parts if isinstance(part, Toolkit)]
    if not (context.stack.has_toolkit and before.default):
        return before.default_toolkit or next(iter(toolkits), None)
    names = (name for name, _ in remembered.environments(context.request, context.stack))
    replaced = [e for name in names if (e := named(before.environments, name)) and e not in parts]
    follows = any(e.toolkit and e.toolkit.name == before.default_toolkit for e in replaced)
    moves = (
        follows
        or asked.cuda
        or asked.lock
        or not (context.stack.frameworks or context.stack.packages)
    )
    return toolkits[0] if moves else before.default_toolkit


def _driver_faults(host: Host) -> list[str]:
    """Those that this plan does not repair come with what would."""
    return [
        each.text if each.repair and host.layout.system_wide else f"{each.text}. {each.fix}"
        for each in facts.faults(host)
    ]


def _advisories(context: PlanContext) -> tuple[str, ...]:
    host, choice = context.host, context.stack.driver
    if choice.action != "keep":
        return ()
    if context.request.update and host.driver_state.offers == ():
        reason = Reason(
            "update-unknown",
            "No package source of this host answered with the driver's releases, so its update is "
            "not known. Fix the source, or name a release with cuda_driver.",
        )
        raise Conflict(reason)
    return facts.advisories(host, context.catalog)


def _with_remarks(context: PlanContext, asked: Request) -> Stack:
    stack, line = context.stack, context.host.cuda_home_line
    if context.request.driver_only and not asked.driver_only:
        reason = "This host gets only a driver. For a toolkit, set cuda to a version or to latest."
        stack = replace(stack, reasons=(reason, *stack.reasons))
    if not context.layout.system_wide or line in (None, f"CUDA_HOME={context.layout.path('cuda')}"):
        return stack
    warning = "/etc/environment sets a CUDA_HOME of its own. It stays, for shells with no profile."
    return replace(stack, warnings=(*stack.warnings, warning))
