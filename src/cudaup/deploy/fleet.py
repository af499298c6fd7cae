"""Many hosts at once: who goes first, and how it all ended."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from gevent.lock import Semaphore

from cudaup.deploy.job import Job
from cudaup.errors import Conflict, CudaupError, RebootNeeded
from cudaup.lines import wrap
from cudaup.plan import Plan
from cudaup.plan.target import target_for
from cudaup.report import checks as verify_text
from cudaup.report import plan as text

WAVES = 4


@dataclass(repr=False)  # pyinfra prints an operation's arguments, once for each host.
class Fleet:
    jobs: list[Job] = field(default_factory=list)
    _turns: Semaphore = field(default_factory=Semaphore)
    _proven: bool = False
    _stopped_by: str | None = None

    def run(self, job: Job) -> None:
        """A disruptive change goes to one host, then to a quarter of them at a time."""
        if not job.disruptive:
            job.run()
            return
        with self._turns:
            if self._stopped_by:
                job.error = CudaupError(f"Not changed: the rollout stopped at {self._stopped_by}.")
                return
            job.run()
            if job.harmed:
                self._stopped_by = self._stopped_by or job.connection.name
            elif not self._proven:
                self._proven = True
                wave = math.ceil(sum(each.disruptive for each in self.jobs) / WAVES)
                for _ in range(wave - 1):
                    self._turns.release()

    @property
    def exit_status(self) -> int:
        statuses = {job.error.exit_status for job in self.jobs if job.error}
        return min(statuses, default=0)

    def summary(self) -> list[str]:
        reports = {job.connection.name: job.report for job in self.jobs if job.report}
        groups = defaultdict(list)
        for job in sorted(self.jobs, key=lambda job: (bool(job.error), job.connection.name)):
            groups[(_verdict(job), *_uses(job))].append(job.connection.name)
        brief = all(job.task != "verify" for job in self.jobs)
        lines = [*verify_text.fleet(reports, brief=brief), ""] if reports else []
        for (verdict, *uses), names in groups.items():
            lines += [*text.heading(names), *wrap("", verdict), *uses]
        return lines

    def as_json(self) -> dict[str, object]:
        return {"ok": not self.exit_status, "hosts": [_as_json(job) for job in self.jobs]}


def outcomes(jobs: list[Job]) -> dict[str, Plan | CudaupError]:
    return {job.connection.name: outcome for job in jobs if (outcome := job.error or job.plan)}


def _verdict(job: Job) -> str:
    steps = len(job.plan.steps) if job.plan else 0
    changes = f"Took {steps} step{'s' * (steps > 1)}." if steps else "Nothing changed."
    if job.error:
        return f"{changes} {job.error}" if isinstance(job.error, RebootNeeded) else str(job.error)
    if not job.ended:
        return "Not finished. Run again to carry on."
    if not job.report:
        return changes
    proof = "The GPU computes." if job.report.computes else "No GPU was seen to compute."
    return f"{changes * bool(job.plan)} No check failed. {proof}".strip()


def _uses(job: Job) -> list[str]:
    """How to get at what has been installed."""
    if job.task != "install" or job.error or not job.report:
        return []
    target = target_for(job.survey, job.request, job.target)
    lines = [f"For {name}, run {program}" for name, program in target.environments]
    if target.cuda_home:
        how = "open a new shell" if target.shell else f"source {target.prefix}/env.sh"
        lines.append(f"For CUDA_HOME and the toolkit, {how}")
    return lines


def _as_json(job: Job) -> dict[str, object]:
    host: dict[str, object] = {"name": job.connection.name}
    if job.task != "verify":
        refused = job.error.as_json() if isinstance(job.error, Conflict) else None
        host |= job.plan.as_json() if job.plan else {"stack": refused, "reboot": False, "steps": []}
    if job.task == "verify" or job.report:
        host |= job.report.as_json() if job.report else {"checks": []}
    return host | {"ok": not job.error, "error": job.error and str(job.error)}
