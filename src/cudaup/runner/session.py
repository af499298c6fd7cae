"""All that a run asks of one host: its facts, a script, the checks, a reboot."""

import logging
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import gevent

from cudaup import facts, verification
from cudaup.catalog import Catalog
from cudaup.errors import CudaupError
from cudaup.model.generation import Generation, Run
from cudaup.model.host import Host
from cudaup.model.offers import Offers
from cudaup.model.request import Request
from cudaup.plan import Plan, Step, script
from cudaup.plan.actions import sh
from cudaup.resolve import offers
from cudaup.runner import events, failures
from cudaup.verification import Report, Target

if TYPE_CHECKING:  # This and the tools are slow to import, and many runs need neither.
    from cudaup.runner.route import Route

WAIT_SECONDS = 3600
CHECKING = "Checking sources and packages, before any change"

log = logging.getLogger(__name__)


class NewOffers(CudaupError):
    """A source does not carry what the catalog says. Nothing was changed; plan again."""


class Transport(Protocol):
    """Runs scripts with one host's `sh`."""

    name: str

    def open(self) -> None: ...
    def close(self) -> None: ...
    def abandon(self) -> None: ...
    def run(
        self,
        script: str,
        *,
        escalate: bool = False,
        on_line: Callable[[str], None] | None = None,
        timeout: float | None = None,
    ) -> tuple[bool, str]: ...

    def uploaded(self, file: Path) -> AbstractContextManager[str]:
        """Where the host can read this file, for as long as the context lasts."""

    def forward(self, port: int) -> int:
        """A port on the host's loopback that leads to this one on the controller's."""


class Listener:
    """Is told of each host's progress. This base class ignores it."""

    def step(self, host: str, title: str) -> None:
        pass

    def progress(self, host: str, size: int) -> None:
        """The step has fetched `size` bytes."""

    def failed(self, host: str, output: Sequence[str]) -> None:
        pass

    def ended(self, host: str) -> None:
        pass


@dataclass(repr=False)
class Session:
    transport: Transport
    request: Request
    catalog: Catalog
    run: Run
    listener: Listener = field(default_factory=Listener)

    host: Host = field(init=False)
    """The facts last gathered."""
    planned_after: str = ""
    """The host's last change when the plan was made. Any other run's since makes it stale."""
    notes: list[str] = field(default_factory=list)
    changed: bool = False
    """Whether a script has got past its preflight, or the host has been rebooted."""
    rebooted: bool = False
    offers: tuple[Offers, ...] = ()
    """What the host's sources were seen to carry."""
    route: "Route | None" = None
    _token: str = field(default_factory=lambda: secrets.token_hex(8))

    @property
    def name(self) -> str:
        return self.transport.name

    @property
    def needs_root(self) -> bool:
        return self.host.layout.system_wide and not self.host.root

    def say(self, title: str) -> None:
        log.info("%s: %s", self.name, title)
        self.listener.step(self.name, title)

    def gather(
        self,
        *,
        deleting: bool = False,
        updates: bool = False,
        contents: bool = True,
        patient: bool = True,
    ) -> Host:
        """Read the host's facts in one command: with `patient`, after any other run has ended."""
        self.transport.open()
        if updates and self._is_routed and not hasattr(self, "host"):
            self.gather()  # The relay serves only the sources that the facts name.
        prefix, deadline = self.request.prefix, time.monotonic() + WAIT_SECONDS
        for attempt in range(WAIT_SECONDS):
            probe = facts.script(prefix, deleting=deleting, updates=updates, contents=contents)
            probe = self._route_for(()) + probe if updates else probe
            _, output = self.transport.run(probe, timeout=300)
            host = facts.parse(output, self.catalog, prefix_given=bool(prefix))
            machine = replace(host.machine, offers=self.offers)
            self.host = replace(host, machine=machine, is_local=self.name == "@local")
            if not (self.host.changing and patient):
                return self.host
            if time.monotonic() > deadline:
                break
            if not attempt:
                self.say("Waiting for another cudaup run, or a package transaction, on this host")
            gevent.sleep(min(1 + attempt, 10))
        raise CudaupError("Another cudaup run has been changing this host for over an hour.")

    def execute(self, plan: Plan, steps: Sequence[Step], pending: Generation | None = None) -> None:
        """Take these steps of the plan in one locked script, and look at the host again."""
        self._run_steps(plan, steps, pending, only_preflight=False)
        self.gather()

    def conclude(self, plan: Plan) -> None:
        """Take steps that only move links and write the history, so no build is read again."""
        self._run_steps(plan, plan.steps, None, only_preflight=False)
        known, host = self.host.builds, self.gather(contents=False)
        builds = {
            folder: replace(build, contents=known.get(folder, build).contents)
            for folder, build in host.builds.items()
        }
        self.host = replace(host, builds=builds)

    def preflight(self, plan: Plan, steps: Sequence[Step]) -> None:
        """Have the host download and check what these steps need, and leave it as it was."""
        self._run_steps(plan, steps, None, only_preflight=True)

    @property
    def _is_routed(self) -> bool:
        return bool(self.route or self.request.bundle or self.request.relay)

    def _route_for(self, steps: Sequence[Step]) -> str:
        """The first lines of a script, where its downloads go through the controller."""
        if not self._is_routed:
            return ""
        from cudaup.runner.route import Route

        self.route = self.route or Route(self.request.bundle, self.request.mirror)
        self.route.admit(self.host, steps)
        return self.route.variables(self.transport.forward(self.route.port))

    def _supplies(self, names: Sequence[str], uploads: ExitStack) -> Iterator[str]:
        """Upload each tool that the host lacks, and yield the commands that put it to use."""
        from cudaup.artifacts.tools import Tool

        for name in names:
            tool = Tool(name, self.host.machine, self.catalog, self.request.bundle)
            if tool.label not in self.host.tools:
                file, sha256 = tool.file(compressed=not self.host.is_local)
                path = uploads.enter_context(self.transport.uploaded(file))
                yield sh("receive_tool", tool.label, path, sha256)
            yield sh("use_tool", tool.label)

    def _run_steps(
        self, plan: Plan, steps: Sequence[Step], pending: Generation | None, *, only_preflight: bool
    ) -> None:
        host, transcript = self.host, events.Transcript()
        titles = {script.PREFLIGHT: CHECKING} | {step.id: step.name for step in steps}
        changed_earlier = self.changed or any(g.run == self.run for g in host.generations)

        def on_line(line: str) -> None:
            transcript.add(event := events.parse(line))
            self.changed |= transcript.begun
            self._report(event, titles)

        with ExitStack() as uploads:
            route = self._route_for(steps)
            text = script.script(
                plan,
                steps,
                host,
                run=self.run.id,
                token=self._token,
                planned_after=self.planned_after,
                pending=pending,
                supplies=list(self._supplies(script.tools(plan, steps, host), uploads)),
                only_preflight=only_preflight,
            )
            self.transport.run(route + text, escalate=self.needs_root, on_line=on_line)
        if not transcript.finished:
            self._record_offers(plan, transcript)
            self.listener.failed(self.name, transcript.log)
            title = next((step.name for step in steps if step.id == transcript.step), None)
            error = failures.of_script(transcript, title, changed_earlier, self.catalog)
            # The host's programs saw only an HTTP status.
            problems = self.route.source.problems[-1:] if self.route else []
            raise CudaupError(" ".join([*problems, str(error)]))

    def _record_offers(self, plan: Plan, transcript: events.Transcript) -> None:
        """Raise NewOffers if the script has listed a source for the first time."""
        platform = self.catalog.platform(self.host.machine.os)
        known = [each.source for each in self.offers]
        new = tuple(
            offers.read(each.source, transcript.offers[each.source], platform, self.catalog)
            for each in plan.inquiries
            if each.source in transcript.offers and each.source not in known
        )
        if new:
            self.offers += new
            raise NewOffers("A source does not have what the plan names. Nothing was changed.")

    def _report(self, event: events.Event, titles: dict[str, str]) -> None:
        if event.kind == "step":
            self.say(titles.get(event.text, event.text))
        elif event.kind == "progress" and event.text.isdigit():
            self.listener.progress(self.name, int(event.text) << 10)
        elif event.kind in ("log", "cause", "note"):
            log.debug("%s: | %s", self.name, event.text)
            if event.kind == "note":
                self.notes.append(event.text)

    def verify(self, target: Target) -> Report:
        self.say("Verifying")
        report = verification.parse(self.transport.run(verification.script(target))[1])
        for check in report.checks:
            log.debug("%s: %s %s: %s", self.name, check.status, check.name, check.detail)
            for line in check.evidence.splitlines():
                log.debug("%s: | %s", self.name, line)
        return report

    def read_log(self, run: str) -> str:
        """Read the host's logs of the runs whose id starts with `run`."""
        history = filter(None, (*self.host.generations, self.host.pending))
        ids = [each.run.id for each in history if each.run.id.startswith(run)]
        paths = [self.host.layout.path(f".cudaup/logs/{each}.log") for each in dict.fromkeys(ids)]
        if not paths:
            return ""
        return self.transport.run(f"{sh('cat', *paths)} 2>/dev/null", escalate=self.needs_root)[1]

    def reboot_if_needed(self) -> None:
        """Reboot where that is allowed, but never under GPU jobs, and never the controller."""
        host, seconds = self.host, self.request.reboot_timeout
        if not (host.reboot_pending and self.request.reboot) or host.busy or _is_controller(host):
            return
        self.say("Rebooting")
        self.changed = True
        # In the background, so that the command returns before the connection goes.
        command = "PATH=$PATH:/usr/sbin:/sbin; (sleep 2; reboot) </dev/null >/dev/null 2>&1 &"
        self.transport.run(command, escalate=not host.root)
        deadline = time.monotonic() + seconds
        while self._boot_id() in (host.boot_id, None):
            if time.monotonic() > deadline:
                raise CudaupError(
                    f"It did not come back within {seconds} s of its reboot. "
                    "Look at its console, then run again."
                )
        self.rebooted = True
        self.gather()

    def _boot_id(self) -> str | None:
        """Read the boot id on a new connection, since the old boot's sshd may linger or hang."""
        self.transport.abandon()
        gevent.sleep(3)
        try:
            self.transport.open()
            # Logins are let in before the modules are loaded and the services started.
            ok, output = self.transport.run(
                "timeout 50 systemctl is-system-running --wait >/dev/null 2>&1\n"
                "cat /proc/sys/kernel/random/boot_id",
                timeout=60,
            )
        except CudaupError:
            return None
        return output.splitlines()[-1] if ok and output else None


def _is_controller(host: Host) -> bool:
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    return boot_id.exists() and boot_id.read_text().strip() == host.boot_id
