"""Plans as people read them."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache

from cudaup.errors import Conflict, CudaupError
from cudaup.lines import wrap
from cudaup.plan.steps import File, Link, Plan, Step
from cudaup.report.stack import conflict_lines, stack_lines

MAX_NAMES = 12


def fleet(outcomes: Mapping[str, Plan | CudaupError], *, commands: bool = False) -> list[str]:
    """Like hosts once, and those that are refused last, where they will be seen."""
    written = cache(lambda plan: plan_lines(plan, commands))
    groups = defaultdict(list)
    for name, outcome in sorted(outcomes.items()):
        body = written(outcome) if isinstance(outcome, Plan) else refusal(outcome)
        groups[isinstance(outcome, CudaupError), tuple(body)].append(name)
    lines = []
    for (_, shared), names in sorted(groups.items(), key=lambda group: group[0][0]):
        lines += ["", *heading(names), *shared]
    return lines[1:]


def heading(names: list[str]) -> list[str]:
    more = f" and {len(names) - MAX_NAMES} more" if len(names) > MAX_NAMES else ""
    count = f"{len(names)} hosts: " if len(names) > 1 else ""
    return wrap("== ", count + ", ".join(names[:MAX_NAMES]) + more)


def refusal(error: CudaupError) -> list[str]:
    return conflict_lines(error) if isinstance(error, Conflict) else wrap("", str(error))


def plan_lines(plan: Plan, commands: bool = False) -> list[str]:
    lines = [*stack_lines(plan.stack), ""] if plan.stack else []
    # The stack's rows already tell of a driver, toolkit or cuDNN that stays.
    if kept := [each for each in plan.kept if not each.startswith(("driver", "CUDA", "cuDNN"))]:
        lines += wrap("Kept: ", "; ".join(kept) + ".")
    if plan.drift:
        lines += [
            "Drift from the lock:",
            *(row for each in plan.drift for row in wrap("  - ", each)),
        ]
    if not (plan.steps or plan.stack):
        return wrap(
            "", f"cudaup has put nothing in {plan.prefix}. For another folder, set cuda_prefix."
        )
    if not plan.steps:
        return [*lines, "Nothing to change." + " A reboot is still needed." * plan.reboot]
    lines.append("Steps:")
    for number, step in enumerate(plan.steps, 1):
        lines += wrap(f"{number:>3}. ", step.name)
        if commands:
            lines += [f"       {line}".rstrip() for line in _commands(step)]
    if not plan.stack:
        return lines
    reboot = "only if the module cannot be loaded live" if plan.changes_driver else "not needed"
    size = plan.download_mb
    download = f"about {size / 1000:.1f} GB" if size >= 1000 else f"about {size} MB"
    return [
        *lines,
        f"Download: {download if size else 'none'}.",
        f"Reboot: {'needed' if plan.reboot else reboot}.",
    ]


def _commands(step: Step) -> list[str]:
    lines = []
    for action in step.actions:
        match action:
            case File(path, content):
                lines += [f"write {path}:", *(f"  | {line}" for line in content.splitlines())]
            case Link(path, target):
                lines.append(f"link {path} -> {target}")
            case _:
                lines += action.splitlines()
    return lines
