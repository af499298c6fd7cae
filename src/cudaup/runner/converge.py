"""Takes one host from its plan to a verdict. `pyinfra` and `cudaup` both come through here."""

from dataclasses import replace

from cudaup import facts
from cudaup import plan as planner
from cudaup.errors import CudaupError, RebootNeeded
from cudaup.facts.state import read_generation
from cudaup.model.generation import Command, Generation
from cudaup.model.installed import Environment, Installed
from cudaup.model.task import Apply, Remove, Rollback, Verify
from cudaup.plan import Plan, conclusion, driver, repair
from cudaup.plan.target import integrity_checks, target_for
from cudaup.runner import failures
from cudaup.runner.job import Job
from cudaup.runner.rollout import Rollout
from cudaup.runner.session import NewOffers
from cudaup.runner.turn import take_turn
from cudaup.verification import Check, Report

_COMMANDS: dict[type, Command] = {Apply: "apply", Rollback: "rollback", Remove: "remove"}
_REBOOT_NEEDED = "Reboot needed: the driver is installed, and cannot be loaded until then."


def converge(job: Job, rollout: Rollout) -> None:
    """Run a prepared job. Whatever goes wrong becomes its error."""
    try:
        if job.disruptive:
            take_turn(job, rollout, _execute)
        else:
            _execute(job)
            _resume_if_verified(job)
    except NewOffers:
        job.plan_again()
        converge(job, rollout)
        return
    except CudaupError as error:
        job.error = error
    job.ended = True
    job.session.listener.ended(job.name)


def _resume_if_verified(job: Job) -> None:
    """Put back in service a host that an earlier run left drained, now that it has verified."""
    if job.plan and job.report and job.session.host.layout.system_wide:
        job.scheduler.detect_drain()
        job.scheduler.resume()


def _execute(job: Job) -> None:
    if job.error:
        raise job.error
    session, plan = job.session, job.plan
    if isinstance(job.task, Verify):
        _verify_only(job, job.task)
    if not plan or not (plan.steps or isinstance(job.task, Apply)):
        return
    job.require_approval()
    keeps_history = plan.after is not None and not plan.erases
    if plan.steps:
        now = [step for step in plan.steps if not step.staged]
        session.execute(plan, now, _generation(job, plan.after) if keeps_history else None)
    if isinstance(job.task, Apply | Rollback):
        _verify_and_conclude(job, plan)
    elif keeps_history:
        _conclude(job, plan, plan.after or plan.before)


def _verify_and_conclude(job: Job, plan: Plan) -> None:
    """Verify what the plan has installed. Activate what passes, and revert a driver that fails."""
    session, after = job.session, plan.after or plan.before
    _reboot_if_needed(job, plan)
    host, is_rollback = session.host, isinstance(job.task, Rollback)
    if is_rollback and not (after.parts or host.driver):
        _conclude(job, plan, after)
        return
    only = None if job.may_revert_driver or plan.changes_driver else plan.to_verify
    target = target_for(host, session.request, after, only)
    if is_rollback and not plan.changes_driver:
        target = replace(target, gpu_optional=True)  # It is not to blame for a missing GPU.
    job.report = report = session.verify(target)
    final, consequence = after, ""
    if job.may_revert_driver and conclusion.condemns_driver(plan, report):
        session.execute(replace(plan, stack=None, steps=()), [driver.REVERT])
        _reboot_if_needed(job, plan)
        final = replace(plan.before, components=after.components)
        consequence = " The previous driver is back."
        consequence += " It needs a reboot." if session.host.reboot_pending else ""
    else:
        accept = conclusion.accepted_rollback if is_rollback else conclusion.accepted
        final = accept(plan, report)
        if final != after:
            kept = plan.before.environments or plan.before.toolkits
            consequence = " What was installed stays in use." if kept else " It was not activated."
    _conclude(job, plan, final, conclusion.broken(plan, report) if final != after else [])
    if plan.changes_driver:
        advisories = facts.advisories(session.gather(updates=True), session.catalog)
        shown = (*plan.advisories, *(plan.stack.warnings if plan.stack else ()))
        session.notes += [each for each in advisories if each not in shown]
    if report.failures:
        raise CudaupError(failures.of_report(report, session.host, session.catalog) + consequence)
    if session.host.reboot_pending:
        how = "." if session.request.reboot else ", or set cuda_reboot=true."
        raise RebootNeeded(f"{_REBOOT_NEEDED} Reboot and run again{how}")


def _reboot_if_needed(job: Job, plan: Plan) -> None:
    session, boot_id = job.session, job.session.host.boot_id
    session.reboot_if_needed()
    if session.host.boot_id != boot_id and (steps := driver.after_reboot(session.host)):
        session.execute(replace(plan, stack=None, steps=()), steps)


def _conclude(
    job: Job, plan: Plan, final: Installed, rejected: list[Environment] | None = None
) -> None:
    """Activate `final`, and make a generation if the run changed or repaired anything."""
    host, failed = job.session.host, bool(job.report and job.report.failures)
    final = replace(final, driver=host.driver)
    differs = replace(final, gpu=None) != replace(plan.before, gpu=None)
    worked = any(not step.housekeeping for step in plan.steps)
    generation = _generation(job, final) if differs or (worked and not failed) else None
    if steps := conclusion.conclusion(host, final, generation, rejected or []):
        job.session.conclude(Plan(host.layout, steps, manager=plan.manager))


def _generation(job: Job, after: Installed | None) -> Generation:
    assert job.plan and after
    history, report = job.session.host.generations, job.report
    generation = Generation(
        number=history[-1].number + 1 if history else 1,
        run=job.session.run,
        command=_COMMANDS[type(job.task)],
        before=job.plan.before,
        after=after,
        request=tuple(job.settings.items()),
        verification="skipped" if not report else "passed" if report.ok else "failed",
        undoes=job.plan.undoes.id if job.plan.undoes else None,
    )
    generation = repair.with_faults(generation, job.session.host)
    # One that could not be read back would stop every later run on that host.
    return read_generation(generation.text(), "The new generation")


def _verify_only(job: Job, task: Verify) -> None:
    session, host = job.session, job.session.host
    target = target_for(host, session.request, host.installed)
    target = replace(target, pythons=task.pythons, deadline=task.timeout, deep=task.deep)
    report = session.verify(target)
    lock = (_lock_check(job),) if session.request.lock else ()
    job.report = Report((*report.checks, *integrity_checks(host), *lock))
    if job.report.failures:
        raise CudaupError(failures.of_report(job.report, host, session.catalog))
    if host.reboot_pending:
        raise RebootNeeded(_REBOOT_NEEDED)


def _lock_check(job: Job) -> Check:
    """The lock does not say what its environment is called, so any of them may meet it."""
    request, host, catalog = job.session.request, job.session.host, job.session.catalog
    names = [] if request.env else [each.name for each in host.installed.environments]
    plans = [planner.install(replace(request, env=e), host, catalog) for e in (request.env, *names)]
    if any(not plan.drift and all(step.housekeeping for step in plan.steps) for plan in plans):
        return Check("lock", "passed", "the host has what the lock file names")
    return Check("lock", "failed", "; ".join(plans[0].drift) or "its stack is not installed")
