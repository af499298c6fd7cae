"""One task on one host: its plan, and how it ended."""

import getpass
import os
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from functools import cached_property

from cudaup import plan as planner
from cudaup.errors import Conflict, CudaupError, Reason
from cudaup.model.generation import Run
from cudaup.model.task import Apply, Clean, Remove, Rollback, Status, Task, Verify
from cudaup.plan import Plan, offers
from cudaup.plan.target import require_installed
from cudaup.runner.schedulers import Scheduler
from cudaup.runner.session import Session
from cudaup.verification import Report


def new_run() -> Run:
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = str(os.getuid())
    return Run(secrets.token_hex(4), datetime.now(timezone.utc).isoformat(), user)


@dataclass(repr=False)
class Job:
    task: Task | None
    """None only gathers the facts."""
    session: Session
    settings: Mapping[str, str] = field(default_factory=dict)
    """As they were given, for the history."""

    plan: Plan | None = None
    approved: Plan | None = None
    """The plan that someone was shown and said yes to, if anyone was asked."""
    report: Report | None = None
    error: CudaupError | None = None
    ended: bool = False
    _settled_task: Task | None = None

    @property
    def name(self) -> str:
        return self.session.name

    @cached_property
    def scheduler(self) -> Scheduler:
        return Scheduler.of(self.session)

    @property
    def reboots(self) -> bool:
        return bool(self.plan and self.plan.reboot and self.session.request.reboot)

    @property
    def disruptive(self) -> bool:
        return bool(self.plan and (self.reboots or self.plan.changes_driver or self.plan.drains))

    @property
    def changes_host(self) -> bool:
        return self.disruptive or bool(self.plan and self.plan.steps)

    @property
    def may_revert_driver(self) -> bool:
        """Whether the host has a new driver, which this job takes back out if it fails a check."""
        return isinstance(self.task, Apply) and self.session.host.driver_unverified

    def gather(self) -> None:
        self.plan = self.report = self.error = None
        try:
            host = self.session.gather(
                deleting=isinstance(self.task, Remove | Clean),
                updates=isinstance(self.task, Apply | Status) and not self.session.request.prefix,
                patient=not isinstance(self.task, Status),
            )
            self.session.planned_after = host.last_change
        except CudaupError as error:
            self.error = error

    def make_plan(self, task: Task | None = None) -> None:
        """Plan from the facts last gathered. `task` is a rollback, as the fleet has settled it."""
        self._settled_task = task or self._settled_task or self.task
        try:
            self.plan = None if self.error else self._planned()
        except CudaupError as error:
            self.error = error
        if self.plan and self.session.request.drain:
            self.plan = replace(self.plan, drains=self.disruptive or self.may_revert_driver)

    def prepare(self) -> None:
        """Gather the facts and plan. Changes nothing."""
        self.gather()
        self.make_plan()

    def plan_again(self) -> None:
        """Plan from what the sources were seen to carry, and note what that changes."""
        expected = self.plan.stack if self.plan else None
        self.prepare()
        if expected and self.plan and self.plan.stack:
            self.session.notes += offers.substitutions(expected, self.plan.stack, self.session.host)

    def ask_source(self) -> None:
        """If the catalog knew of no such version, see if the source has it. Changes nothing."""
        session, refusal = self.session, self.error
        if not (isinstance(self.task, Apply) and isinstance(refusal, Conflict)):
            return
        if inquiry := offers.after_refusal(refusal, session.request, session.host, session.catalog):
            with suppress(CudaupError):  # Without an answer, the refusal stands.
                session.execute(inquiry, inquiry.steps)
            if session.offers:
                self.prepare()

    def require_approval(self) -> None:
        """Refuse a plan that has gained a change of driver or a reboot since it was approved."""
        plan, approved = self.plan, self.approved
        if plan and approved and plan.changes_driver and not approved.changes_driver:
            addition = "a change of driver"
        elif approved and self.reboots and not (approved.reboot or approved.changes_driver):
            addition = "a reboot"
        else:
            return
        raise CudaupError(
            f"This host now needs {addition}, which the plan that you approved did not have. "
            "Nothing was changed. Run again to approve the new plan."
        )

    def _planned(self) -> Plan | None:
        session = self.session
        request, host, catalog = session.request, session.host, session.catalog
        host_in_turn = host.once_idle if request.awaits_jobs else host
        match task := self._settled_task:
            case Apply():
                return planner.install(request, host_in_turn, catalog)
            case Rollback(run):
                run = planner.choose_run([host], None) if run is None else run
                return planner.rollback(run, request, host_in_turn, catalog)
            case Remove():
                return planner.remove(task, host, catalog)
            case Clean():
                require_installed(host, request)
                return planner.clean(task, host, datetime.now(timezone.utc))
            case Verify():
                require_installed(host, request)
        return None


def rollback_of(jobs: Sequence[Job], wanted: str | None, absent: Sequence[str] = ()) -> Rollback:
    """Choose the run that all these hosts are to undo. Their facts must have been gathered."""
    unknown = sorted([*absent, *(job.name for job in jobs if job.error)])
    run = planner.choose_run((job.session.host for job in jobs if not job.error), wanted)
    if unknown and not wanted:
        # The latest run may have reached only that host, and the one before it must not be undone.
        reason = Reason(
            "latest-run-unknown",
            "Nothing is known of {hosts}, so the fleet's latest run is not known. On the other "
            "hosts it is {run}: to undo that one, add --run {run}.",
            hosts=unknown,
            run=run,
        )
        raise Conflict(reason)
    return Rollback(run)
