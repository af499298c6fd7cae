"""Takes a host out of service, and puts it back: with Slurm, or with the user's own commands."""

import logging
import re
import shlex
import textwrap
from contextlib import suppress

import gevent
from gevent.subprocess import DEVNULL, PIPE, STDOUT, Popen

from cudaup.errors import CudaupError
from cudaup.model.request import SLURM
from cudaup.plan.actions import sh
from cudaup.remote import source
from cudaup.runner.session import Session

COMMAND_SECONDS = 600
REASON_LENGTH = 200

log = logging.getLogger(__name__)


class Scheduler:
    """What gives a host its jobs. This base class is for a host that has no scheduler."""

    drained = False
    """Whether cudaup has the host out of service."""
    was_in_service = True
    """False if an earlier run had left it drained."""

    def __init__(self, session: Session) -> None:
        self.session = session

    def drain(self) -> None:
        """Keep new jobs off the host."""

    def has_jobs(self) -> bool:
        return False

    def resume(self) -> None:
        """Put the host back in service, if it is cudaup that took it out."""

    def detect_drain(self) -> None:
        """Find out whether an earlier run left the host drained, where that can be known."""

    def leave_drained(self, reason: str) -> None:
        """Say why the host stays out of service, and how to put it back."""

    @staticmethod
    def of(session: Session) -> "Scheduler":
        drain = session.request.drain
        return (Slurm if drain == SLURM else Commands if drain else Scheduler)(session)


class Commands(Scheduler):
    """`cuda_drain` and `cuda_resume`, which run on the controller."""

    def drain(self) -> None:
        self.session.say("Draining")
        self.was_in_service = not (self.drained or self.session.host.driver_unverified)
        self.drained = True  # One that fails may have got half-way.
        self._run("cuda_drain", self.session.request.drain)

    def resume(self) -> None:
        if self.drained:
            self.session.say("Resuming")
            self._run("cuda_resume", self.session.request.resume)
            self.drained = False

    def leave_drained(self, reason: str) -> None:
        self.session.notes.append("It stays drained. Run cuda_resume's command once it works.")

    def _run(self, setting: str, template: str | None) -> None:
        name = self.session.name
        # A name with shell characters goes as an argument, so no quoting around it can run it.
        word = name if shlex.quote(name) == name else '"$1"'
        command = re.sub(r"""(["']?)\{host\}\1""", word, template or "")
        seconds = max(self.session.request.wait_seconds, COMMAND_SECONDS)
        process = Popen(
            ["sh", "-c", command, setting, name], stdin=DEVNULL, stdout=PIPE, stderr=STDOUT
        )
        try:
            with gevent.Timeout(seconds, CudaupError(f"{setting} did not end in {seconds} s.")):
                lines = process.communicate()[0].decode(errors="replace").strip().splitlines()
        finally:
            process.kill()
        for line in lines:
            log.debug("%s: | %s", name, line)
        if process.returncode:
            words = lines[-1].rstrip(".") if lines else "it printed nothing"
            raise CudaupError(f"{setting} ended with status {process.returncode}: {words}.")


class Slurm(Scheduler):
    """Runs as root on the node itself, so the controller need not be part of the cluster.

    The reason of a drain says whose it is. One that is not cudaup's is never replaced or lifted.
    """

    MARK = "cudaup run"
    _node = ""

    def drain(self) -> None:
        if (reason := self._reason()) is not None and not self.drained:
            self.session.notes.append(f"It was out of service already, and stays so: {reason}")
            return
        self.session.say("Draining")
        self.was_in_service = not self.drained
        self._set_reason("changing the driver")

    def has_jobs(self) -> bool:
        if self._reason() is None:
            raise CudaupError("Someone put it back in service while cudaup waited for its jobs.")
        jobs = self._run("squeue", "--all", "--noheader", "--format=job %A", "-w", self._node)
        return bool(re.search(r"(?m)^job ", jobs))

    def resume(self) -> None:
        if self.drained:
            self._reason()  # An administrator may have taken the drain over since.
        if self.drained:
            self.session.say("Resuming")
            self._run("scontrol", "update", f"NodeName={self._node}", "State=RESUME")
            self.drained = False

    def detect_drain(self) -> None:
        with suppress(CudaupError):  # A host that needs no drain need not be a node.
            self._reason()

    def leave_drained(self, reason: str) -> None:
        with suppress(CudaupError):  # The node may be out of reach. Its reason names the run.
            self._reason()
            if self.drained:
                self._set_reason(reason)
        if self.drained:
            self.session.notes.append("It stays drained, until an apply or rollback passes there.")

    def _set_reason(self, text: str) -> None:
        reason = re.sub(r"[^ -~]", " ", f"{self.MARK} {self.session.run.id}: {text}")
        reason = textwrap.shorten(reason, REASON_LENGTH, placeholder=" ...")
        self._run("scontrol", "update", f"NodeName={self._node}", "State=DRAIN", f"Reason={reason}")
        self.drained = True

    def _reason(self) -> str | None:
        """Why the node is out of service, or None if it is not. Brings `drained` up to date."""
        self._node = self._node or self._find_node()
        node = self._run("scontrol", "--all", "show", "node", self._node)
        is_out = re.search(r"(?m)^ *State=\S*(DRAIN|DOWN|FAIL)", node)
        reason = "".join(re.findall(r"(?m)^ *Reason=(.*)", node)[:1]) if is_out else None
        self.drained = bool(reason and reason.startswith(self.MARK))
        return reason

    def _find_node(self) -> str:
        hostname = self.session.host.hostname
        listing = self._run("scontrol", "--all", "--oneliner", "show", "node")
        nodes = re.findall(r"(?m)^NodeName=(\S+) .*? NodeHostName=(\S+)", listing)
        short = hostname.partition(".")[0]
        names: list[str] = [name for name, host in nodes if host == hostname]
        names = names or [name for name, host in nodes if short in (name, host.partition(".")[0])]
        if len(names) != 1:
            raise CudaupError(f"Slurm has {len(names) or 'no'} nodes on the host {hostname}.")
        return names[0]

    def _run(self, *words: str) -> str:
        script = f"{source('sh/slurm.sh')}\n{sh(*words)} </dev/null"
        ok, output = self.session.transport.run(script, escalate=True, timeout=COMMAND_SECONDS)
        if not ok:
            last = "".join(output.strip().splitlines()[-1:]).rstrip(".")
            raise CudaupError(f"Slurm's {words[0]} failed on the node: {last}.")
        return output
