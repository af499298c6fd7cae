"""How a run ends on a host: what verification lets it keep, and the generation that it makes."""

from dataclasses import replace

from cudaup.model.generation import Generation
from cudaup.model.host import Host
from cudaup.model.installed import Environment, Installed, named
from cudaup.plan import activation, driver
from cudaup.plan.actions import Action, Call, call, sh
from cudaup.plan.steps import Plan, Step
from cudaup.plan.target import check_names
from cudaup.verification import Report

_DRIVER_CHECKS = {"module", "next-boot", "driver", "kernel"}
_WEAR_CHECKS = {"throttling", "ecc", "pcie", "nvlink"}
_TOOLKIT_CHECKS = {"cublas", "cudnn", "nvcc"}


def condemns_driver(plan: Plan, report: Report) -> bool:
    """Whether a new driver fails by itself, or for an environment that this run leaves alone."""
    others = [each for each in plan.before.environments if each.name not in plan.to_verify]
    names = _DRIVER_CHECKS | {f"{name}-run" for each in others for name in check_names(each)}
    return any(check.name in names for check in report.failures)


def broken(plan: Plan, report: Report) -> list[Environment]:
    """The environments that this run built and that do not even import."""
    failed = {check.name for check in report.failures}
    after = plan.after or plan.before
    built = after.environments_not_in(plan.before)
    return [each for each in built if failed & set(check_names(each))]


def accepted(plan: Plan, report: Report) -> Installed:
    """What is to be active: all that the plan brings, or after a failure none of it.

    An environment is replaced only where all that it rests on passes, and a toolkit unless its own
    checks fail. A part that displaces nothing stays, if it imports.
    """
    before, after = plan.before, plan.after or plan.before
    failed = {check.name.removesuffix("-run").partition("@")[0] for check in report.failures}
    # A shell's start-up files, a component and a worn GPU say nothing about an environment.
    failed -= {"shell", *_WEAR_CHECKS, *(each.name for each in after.components)}
    replaces_environment = bool(before.environments_not_in(after))
    replaces_toolkit = before.default not in (None, after.default)
    if (
        broken(plan, report)
        or (replaces_environment and failed)
        or (replaces_toolkit and failed & _TOOLKIT_CHECKS)
    ):
        return replace(before, components=after.components, gpu=after.gpu)
    return after


def accepted_rollback(plan: Plan, report: Report) -> Installed:
    """All of it, but for an environment that no longer imports. Other faults may be why it ran."""
    after = plan.after or plan.before
    for each in broken(plan, report):
        current = named(plan.before.environments, each.name)
        after = after.with_parts(current) if current else after.without(each)
    return after


def conclusion(
    host: Host, installed: Installed, generation: Generation | None, rejected: list[Environment]
) -> tuple[Step, ...]:
    """The steps that activate `installed`, and record the generation if there is one."""
    steps = [step for step in activation.steps(host, installed) if not step.done]
    if host.driver_unverified and not host.reboot_pending and "driver" not in host.unfinished:
        steps.append(driver.CONFIRM)
    actions: list[Action] = [call("reject_build", each.folder) for each in rejected]
    if generation:
        commit = f"{sh('printf', '%s', generation.text())} | commit {generation.number}"
        steps.append(
            Step("commit", f"Record generation {generation.number}", (*actions, Call(commit)))
        )
    elif host.pending or "commit" in host.unfinished:
        steps.append(Step("abandon", "Leave the history as it was", (*actions, call("abandon"))))
    return tuple(steps)
