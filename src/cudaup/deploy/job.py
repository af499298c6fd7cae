"""One host's way from survey to verdict."""

import re
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import gevent

from cudaup import diagnose, facts, plan, verification
from cudaup.catalog import Catalog
from cudaup.deploy import micromamba
from cudaup.deploy.connection import Connection
from cudaup.errors import CudaupError, Disconnected, RebootNeeded
from cudaup.model.host import Host
from cudaup.model.request import FRAMEWORKS, Request
from cudaup.plan import Plan, Step, script, undo
from cudaup.plan.target import require_installed, target_for
from cudaup.verification import Check, Report, Target

Task = Literal["install", "survey", "verify", "remove", "rollback"]

LOCK_SECONDS = 3600
DRIVER_CHECKS = ("module", "next-boot", "driver", "kernel")


@dataclass(repr=False)
class Job:
    task: Task
    connection: Connection
    request: Request
    catalog: Catalog
    target: Target = field(default_factory=Target)
    """Further wishes for verification."""

    plan: Plan | None = None
    report: Report | None = None
    error: CudaupError | None = None
    ended: bool = False
    survey: Host = field(init=False)
    _planned_after: str = ""
    _changed: bool = False
    _token: str = field(default_factory=lambda: secrets.token_hex(8))

    def prepare(self) -> None:
        """Survey and plan. Changes nothing."""
        try:
            self.connection.open()
            self._look()
            self._planned_after = self.survey.last_run
            if self.task == "install":
                self.plan = plan.install(self.request, self.survey, self.catalog)
            elif self.task == "verify":
                require_installed(self.survey, self.request)
            elif self.task != "survey":
                make = undo.removal if self.task == "remove" else undo.rollback
                self.plan = make(self.survey, self.catalog)
        except CudaupError as error:
            self.error = error

    def run(self) -> None:
        try:
            self._run()
        except CudaupError as error:
            self.error = error
        self.ended = True

    @property
    def disruptive(self) -> bool:
        rebooting = self.plan and self.plan.reboot and self.request.reboot
        return bool(rebooting or (self.plan and self.plan.changes_driver))

    @property
    def harmed(self) -> bool:
        """A new driver that awaits a reboot harms only a host that had a working one."""
        waiting = isinstance(self.error, RebootNeeded) and not self.survey.loaded
        return self.error is not None and not waiting

    def _run(self) -> None:
        steps = self.plan.steps if self.plan else ()
        swapping = bool(self.survey.loaded and self.plan and self.plan.changes_driver)
        self._change(self.plan, [step for step in steps if not step.trial])
        bare = not (self.survey.machine.driver or self.survey.links)
        if self.task == "remove" or (self.task == "rollback" and bare):
            return
        if self.task != "verify":
            self._reboot_if_needed()

        on_trial = self.task == "install" and (swapping or self.survey.unproven)
        trials = [step for step in steps if step.trial]
        self.report = self._verify(dict(step.trial for step in trials if step.trial), on_trial)
        if on_trial:
            self._judge_driver()
        if self.report.failures:
            stays = " The former environment stays in use." * bool(trials)
            raise CudaupError(self._cause() + stays)
        self._change(self.plan, trials)
        if self.survey.reboot_pending:
            raise RebootNeeded(
                "Reboot needed: the new driver is installed, and cannot be loaded until then. "
                "Reboot and run again, or set cuda_reboot=true."
            )

    def _judge_driver(self) -> None:
        """A new driver has to work, and to serve the environments that this run leaves alone."""
        assert self.report
        kept = {f"{name}-run" for name in FRAMEWORKS if name not in self._frameworks}
        if any(check.name in {*DRIVER_CHECKS, *kept} for check in self.report.failures):
            self.plan = undo.rollback(self.survey, self.catalog)
            self._change(self.plan, self.plan.steps)
            self._reboot_if_needed()
            reboot = " It needs a reboot." * self.survey.reboot_pending
            raise CudaupError(f"{self._cause()} The former driver is back.{reboot}")
        if self.survey.unproven and not self.survey.reboot_pending:
            keeping = undo.keep_driver(self.survey, self.catalog)
            self._change(keeping, keeping.steps)

    @property
    def _frameworks(self) -> list[str]:
        stack = self.plan and self.plan.stack
        return [each.name for each in stack.frameworks] if stack else []

    def _look(self) -> None:
        """A host that another run is changing is looked at once that run has ended."""
        deadline = time.monotonic() + LOCK_SECONDS
        for attempt in range(LOCK_SECONDS):
            ok, output = self.connection.run(facts.script(self.request.prefix), timeout=300)
            if not ok and "sudo" in output[:200]:
                raise self._failure("Surveying", output)
            self.survey = facts.parse(output, self.catalog)
            if not self.survey.locked:
                return
            if time.monotonic() > deadline:
                break
            if not attempt:
                self.connection.say("Waiting for another cudaup run on this host")
            gevent.sleep(min(1 + attempt, 10))
        raise CudaupError("Another cudaup run has been changing this host for over an hour.")

    def _change(self, whole: Plan | None, steps: Sequence[Step]) -> None:
        if not (whole and steps):
            return
        host = self.survey
        needs_tools = script.needs_micromamba(steps)
        text = script.script(
            whole,
            steps,
            this_run=self._token,
            surveyed_run=self._planned_after,
            micromamba=micromamba.payload(self.catalog, host.machine.arch) if needs_tools else "",
        )
        escalate = self.request.prefix is None and not host.root
        ok, output = self.connection.run(text, escalate=escalate, on_line=self.connection.say)
        if not ok:
            titles = {script.CHECKING, *(step.name for step in steps)}
            last = [line for line in output.splitlines() if line in titles][-1:]
            raise self._failure(last[0] if last else script.CHECKING, output)
        self._changed = True
        self._look()

    def _failure(self, title: str, output: str) -> CudaupError:
        lines = output.splitlines()
        log = [line.removeprefix("  | ") for line in lines if line.startswith(("  | ", "cudaup: "))]
        own = [line.removeprefix("cudaup: ") for line in log if line.startswith("cudaup: ")]
        diagnosis = diagnose.from_text("\n".join(log or lines) or "-", self.catalog)
        if own:
            cause = own[0]
        elif diagnosis.verdict == "fault":
            cause = f"{diagnosis.findings[0].cause} {diagnosis.findings[0].fix}"
        else:
            cause = _first_error(log) or "It ended without a word; the connection may have dropped."
        if title == script.CHECKING and self._changed:
            return CudaupError(f"{cause} Run again to carry on.")
        if title == script.CHECKING:
            advised = own or diagnosis.verdict == "fault"
            return CudaupError(
                f"{cause} Nothing was changed." + " Mend that first." * (not advised)
            )
        ending = next((line for line in lines if line in script.ENDINGS), "Run again to carry on.")
        return CudaupError(f'"{title}" failed. {cause} {ending}')

    def _cause(self) -> str:
        assert self.report
        check = self.report.failures[0]
        diagnosis = diagnose.from_report(self.report, self.catalog)
        fix = f" {diagnosis.findings[0].fix}" if diagnosis.verdict == "fault" else ""
        return f"The {check.name} check failed: {check.detail.rstrip('.')}.{fix}"

    def _verify(self, candidates: dict[str, str], everything: bool) -> Report:
        """`candidates` are new environments, checked in the place of those that they replace."""
        target = target_for(self.survey, self.request, self.target)
        environments = dict(target.environments) | candidates
        if self.task == "install" and not everything:
            environments = {name: environments[name] for name in self._frameworks}
        self.connection.say("Verifying")
        target = replace(target, environments=tuple(environments.items()))
        report = verification.parse(self.connection.run(verification.script(target))[1])
        if self.task == "verify" and self.request.lock:
            return replace(report, checks=(*report.checks, self._lock_check()))
        return report

    def _lock_check(self) -> Check:
        rest = plan.install(self.request, self.survey, self.catalog)
        if rest.drift or rest.steps:
            return Check("lock", "failed", "; ".join(rest.drift) or "its stack is not installed")
        return Check("lock", "passed", "the host has what the lock file names")

    def _reboot_if_needed(self) -> None:
        host = self.survey
        busy = host.machine.driver and host.machine.driver.busy
        if not (host.reboot_pending and self.request.reboot) or busy or _is_controller(host):
            return
        self.connection.say("Rebooting")
        # In the background, so that the command returns before the connection goes.
        command = "(sleep 2; reboot) </dev/null >/dev/null 2>&1 &"
        self.connection.run(f"PATH=$PATH:/usr/sbin:/sbin; {command}", escalate=not host.root)
        deadline = time.monotonic() + self.request.reboot_timeout
        while self._boot_id() in (host.boot_id, None):
            if time.monotonic() > deadline:
                raise CudaupError(
                    f"It did not come back within {self.request.reboot_timeout} s of its reboot. "
                    "Look at its console, then run again."
                )
        self._look()

    def _boot_id(self) -> str | None:
        """On a new connection each time: the old boot's sshd may linger, or hang."""
        self.connection.abandon()
        gevent.sleep(3)
        try:
            self.connection.open()
            # Logins are let in before the modules are loaded and the services started.
            ok, output = self.connection.run(
                "timeout 50 systemctl is-system-running --wait >/dev/null 2>&1\n"
                "cat /proc/sys/kernel/random/boot_id",
                timeout=60,
            )
        except Disconnected:
            return None
        return output.splitlines()[-1] if ok and output else None


def _first_error(log: list[str]) -> str:
    """A tool's own words: its first error, with the lines indented under it."""
    error = re.search(r"(?im)^(E: |(\S+ )?(error|critical)\b).*(\n .*){0,2}", "\n".join(log))
    words = " ".join([error[0]] if error else log[-1:]).split()
    return " ".join(words).rstrip(".") + "." if words else ""


def _is_controller(host: Host) -> bool:
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    return boot_id.exists() and boot_id.read_text().strip() == host.boot_id
