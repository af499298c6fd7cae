"""The plan of `rollback`: undo one run, on a host that it changed."""

from collections.abc import Iterable
from dataclasses import replace

from cudaup.catalog import Catalog
from cudaup.errors import Conflict, Reason
from cudaup.model.generation import Generation, Run, undoable, undone
from cudaup.model.host import Host
from cudaup.model.installed import Installed, InstalledComponent, label, named
from cudaup.model.request import Request
from cudaup.model.stack import DriverChoice, Library, Stack
from cudaup.plan import (
    activation,
    components,
    driver,
    environment,
    hook,
    integrity,
    remembered,
    repair,
)
from cudaup.plan.context import PlanContext, manager_name
from cudaup.plan.remaining import still_to_do
from cudaup.plan.steps import Plan, Step

_ONLY_DRIVER = "the driver, since this host had none before. `cudaup remove` takes it away"


def choose_run(hosts: Iterable[Host], wanted: str | None) -> str:
    """The id of the fleet's latest run that still stands, or of the one that `wanted` begins."""
    hosts = list(hosts)
    if wanted:
        ids = {each.run.id for host in hosts for each in _history(host)}
        matches = sorted(each for each in ids if each.startswith(wanted))
        if not matches:
            reason = Reason(
                "unknown-run",
                "The run {run} changed none of these hosts. `cudaup history` lists the runs.",
                run=wanted,
            )
            raise Conflict(reason)
        if len(matches) > 1:
            reason = Reason(
                "ambiguous-run",
                "The run {run} could be any of {matches}. `cudaup history` lists the runs.",
                run=wanted,
                matches=matches,
            )
            raise Conflict(reason)
        return matches[0]
    if latest := list(filter(None, map(_latest, hosts))):
        _, run = max(latest)
        for host in hosts:
            _require_sound_previous_driver(run, host)
        return run
    reason = Reason("no-run", "There is no run left to roll back. `cudaup history` lists the runs.")
    raise Conflict(reason)


def rollback(run: str, request: Request, host: Host, catalog: Catalog) -> Plan:
    """Each part that the run changed goes back to what it was before that run."""
    history = _history(host)
    before, own = host.installed, [each for each in history if each.run.id == run]
    if host.pending and host.pending.undoes == run:  # An interrupted rollback.
        after, undoes = host.pending.after, own[0].run if own else Run(run, "", "")
    elif own and run not in undone(history):
        before = replace(before, driver=host.driver)
        _require_unchanged(own, history, before)
        after, undoes = _reverted(before, own[0].before, own[-1].after), own[0].run
    else:
        return Plan(host.layout, before=before)

    request = remembered.with_gpu(request, host)
    stack = Stack((), DriverChoice("none"), Library("0", "wheels"), None)  # It chooses nothing.
    context = PlanContext(request, host, stack, catalog)
    steps: list[Step] = []
    if after.driver and (after.driver != host.driver or "driver" in host.unfinished):
        steps += [driver.rollback(host, after.driver), *components.restart(before)]
    returning = [part for part in after.parts if part not in before.parts]
    to_build = [
        part
        for part in returning
        if integrity.of_part(host, part) or (isinstance(part, InstalledComponent) and part.source)
    ]
    after, rebuilds = repair.rebuild(context, after, to_build)
    leaving = [each for each in before.components if not named(after.components, each.name)]
    staged = [each.name for each in after.environments_not_in(before)]
    steps += [
        *(components.deactivate(host, each.name) for each in leaving),
        *rebuilds,
        *hook.updates(host, after.environments),
        *components.attach(context, after),
        *activation.steps(host, after, staged),
    ]
    kept = [
        f"what you added to {each.name}, in {each.folder}: {added}"
        for each in before.environments_not_in(after)
        if (added := environment.additions(host, each))
    ]
    if own and own[-1].after.driver and not own[0].before.driver:
        kept.append(_ONLY_DRIVER)
    return Plan(
        host.layout,
        still_to_do(steps, host) or (Step("note", f"Mark run {run} as undone", ()),),
        before,
        after,
        manager=manager_name(host, catalog),
        undoes=undoes,
        to_verify=tuple(staged),
        kept=tuple(kept),
    )


def _history(host: Host) -> list[Generation]:
    """The generations, and then an unfinished run if it got as far as changing the driver."""
    pending, installed = host.pending, host.installed
    changed = installed.driver != host.driver or "driver" in host.unfinished
    if not (pending and pending.command == "apply" and installed.driver and changed):
        return list(host.generations)
    after = replace(installed, driver=pending.after.driver)
    return [*host.generations, replace(pending, before=installed, after=after)]


def _latest(host: Host) -> tuple[str, str] | None:
    """The time and id of the run that a rollback of this host alone would undo."""
    if host.pending and host.pending.undoes:
        return host.pending.run.time, host.pending.undoes
    return next(((each.run.time, each.run.id) for each in undoable(_history(host))), None)


def _require_sound_previous_driver(run: str, host: Host) -> None:
    """Only a rollback that names the run may bring back the broken driver that it replaced."""
    if host.pending and host.pending.undoes == run:  # It was named, and is being resumed.
        return
    for each in undoable(host.generations):
        if each.run.id == run and each.driver_was_broken and each.before.driver != host.driver:
            reason = Reason(
                "previous-driver-broken",
                "The run {run} replaced a broken driver on {host}: {fault}. A rollback would "
                "bring that driver back. To do so anyway, add --run {run}.",
                run=run,
                host=host.hostname,
                fault=each.faults[:1],
            )
            raise Conflict(reason)


def _require_unchanged(own: list[Generation], history: list[Generation], now: Installed) -> None:
    """Going back past a later run would discard its work too, and leave it standing."""
    changed = {change.part for change in own[0].before.changes_to(own[-1].after)}
    changed &= {change.part for change in own[-1].after.changes_to(now)}
    changed -= set() if own[0].before.driver else {"driver"}  # A first driver stays.
    since = history[history.index(own[-1]) + 1 :]
    if changed and len(since) < history[-1].number - own[-1].number:
        text = "A later generation is damaged or gone, and may also have changed {parts}."
        raise Conflict(Reason("changed-since", text, parts=sorted(changed)))
    for later in reversed(since):
        parts = [change.part for change in later.changes if change.part in changed]
        if parts and later.run.id not in undone(history):
            reason = Reason(
                "changed-since",
                "The later run {run} also changed {parts}. Undo that one first, with --run {run}.",
                run=later.run.id,
                parts=parts,
            )
            raise Conflict(reason)


def _reverted(now: Installed, before: Installed, after: Installed) -> Installed:
    changed = {change.part for change in before.changes_to(after)}
    earlier = [part for part in before.parts if label(part) in changed]
    added = [p for p in after.parts if label(p) in changed - set(map(label, earlier))]
    now = now.with_parts(*earlier).without(*added)
    if "CUDA_HOME" in changed and named(now.toolkits, before.default_toolkit):
        now = replace(now, default_toolkit=before.default_toolkit)
    if "driver" in changed and before.driver:
        now = replace(now, driver=before.driver)
    return now
