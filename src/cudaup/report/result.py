"""How a run ended on each host: the verdict first, then the checks, then what to do next."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timezone

from cudaup.errors import Conflict, CudaupError, RebootNeeded
from cudaup.lines import wrap
from cudaup.model.task import Apply, Clean, Rollback, Verify
from cudaup.plan import Plan, clean
from cudaup.report import plan as plans
from cudaup.report.checks import check_lines, tally
from cudaup.report.table import bullets, by_host, size
from cudaup.runner import Job

WORTH_CLEANING = 100 * 10**6  # bytes


def exit_status(jobs: Sequence[Job]) -> int:
    return min((job.error.exit_status for job in jobs if job.error), default=0)


def planned(jobs: Sequence[Job]) -> dict[str, Plan | CudaupError]:
    return {job.name: plan for job in jobs if (plan := job.error or job.plan)}


def summary(jobs: Sequence[Job]) -> list[str]:
    """Write how each job ended. Failures come last, where they will be seen."""
    in_order = sorted(jobs, key=lambda job: (bool(job.error), job.name))
    return by_host((job.name, _lines(job)) for job in in_order)


def as_json(jobs: Sequence[Job]) -> dict[str, object]:
    return {"ok": not exit_status(jobs), "hosts": [_host_json(job) for job in jobs]}


def reclaimable(job: Job) -> int:
    """The bytes that `clean` would free, if no job is using them."""
    if not (isinstance(job.task, Apply | Rollback) and job.ended and job.report):
        return 0
    return clean(Clean(), job.session.host, datetime.now(timezone.utc)).frees


def _lines(job: Job) -> Iterator[str]:
    if isinstance(job.error, Conflict) and job.ended:  # It came after the plan was shown.
        yield from plans.refusal(job.error)
    else:
        yield from wrap("", _verdict(job))
    if job.report:
        yield from check_lines(job.report, brief=not isinstance(job.task, Verify))
    yield from bullets("Note", dict.fromkeys(job.session.notes))
    if job.plan and job.plan.steps and not (job.plan.stack or job.error):
        yield from bullets("Kept", job.plan.kept)
    if isinstance(job.task, Apply) and job.report and not job.error:
        yield from _how_to_use(job)
    if (freed := reclaimable(job)) >= WORTH_CLEANING:
        yield f"`cudaup clean` would free {size(freed)}, but leave nothing to roll back to."


def _verdict(job: Job) -> str:
    steps = len(job.plan.steps) if job.plan else 0
    did = f"Took {steps} step{'s' if steps > 1 else ''}." if steps else "Nothing changed."
    if job.session.rebooted:
        did = f"{did} Rebooted." if steps else "Rebooted."
    if job.error:
        return f"{did} {job.error}" if isinstance(job.error, RebootNeeded) else str(job.error)
    if not job.ended:
        return "Not finished. Run again to resume."
    if not job.report:
        return f"{did} Freed {size(job.plan.frees)}." if job.plan and job.plan.frees else did
    proof = "The GPU computes." if job.report.computes else "No GPU was seen to compute."
    return f"{did} No check failed. {proof}" if job.plan else f"{tally(job.report)}. {proof}"


def _how_to_use(job: Job) -> Iterator[str]:
    host = job.session.host
    for each in host.installed.environments:
        yield f"For {each.name}, run {host.layout.environment(each.name)}/{each.program}"
    if host.installed.default and not host.layout.system_wide:
        yield f"For CUDA_HOME and the toolkit, source {host.prefix}/env.sh (or env.fish, env.csh)"
    elif host.installed.default and job.plan and job.plan.steps and not job.session.rebooted:
        yield "For CUDA_HOME and the toolkit, open a new shell"


def _host_json(job: Job) -> dict[str, object]:
    host: dict[str, object] = {"name": job.name}
    if job.plan:
        host |= plans.as_json(job.plan)
    elif not isinstance(job.task, Verify):
        refused = job.error.as_json() if isinstance(job.error, Conflict) else None
        host |= {"stack": refused, "reboot": False, "steps": []}
    if isinstance(job.task, Verify) or job.report:
        host |= job.report.as_json() if job.report else {"checks": []}
    if job.ended:
        host |= {"notes": job.session.notes, "reclaimable": reclaimable(job)}
        host["drained"] = job.scheduler.drained
    return host | {"ok": not job.error, "error": job.error and str(job.error)}
