"""Plans, as people and programs read them."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from functools import cache

from cudaup.errors import Conflict, CudaupError
from cudaup.lines import wrap
from cudaup.model.installed import Change
from cudaup.plan import Plan, Step
from cudaup.plan.actions import Action, File
from cudaup.report.stack import conflict_lines, package_changes, stack_lines
from cudaup.report.table import bullets, by_host, size, table


def fleet(plans: Mapping[str, Plan | CudaupError], *, commands: bool = False) -> list[str]:
    """Write each host's plan. Refusals come last, where they will be seen."""
    lines = cache(
        lambda plan: plan_lines(plan, commands) if isinstance(plan, Plan) else refusal(plan)
    )
    names = sorted(plans, key=lambda name: (isinstance(plans[name], CudaupError), name))
    return by_host((name, lines(plans[name])) for name in names)


def is_routine(plan: Plan) -> bool:
    """Whether a plan only confirms that a stack is installed, with nothing to do or to know."""
    remarks = (plan.faults, plan.advisories, plan.drift, plan.stack and plan.stack.warnings)
    return bool(plan.stack) and not (plan.steps or plan.reboot or any(remarks))


def refusal(error: CudaupError) -> list[str]:
    return conflict_lines(error) if isinstance(error, Conflict) else wrap("", str(error))


def plan_lines(plan: Plan, commands: bool = False) -> list[str]:
    lines = [*stack_lines(plan.stack), ""] if plan.stack else []
    if plan.undoes:
        lines.append(f"Undo {plan.undoes}:" if plan.undoes.time else "Finish the rollback:")
    # The stack's rows already say what is new.
    changes = [each for each in plan.changes if each.before or not plan.stack]
    if plan.steps and changes:
        lines += [*([] if plan.undoes else ["Changes:"]), *change_rows(changes)]
        lines += package_changes(plan.before, plan.after) if plan.after else []
    lines += bullets("Damaged", plan.faults)
    lines += bullets("Updates", plan.advisories)
    lines += bullets("Kept", plan.kept)
    lines += bullets("Drift from the lock", plan.drift)
    if not plan.steps:
        return [*lines, *wrap("", _nothing_to_do(plan))]
    lines.append("Steps:")
    for number, step in enumerate(plan.steps, 1):
        lines += wrap(f"{number:>3}. ", step.name)
        if commands:
            lines += [f"       {line}".rstrip() for line in _audit(step.actions)]
    if plan.frees:
        lines.append(f"Frees: {size(plan.frees)}.")
    if plan.stack or plan.undoes:
        download = f"about {size(plan.download_mb * 10**6)}" if plan.download_mb else "none"
        reboot = "only if the module cannot be loaded live" if plan.changes_driver else "not needed"
        lines += [f"Download: {download}.", f"Reboot: {'needed' if plan.reboot else reboot}."]
    if plan.drains:
        lines.append("Drain: from before the change until it has verified.")
    return lines


def change_rows(changes: Iterable[Change], indent: int = 2) -> list[str]:
    def text(change: Change) -> str:
        if change.before == change.after:
            return f"{change.after}, in another build"
        return f"{change.before or 'none'} -> {change.after or 'none'}"

    return table([(each.part, text(each)) for each in changes], indent=indent)


def as_json(plan: Plan) -> dict[str, object]:
    return {
        "stack": plan.stack and plan.stack.as_json(),
        "changes": [asdict(change) for change in plan.changes],
        "undoes": plan.undoes and plan.undoes.id,
        "faults": list(plan.faults),
        "advisories": list(plan.advisories),
        "kept": [*_kept_from_host(plan), *plan.kept],
        "reboot": plan.reboot,
        "drains": plan.drains,
        "drift": list(plan.drift),
        "download_mb": plan.download_mb,
        "frees": plan.frees,
        "steps": [_step_json(step) for step in plan.steps],
    }


def _nothing_to_do(plan: Plan) -> str:
    if plan.reboot:
        return "Nothing to change. A reboot is still needed."
    if plan.stack or plan.before.parts or plan.before.driver:
        return "Nothing to change."
    return f"cudaup has put nothing in {plan.layout.prefix}. For another folder, set cuda_prefix."


def _kept_from_host(plan: Plan) -> list[str]:
    if not (stack := plan.stack):
        return []
    kept = [f"driver {stack.driver.version}"] if stack.driver.action == "keep" else []
    for name, library in (("CUDA", stack.cuda), ("cuDNN", stack.cudnn)):
        if library and library.source == "host":
            kept.append(f"{name} {library.version} in {library.path}")
    return kept


def _audit(actions: Iterable[Action]) -> list[str]:
    return [line for action in actions for line in action.audit]


def _step_json(step: Step) -> dict[str, object]:
    files = [action for action in step.actions if isinstance(action, File)]
    others = [action for action in step.actions if action not in files]
    return {
        "name": step.name,
        "commands": ["\n".join(action.audit) for action in others if action.audit],
        "files": {file.path: file.content for file in files},
        "checks": ["\n".join(action.audit) for action in step.preflight if action.audit],
        "download_mb": step.download_mb,
    }
