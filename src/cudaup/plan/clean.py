"""The plan of `clean`: delete what only previous generations need."""

from datetime import datetime, timedelta

from cudaup.model.generation import undoable
from cudaup.model.host import Host
from cudaup.model.task import Clean
from cudaup.plan import deletion
from cudaup.plan.actions import call
from cudaup.plan.remaining import still_to_do
from cudaup.plan.steps import Plan, Step

# Only Python's jobs hold a lock that other nodes can see, and not every such file system has locks.
NETWORK_GRACE_DAYS = 7


def clean(task: Clean, host: Host, now: datetime) -> Plan:
    days = task.older_than
    if days is None:
        days = NETWORK_GRACE_DAYS if host.network_file_system else 0
    since = (now - timedelta(days=days)).isoformat() if days else "9999"
    latest_first = host.generations[::-1]
    # Each of these replaced a state that is to stay.
    asked = undoable(host.generations)[: task.keep]
    recent = [each for each in latest_first if each in asked or each.run.time > since]
    states = [host.installed, *(each.before for each in recent)]
    # After an interrupted run, a link may be ahead of the history.
    needed = [*deletion.needed_by(host, *states), *host.closure(host.links.values())]
    # A venv anywhere may have been made from a Python, and they are small.
    unneeded = [
        folder
        for folder, build in host.builds.items()
        if folder not in needed
        and not (deletion.is_python(host, folder) and build.status == "complete")
    ]
    builds = deletion.of(host, unneeded)

    wanted = {state.driver.key for state in states[1:] if state.driver}
    busy = host.driver_unverified or host.pending
    drivers = [] if busy else sorted(host.saved_drivers.keys() - wanted - {"none"})
    # The history has no gaps: a rollback in it says which runs no longer stand.
    old = [each for each in latest_first[1:] if all(each.number < g.number for g in recent)]
    runs = {each.run.id for each in old} - {g.run.id for g in latest_first if g not in old}
    steps = builds.steps
    if drivers:
        name = f"Delete the saved packages of driver {', '.join(drivers)}"
        steps.append(_prune("drivers", name, [f"drivers/{key}" for key in drivers]))
    if old:
        paths = [f"generations/{each.number}.json" for each in reversed(old)]
        name = f"Delete {len(old)} of {len(latest_first)} generations from the history"
        steps.append(_prune("history", name, [*(f"logs/{run}.log" for run in runs), *paths]))
    if host.cache_size > 1 << 20 or builds.steps:
        steps.append(deletion.PRUNE_CACHE)
    kept = builds.kept
    if days and any(each not in asked for each in recent):
        kept += (f"what was active in the last {days} days; --older-than changes that",)
    frees = builds.size + host.cache_size + sum(host.saved_drivers[key] for key in drivers)
    return Plan(host.layout, still_to_do(steps, host), host.installed, kept=kept, frees=frees)


def _prune(step_id: str, name: str, paths: list[str]) -> Step:
    does = "\n".join(f"rm -rf .cudaup/{path}" for path in paths)
    return Step(step_id, name, (call("prune_state", *paths, does=does),))
