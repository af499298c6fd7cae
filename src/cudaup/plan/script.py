"""Turns steps into the one shell script that runs them on a host."""

import re
from collections.abc import Iterable, Iterator, Sequence

from cudaup.model.generation import Generation
from cudaup.model.host import Host
from cudaup.plan.actions import Action, Conda, DeleteBuilds, File, Link, Tool, sh
from cudaup.plan.steps import Plan, Step
from cudaup.remote import source

PREFLIGHT = "preflight"
"""The id under which the host reports the preflight, as if it were a step."""

_COMMON = (
    *("run", "programs", "history", "files", "cache", "relay", "store", "archive"),
    *("packages", "watchdog", "offers", "removal", "components", "services", "engines"),
    *("driver_parts", "driver", "modules", "runfile"),
)
_MANAGERS = {
    None: (),
    "apt": ("apt",),
    "dnf": ("rpm", "dnf"),
    "yum": ("rpm", "yum"),
    "zypper": ("rpm", "zypper"),
}


def tools(plan: Plan, steps: Iterable[Step], host: Host) -> list[str]:
    """The programs that the controller has to supply."""
    actions = [action for step in steps for action in (*step.preflight, *step.actions)]
    from_conda = any(isinstance(each, Conda | Tool) and each != Tool("uv") for each in actions)
    from_conda |= any(each.source == "conda" for each in plan.inquiries)
    # The helpers need a Python, which a host that has none gets from conda-forge.
    deletes = any(isinstance(action, DeleteBuilds) for action in actions)
    has_helpers = bool(deletes or plan.stack or plan.undoes or plan.inquiries)
    needed = {
        "micromamba": from_conda or (has_helpers and not host.has_python),
        "uv": Tool("uv") in actions,
    }
    return [name for name, is_needed in needed.items() if is_needed]


def libraries(manager: str | None) -> str:
    """The functions that steps call, on a host with this package manager."""
    return "\n".join(source(f"sh/{name}.sh") for name in (*_COMMON, *_MANAGERS[manager]))


def script(
    plan: Plan,
    steps: Sequence[Step],
    host: Host,
    *,
    run: str,
    token: str,
    planned_after: str = "",
    pending: Generation | None = None,
    supplies: Sequence[str] = (),
    only_preflight: bool = False,
) -> str:
    """The script for some of a plan's steps.

    `token` marks the host as changed by this run. The script refuses a host whose mark is neither
    that nor `planned_after`. `pending` notes what the run started from, and `supplies` are the
    commands that put its tools in place.
    """
    variables = {
        "prefix": host.prefix,
        "system_wide": "yes" if host.layout.system_wide else "",
        "kernels": " ".join(kernel.release for kernel in host.kernels),
        "run": run,
        "this_change": token,
        "last_change": planned_after,
    }
    functions = libraries(plan.manager)
    changes = [*_migration(host), *_changes(plan, steps, host, pending)]
    body = [*_preflight(plan, steps), *changes]
    if only_preflight:  # It must fetch again what an earlier run has left.
        forget = 'rm -rf "$work/lists" "$work/debs" "$work/rpms" "$work"/downloads/*'
        body = [forget, *_preflight(plan, steps), "event finished; give_up"]
    helpers = sorted(set(re.findall(r"\brun_python ([a-z_]+)", functions)))
    lines = [
        " ".join(f"{name}={sh(value)}" for name, value in variables.items()),
        functions,
        "take_lock",
        *(
            f'{sh("printf", "%s", source(f"py/{name}.py"))} >"$work/py/{name}.py"'
            for name in helpers
        ),
        *(f"{command} || give_up" for command in supplies),
        *body,
    ]
    # sh reads up to the closing brace before it starts, so half a script runs nothing.
    return "\n".join(["{", *lines, "}", ""])


def _preflight(plan: Plan, steps: Sequence[Step]) -> Iterator[str]:
    """Staged steps come in a later script, but what is in their way is known now."""
    paths = [
        action.path
        for step in plan.steps
        for action in step.actions
        if isinstance(action, Link) or (isinstance(action, File) and not action.in_build)
    ]
    checks = [f"(\n{_shell(step.preflight)}\n)" for step in steps if step.preflight]
    vacant = [sh("require_vacant", path) for path in paths]
    # The mark tells the controller which output belongs to the check that failed.
    marked = [f"echo {sh('cudaup-next:')}\n{check}" for check in checks]
    yield _function(PREFLIGHT, ["in_preflight=yes", *vacant, *marked])
    if checks:
        yield sh("event", "step", PREFLIGHT)
    yield from (_function(f"list_{e.source}", [_shell(e.actions)]) for e in plan.inquiries)
    reports = "".join(f"report_offers {e.source} list_{e.source}; " for e in plan.inquiries)
    yield f'perform {PREFLIGHT}\nif [ "$status" != 0 ]; then {reports}give_up; fi'


def _migration(host: Host) -> Iterator[str]:
    if host.needs_migration:
        first = host.generations[0]
        previous = next(iter(host.saved_drivers), "none")
        migrate = sh("migrate", previous, "yes" if host.driver_unverified else "")
        yield _function("migration", [f"{sh('printf', '%s', first.text())} | {migrate}"])
        yield 'perform migration\n[ "$status" = 0 ] || exit'


def _changes(
    plan: Plan, steps: Sequence[Step], host: Host, pending: Generation | None
) -> Iterator[str]:
    # Only a plan that installs can finish another run's change of driver.
    owed = set() if plan.stack else host.unfinished & {"driver", "load"}
    yield sh("begin", *dict.fromkeys([*(step.id for step in steps), *sorted(owed)]))
    if pending:
        yield f'{sh("printf", "%s", pending.text())} | write "$state/pending.json" || exit'
    functions = {f"step_{number}": step for number, step in enumerate(steps)}
    yield from (_function(name, [_shell(step.actions)]) for name, step in functions.items())
    if any(not step.in_prefix for step in steps):
        ahead = (name for name, step in functions.items() if step.build and step.download_mb)
        yield sh("build_ahead", *ahead)
    for name, step in functions.items():
        yield sh("take_step", step.id, step.name, name, *filter(None, [step.recovery]))
    yield "finish erase" if plan.erases else "finish"


def _function(name: str, lines: list[str]) -> str:
    return "\n".join([f"{name}() {{", *lines, "}"])


def _shell(actions: Iterable[Action]) -> str:
    return "\n".join(action.shell for action in actions) or ":"
