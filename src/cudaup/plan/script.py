"""Turns steps into the one shell script that runs them on a host."""

from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files

from cudaup.plan.steps import Action, File, Link, Plan, Step, sh

COMMON = ("run", "files", "store", "archive", "packages", "driver", "components")
LIBRARIES = {
    None: (),
    "apt": ("apt",),
    "dnf": ("rpm", "dnf"),
    "yum": ("rpm", "yum"),
    "zypper": ("rpm", "zypper"),
}
CHECKING = "Checking sources and packages, before any change"
ENDINGS = ("Rolled back.", "The rollback failed too.")


def needs_micromamba(steps: Iterable[Step]) -> bool:
    commands = (each for step in steps for each in step.actions if isinstance(each, str))
    return any(
        command.startswith(("conda_create", "use_uv", "bootstrap_tool")) for command in commands
    )


def script(
    plan: Plan, steps: Sequence[Step], *, this_run: str, surveyed_run: str, micromamba: str = ""
) -> str:
    """`steps` are some of the plan's. `micromamba` is that program, gzipped and in base64."""
    names = (*COMMON, *LIBRARIES[plan.manager])
    paths = [a.path for step in steps for a in step.actions if isinstance(a, File | Link)]
    vacant = [sh("vacant", path) for path in paths if not _in_store(plan, path)]
    checks = [f"clear_log\n(\n{_body(plan, step.checks)}\n)" for step in steps if step.checks]
    lines = [
        f"prefix={sh(plan.prefix)} this_run={sh(this_run)} surveyed_run={sh(surveyed_run)}",
        *map(_library, names),
        "take_lock",
        f"receive_micromamba <<'END' || give_up\n{micromamba}END" if micromamba else "",
        _function("checks", ["in_preflight=yes", *vacant, *checks]),
        sh("announce", CHECKING) if checks else "",
        "perform checks",
        '[ "$status" = 0 ] || give_up',
    ]
    # Going back must not disturb the notes on where back is.
    ids = [step.id for step in plan.steps[plan.steps.index(steps[0]) :]] if plan.stack else []
    lines.append(sh("begin", *ids))
    functions = {f"step_{number}": step for number, step in enumerate(steps)}
    lines += [_function(name, [_body(plan, step.actions)]) for name, step in functions.items()]
    if any(not step.in_prefix for step in steps):
        lines.append(sh("build_ahead", *(name for name, step in functions.items() if step.builds)))
    for name, step in functions.items():
        lines.append(sh("take_step", step.id, step.name, name, *filter(None, [step.recovery])))
    lines.append("finish")
    # sh reads up to the closing brace before it starts, so half a script runs nothing.
    return "\n".join(["{", *filter(None, lines), "}", ""])


@cache
def _library(name: str) -> str:
    return files("cudaup.remote").joinpath(f"sh/{name}.sh").read_text()


def _function(name: str, lines: list[str]) -> str:
    return "\n".join([f"{name}() {{", *lines, "}"])


def _body(plan: Plan, actions: Iterable[Action]) -> str:
    return "\n".join(_command(plan, action) for action in actions)


def _command(plan: Plan, action: Action) -> str:
    match action:
        case File(path, content, mode):
            writer = "write" if _in_store(plan, path) else "put"
            return f"{sh('printf', '%s', content)} | {sh(writer, path, f'{mode:o}')}"
        case Link(path, target):
            return sh("symlink", target, path)
        case _:
            return action


def _in_store(plan: Plan, path: str) -> bool:
    return path.startswith(f"{plan.prefix}/.cudaup/")
