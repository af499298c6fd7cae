"""Processes under a deadline. Nothing here waits for one to die: on a locked GPU it may never."""

import json
import os
import select
import signal
import subprocess
import time
from contextlib import suppress
from typing import Any, Dict, Iterator, List, Optional, Sequence, Set

from .result import FAILED, MARK, Result

OUTPUT_LIMIT = 64 * 1024  # bytes
RUNNING: Set[int] = set()


def kill(group: int) -> None:
    RUNNING.discard(group)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


class Child:
    def __init__(self, command: Sequence[str], env: Dict[str, str], stdin: str = "") -> None:
        self.hung = False
        self.status: Optional[int] = None
        self._command, self._env = command, env
        self._stdin = stdin.encode()
        self._log = b""
        self._until = 0.0

    @property
    def output(self) -> str:
        return self._log.decode(errors="replace").strip()

    @property
    def tail(self) -> str:
        return "\n".join([line for line in self.output.splitlines() if line.strip()][-60:])

    def finish(self, deadline: float) -> "Child":
        for _ in self._messages(deadline):
            pass
        return self

    def failure(self, step: str, deadline: float) -> Result:
        """Why the child gave no answer."""
        if self.hung:
            detail = f"{step} hung: no answer in {deadline:g} s"
            if self.status is None:
                detail += ", and its process cannot be killed"
        elif self.status is not None and self.status < 0:
            names = {int(known): known.name for known in signal.Signals}
            detail = f"{step} crashed with {names.get(-self.status, -self.status)}"
        else:
            lines = self.tail.splitlines() or [f"no answer, exit status {self.status}"]
            errors = [line for line in lines if "error" in line.lower() or "fatal" in line]
            detail = f"{step} failed: {(errors[0] if errors else lines[-1])[:400]}"
        return Result(FAILED, detail, evidence=self.tail, facts={"hung": self.hung})

    def results(self, count: int, step: str, deadline: float) -> List[Result]:
        """A probe's `count` results, or those up to its first failure. Each has the deadline."""
        results: List[Result] = []
        started = time.monotonic()
        for message in self._messages(deadline):
            if "doing" in message:
                step = message["doing"]
                continue
            now = time.monotonic()
            result = Result(**message)._replace(seconds=now - started)
            if result.status == FAILED:
                result = result._replace(evidence=self.tail)
            results.append(result)
            started, self._until = now, now + deadline
        if len(results) < count and not any(result.status == FAILED for result in results):
            results.append(self.failure(step, deadline))
        last = results.pop()
        return [*results, last._replace(seconds=last.seconds + time.monotonic() - started)]

    def _messages(self, deadline: float) -> Iterator[Dict[str, Any]]:
        try:
            process = subprocess.Popen(
                self._command,
                env=self._env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                start_new_session=True,
            )
        except OSError as error:
            self._log, self.status = os.fsencode(f"{self._command[0]}: {error.strerror}"), 127
            return
        self._until = time.monotonic() + deadline
        RUNNING.add(process.pid)
        try:
            pending = b""
            for chunk in self._exchange(process):
                *lines, pending = (pending[-OUTPUT_LIMIT:] + chunk).split(b"\n")
                for line in lines:
                    if line.startswith(MARK.encode()):
                        with suppress(ValueError):
                            yield json.loads(line[len(MARK) :])
                    elif line:
                        self._log = self._log[-OUTPUT_LIMIT:] + line + b"\n"
            self._log += pending
        finally:
            kill(process.pid)
            with suppress(subprocess.TimeoutExpired):
                self.status = process.wait(timeout=2)

    def _exchange(self, process: "subprocess.Popen[bytes]") -> Iterator[bytes]:
        """Feed the child and yield its output, until it ends or its time is up."""
        assert process.stdin and process.stdout
        readers = [process.stdout]
        while time.monotonic() < self._until:
            if not self._stdin:
                process.stdin.close()
            # Its end is not the end of the pipe, which something that it started may still hold.
            ended = process.poll() is not None
            writers = [process.stdin] if self._stdin else []
            readable, writable, _ = select.select(readers, writers, [], 0 if ended else 0.01)
            if readable:
                chunk = process.stdout.read(OUTPUT_LIMIT)
                readers = readers if chunk else []
                yield chunk
            elif ended:
                return
            if writable:
                try:
                    self._stdin = self._stdin[process.stdin.write(self._stdin[: select.PIPE_BUF]) :]
                except BrokenPipeError:
                    self._stdin = b""
        self.hung = True
