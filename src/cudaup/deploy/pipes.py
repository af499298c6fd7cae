"""Feeds a command its input and reads its output as it comes: over SSH, locally, or otherwise."""

from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field

import gevent
from gevent.subprocess import PIPE, Popen
from paramiko import Transport
from pyinfra.api import Host

STARTED = "cudaup-script-started"

OnLine = Callable[[str], None]


@dataclass
class _Stream:
    """Standard output or error. What comes before STARTED is the login's, or sudo's."""

    on_line: OnLine | None
    started: bool = False
    noise: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)

    def read(self, raw_lines: Iterable[bytes]) -> None:
        for raw in raw_lines:
            self.add(raw.decode(errors="replace").removesuffix("\n"))

    def add(self, line: str) -> None:
        if self.started:
            self.lines.append(line)
            if self.on_line:
                self.on_line(line)
        elif line == STARTED:
            self.started = True
        elif line.strip():
            self.noise.append(line.strip())


class Output:
    """Both streams of one command."""

    def __init__(self, on_line: OnLine | None = None) -> None:
        self.stdout, self.stderr = _Stream(on_line), _Stream(on_line)

    @property
    def reason(self) -> str:
        """Why the script did not start."""
        lines = self.stdout.noise + self.stderr.noise
        # After the cause, such as an unknown user, sudo may add that its audit plugin failed.
        causes = [line for line in lines if "sudoers_audit" not in line] or lines
        return causes[-1].rstrip(".") if causes else ""

    def exchange(
        self, send: Callable[[], None], stdout: Iterable[bytes], stderr: Iterable[bytes]
    ) -> None:
        """Write and read at once, so that no full pipe holds up the other end."""
        helpers = [gevent.spawn(send), gevent.spawn(self.stderr.read, stderr)]
        try:
            gevent.sleep()
            self.stdout.read(stdout)
            gevent.joinall(helpers, raise_error=True)
        finally:
            gevent.killall(helpers)


def over_ssh(transport: Transport, command: str, pieces: Iterable[bytes], output: Output) -> bool:
    """pyinfra's own call would fail on output that is not UTF-8, and holds it back to the end."""
    with closing(transport.open_session()) as channel:

        def send() -> None:
            with suppress(OSError, EOFError):  # The exit status tells why it stopped reading.
                for piece in pieces:
                    channel.sendall(piece)
                channel.shutdown_write()

        channel.exec_command(command)
        output.exchange(send, channel.makefile("rb"), channel.makefile_stderr("rb"))
        status = channel.recv_exit_status()
    if status < 0 and not transport.is_active():
        raise ConnectionError("it was cut off")
    return status == 0


def locally(text: str, output: Output) -> bool:
    process = Popen(["sh"], stdin=PIPE, stdout=PIPE, stderr=PIPE)

    def send() -> None:
        with suppress(OSError), process.stdin:
            process.stdin.write(text.encode(errors="surrogateescape"))

    with process.stdout, process.stderr:
        output.exchange(send, process.stdout, process.stderr)
    return bool(process.wait() == 0)


def through_connector(host: Host, text: str, output: Output) -> bool:
    """For @docker and its like, which give their output at the end."""
    ok, result = host.run_shell_command("sh", _stdin=text)
    for line in result.stderr_lines:
        output.stderr.add(line)
    for line in result.stdout_lines:
        output.stdout.add(line)
    return ok
