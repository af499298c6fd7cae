"""The plan of `clean`: delete what only previous generations need."""

from datetime import datetime, timedelta

from cudaup.model.generation import Generation, undoable
from cudaup.model.host import Host
from cudaup.model.installed import Installed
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
    since = (now - timedelta(days=days)).isoformat()
    asked = undoable(host.generations)[: task.keep]
    # The state before each of these is to stay.
    recent = [g for g in host.generations if g in asked or (days and g.run.time > since)]
    previous = [each.before for each in recent]
    builds = deletion.of(host, _unneeded_builds(host, previous))
    drivers = _unneeded_drivers(host, previous)

    steps = builds.steps
    if drivers:
        name = f"Delete the saved packages of driver {', '.join(drivers)}"
        steps.append(_prune("drivers", name, [f"drivers/{key}" for key in drivers]))
    steps += _prune_history(host, recent)
    if host.cache_size > 1 << 20 or builds.steps:
        steps.append(deletion.PRUNE_CACHE)
    kept = builds.kept
    if any(each not in asked for each in recent):
        kept += (f"what was active in the last {days} days; --older-than changes that",)
    frees = builds.size + host.cache_size + sum(host.saved_drivers[key] for key in drivers)
    return Plan(host.layout, still_to_do(steps, host), host.installed, kept=kept, frees=frees)


def _unneeded_builds(host: Host, previous: list[Installed]) -> list[str]:
    needed = deletion.needed_by(host, host.installed, *previous)
    # After an interrupted run, a link may be ahead of the history.
    needed += host.closure(host.links.values())
    # A venv anywhere may have been made from a Python, and they are small.
    return [
        folder
        for folder, build in host.builds.items()
        if folder not in needed
        and not (deletion.is_python(host, folder) and build.status == "complete")
    ]


def _unneeded_drivers(host: Host, previous: list[Installed]) -> list[str]:
    if host.driver_unverified or host.pending:
        return []
    needed = {state.driver.key for state in previous if state.driver}
    return sorted(host.saved_drivers.keys() - needed - {"none"})


def _prune_history(host: Host, recent: list[Generation]) -> list[Step]:
    """Delete old and damaged generations, and the logs of all runs that are not in the history."""
    # It must have no gaps: a rollback in it says which runs no longer stand.
    first = min((each.number for each in (*recent, *host.generations[-1:])), default=0)
    numbers = sorted([*(each.number for each in host.generations), *host.damaged_generations])
    old = [each for each in numbers if each < first or each in host.damaged_generations]
    staying = [each for each in (*host.generations, host.pending) if each and each.number >= first]
    runs = sorted(host.logged_runs - {each.run.id for each in staying})
    paths = [*(f"logs/{run}.log" for run in runs), *(f"generations/{each}.json" for each in old)]
    name = f"Delete {len(old)} of {len(numbers)} generations from the history"
    return [_prune("history", name if old else "Delete old logs", paths)] if paths else []


def _prune(step_id: str, name: str, paths: list[str]) -> Step:
    does = "\n".join(f"rm -rf .cudaup/{path}" for path in paths)
    return Step(step_id, name, (call("prune_state", *paths, does=does),))
