"""What the hosts of one pyinfra run share. pyinfra has no hook for the end of a stage."""

import atexit
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache

import click
import gevent
from gevent.event import Event
from gevent.lock import Semaphore
from pyinfra.api import State

from cudaup.deploy import engine
from cudaup.errors import CudaupError
from cudaup.lines import wrap
from cudaup.model.task import Rollback, Verify
from cudaup.plan import Plan
from cudaup.report import log, plan, result
from cudaup.report.progress import PlainProgress
from cudaup.report.table import heading
from cudaup.runner import Job, Rollout, new_run

SLOWEST_HOST_SECONDS = 10
PLANNED_EARLY = (
    "Earlier operations of this deploy have not run yet. If they remove the cause, a real run "
    "goes ahead: it plans again after them."
)


class SharedRun:
    def __init__(self, state: State) -> None:
        self.run, self.listener = new_run(), PlainProgress()
        self.planned_early: set[str] = set()
        """The hosts that were refused while earlier operations still had changes to make."""
        self._state = state
        self._log = log.start(self.run, verbose=state.print_output)
        self._rollouts: dict[str, Rollout] = {}
        self._jobs: dict[str, list[Job]] = {}
        self._planning = 0
        self._unshown: dict[str, Plan | CudaupError] = {}
        self._shown = Event()
        self._choices: dict[Hashable, Rollback] = {}
        self._choosing = Semaphore()
        atexit.register(self._summarize)

    @staticmethod
    @cache
    def of(state: State) -> "SharedRun":
        return SharedRun(state)

    def add(self, operation: str, job: Job) -> None:
        """Have the summary show this job, under the name of its operation."""
        self._jobs.setdefault(operation, []).append(job)

    def rollout(self, operation: str) -> Rollout:
        hosts = len(self._state.activated_hosts)
        return self._rollouts.setdefault(operation, Rollout(hosts))

    def once(self, key: Hashable, choose: Callable[[], Rollback]) -> Rollback:
        """Have the first host choose, and give the others its choice."""
        with self._choosing:
            if key not in self._choices:
                self._choices[key] = choose()
            return self._choices[key]

    @contextmanager
    def planning(self, job: Job) -> Iterator[None]:
        """Wrap one host's planning. The last host to finish prints the plans not yet shown."""
        executing, previous = self._state.is_executing, job.plan or job.error
        if job.name in self._unshown:  # From an earlier operation.
            self._show_plans()
        self._planning += 1
        try:
            yield
        finally:
            gevent.idle()
            self._planning -= 1
        # While executing, pyinfra itself says that there are no changes.
        if job.plan and job.plan != previous and not (executing and plan.is_routine(job.plan)):
            self._unshown[job.name] = job.plan
        elif job.error and _refused(job) and not executing:
            self._unshown[job.name] = job.error
        names = (each.name for jobs in self._jobs.values() for each in jobs)
        if not self._planning and (executing or not engine.has_queue(self._state, names)):
            self._show_plans()
        elif executing and job.name in self._unshown:  # No host starts before its plan is shown.
            self._shown.wait(SLOWEST_HOST_SECONDS)
            self._show_plans()

    def _show_plans(self) -> None:
        commands = self._state.print_input or self._state.config.DIFF
        _echo(plan.fleet(self._unshown, commands=commands))
        self._unshown.clear()
        self._shown.set()
        self._shown = Event()

    def _summarize(self) -> None:
        self._show_plans()  # The hosts in the queue may never have called cudaup.
        ran = self._state.is_executing
        jobs: list[Job] = []
        lines: list[str] = []
        for operation, its_jobs in self._jobs.items():
            if finished := [job for job in its_jobs if job.ended or (_refused(job) and not ran)]:
                jobs += finished
                lines += ["", f"--> {operation}"] if len(self._jobs) > 1 else []
                lines += result.summary(finished)
        if not ran and any(job.name in self.planned_early for job in jobs):
            lines += ["", *wrap("", PLANNED_EARLY)]
        if names := sorted(engine.unreachable(self._state)):
            lines += ["", *heading(names), "Could not be reached, so nothing was done there."]
        if self._log and any(job.error for job in jobs):
            lines += ["", f"Log: {self._log}"]
        _echo(lines)


def _refused(job: Job) -> bool:
    """Whether planning failed. A verification may only be waiting for an earlier operation."""
    return bool(job.error) and not isinstance(job.task, Verify)


def _echo(lines: list[str]) -> None:
    log.record(lines)
    if lines:
        click.echo("\n" + "\n".join(lines).lstrip("\n") + "\n", err=True)
