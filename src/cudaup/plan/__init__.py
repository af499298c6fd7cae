"""From a Stack and a host's real state to the steps still needed. Pure."""

from dataclasses import replace
from functools import cache

from cudaup.catalog import Catalog
from cudaup.errors import Conflict
from cudaup.model.host import Host
from cudaup.model.request import Request
from cudaup.plan import components, driver, environment, locked, shell, toolkit
from cudaup.plan.context import PlanContext
from cudaup.plan.steps import Plan, Step
from cudaup.resolve import resolve

__all__ = ["Plan", "Step", "all_steps", "install"]

# Unpacked, and with the download still beside it.
DISK_PER_DOWNLOAD = 2.5

_resolve = cache(resolve)  # Like hosts are solved once.


def install(request: Request, host: Host, catalog: Catalog) -> Plan:
    """Raises Conflict where the host cannot be given what was asked."""
    entry = None
    if request.lock:
        entry, request = locked.entry_for(request, host, catalog)
        host = locked.borrowing_nothing(host)
    context = PlanContext(request, host, _resolve(request, host.machine, catalog), catalog, entry)
    steps = [locked.enforce(context, step) for step in all_steps(context)]
    pending = [step for step in steps if not step.done or step.id in host.unfinished]
    _require_room(pending, host)
    if pending and not context.system_wide and not host.writable:
        raise Conflict(f"This login may not write to {host.prefix}. Name another cuda_prefix.")
    return Plan(
        host.prefix,
        tuple(pending),
        _with_warnings(context).stack,
        manager=context.platform.manager if context.platform else None,
        kept=_kept(context),
        reboot=driver.needs_reboot(context),
        drift=locked.drift(context, pending),
    )


def all_steps(context: PlanContext) -> list[Step]:
    """Done or not."""
    location = toolkit.provide(context)
    steps = [*driver.steps(context), *(location.steps if location else ())]
    for each in context.stack.frameworks:
        steps += environment.steps(context, each, location)
    steps += environment.checker_python(context) + shell.steps(context, location)
    steps += components.steps(context, location)
    # Frameworks can share a Python, and a step that waits for a trial holds up no other.
    return sorted(dict.fromkeys(steps), key=lambda step: step.trial is not None)


def _kept(context: PlanContext) -> tuple[str, ...]:
    stack, named = context.stack, {each.name for each in context.stack.frameworks}
    kept = [f"driver {stack.driver.version}"] if stack.driver.action == "keep" else []
    for name, part in (("CUDA", stack.cuda), ("cuDNN", stack.cudnn)):
        if part and part.source == "host":
            kept.append(f"{name} {part.version} in {part.path}")
    for path in context.host.links:
        folder, _, name = path.rpartition("/")
        if folder == context.path("envs") and name not in named:
            kept.append(f"the {name} environment")
    return tuple(kept)


def _with_warnings(context: PlanContext) -> PlanContext:
    line = context.host.cuda_home_line
    if not (context.system_wide and line) or line == f"CUDA_HOME={context.path('cuda')}":
        return context
    warning = "/etc/environment sets a CUDA_HOME of its own. It stays, for shells with no profile."
    return replace(
        context, stack=replace(context.stack, warnings=(*context.stack.warnings, warning))
    )


def _require_room(steps: list[Step], host: Host) -> None:
    if set(host.disks) != {"prefix", "system"}:
        return
    for mount, free in {disk.mount: disk.free_mb for disk in host.disks.values()}.items():
        here = [
            s for s in steps if host.disks["prefix" if s.in_prefix else "system"].mount == mount
        ]
        needed = sum(step.download_mb for step in here) * DISK_PER_DOWNLOAD
        if needed > free:
            raise Conflict(
                f"The disk at {mount} has {free / 1000:.1f} GB free, and this needs about "
                f"{needed / 1000:.1f} GB. Make room, or set cuda_prefix to a larger disk."
            )
