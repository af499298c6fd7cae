"""Runs scripts on one host, over the connection that pyinfra opens.

The command is always `sh`, which every login shell can start. All else goes by standard input, so
no script, variable or password is in a process list, a log or a file.
"""

import base64
import logging
import os
import re
import secrets
import socket
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from getpass import GetPassWarning, getpass
from itertools import chain
from pathlib import Path
from typing import Any

import gevent
from paramiko import SSHClient, SSHException, Transport
from pyinfra.api import Host
from pyinfra.api.exceptions import PyinfraError

from cudaup.deploy import pipes, tunnel
from cudaup.deploy.login import Login
from cudaup.deploy.pipes import STARTED, OnLine, Output
from cudaup.errors import CudaupError, Disconnected

# This machine's proxies, CAs and package mirrors, which sudo would drop.
NETWORK = (
    *("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
    *("SSL_CERT_FILE", "CONDA_CHANNEL_ALIAS", "UV_DEFAULT_INDEX", "UV_INDEX_URL"),
)
PADDING = "\n" * 16  # For a .bashrc that reads a line.
PASSWORD_TRIES = 3
CHUNK = 1 << 18
TYPED_PASSWORD = "prompted_sudo_password"  # pyinfra's key, so that only one of us asks.

# Without this, each try at a host that is still booting prints a traceback.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class Connection:
    """One host's `sh`.

    `arguments` are an operation's global arguments; by default the host's data and pyinfra's
    config give them. With `may_escalate` false, sudo is never called.
    """

    def __init__(
        self, host: Host, arguments: Mapping[str, Any] | None = None, *, may_escalate: bool = True
    ) -> None:
        self.name: str = host.name
        self.data: Mapping[str, object] = host.data.dict()
        self._host = host.state.inventory.get_host(host.name)  # Not the per-greenlet proxy.
        login = Login.read(self.data if arguments is None else arguments, host.state.config)
        self._login = login if may_escalate else replace(login, sudo=False)
        self._may_escalate = may_escalate and self.data.get("_sudo") is not False
        self._forwarded: dict[tuple[Transport, int], int] = {}

    def open(self) -> None:
        try:
            self._host.connect(show_errors=False, raise_exceptions=True)
        except (PyinfraError, OSError, EOFError, SSHException, UnicodeError) as error:
            reason = re.sub(r"^Could not connect \((\[Errno \w+\] )?(.*)\)$", r"\2", str(error))
            raise Disconnected(
                f"Could not be reached: {reason.rstrip('.')}. Check that `ssh` logs in there."
            ) from None
        if transport := self._transport():
            transport.set_keepalive(15)
            if isinstance(transport.sock, socket.socket):  # Through a jump host it is not.
                transport.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def close(self) -> None:
        self._host.disconnect()

    def abandon(self) -> None:
        """Drop a connection whose other end may be gone, so that `open` makes a new one."""
        if transport := self._transport():
            transport.close()
            self._host.disconnect()

    def run(
        self,
        script: str,
        *,
        escalate: bool = False,
        on_line: OnLine | None = None,
        timeout: float | None = None,
    ) -> tuple[bool, str]:
        """Run `script` in one remote command. Return whether it succeeded, and its output.

        With `escalate` it runs as root, by sudo unless the arguments name another way. The output
        is standard error and then standard output, less whatever the login printed.
        """
        typed = self._host.connector_data.get(TYPED_PASSWORD, "")
        password = self._login.sudo_password or typed
        for tries_left in range(PASSWORD_TRIES, -1, -1):
            output = Output(on_line)
            ok = self._execute(self._wrap(script, escalate, password), output, timeout)
            if output.stdout.started:
                return ok, "\n".join(output.stderr.lines + output.stdout.lines)
            if not ok or not (escalate or self._login.switches_user):
                raise CudaupError(
                    f"The login did not start sh ({output.reason or 'it printed nothing'}). "
                    "Check that `ssh` runs commands there, and that no startup file reads them."
                )
            if not (tries_left and self._may_ask() and (password := self._ask_password())):
                break
        user = self._login.user
        advice = "Use one that can"
        if self._may_ask():
            advice += ", give _sudo_password if it has one"
        if user == "root":
            advice += ", or set cuda_prefix to install into a folder"
        raise CudaupError(
            f"This login cannot become {user} ({output.reason or 'it was refused'}). "
            f"{advice}. Nothing was changed."
        )

    @contextmanager
    def uploaded(self, file: Path) -> Iterator[str]:
        """Upload a file, yield its path on the host, and delete it afterwards."""
        if self.name == "@local":
            yield str(file)
            return
        path = f"/tmp/cudaup-{secrets.token_hex(8)}"
        try:
            self._upload(file, path)
            yield path
        finally:
            with suppress(CudaupError):
                self._execute(f"rm -f {path}\n", Output(), timeout=60)

    def _upload(self, file: Path, path: str) -> None:
        """Send a file. The script that uses it checks its hash."""
        with _as_disconnection(), file.open("rb") as content:
            if transport := self._transport():
                # As text, so that the padding is no part of it.
                chunks = iter(partial(content.read, CHUNK), b"")
                pieces = chain([PADDING.encode()], map(base64.b64encode, chunks))
                command = f"sh -c 'set -C; umask 022; base64 -d >{path}'"
                pipes.over_ssh(transport, command, pieces, Output())
            else:
                self._host.put_file(str(file), path)

    def forward(self, port: int) -> int:
        """Forward a port of the host's loopback to this one here, and return its number."""
        if self.name == "@local":
            return port
        if not (transport := self._transport()):
            raise CudaupError("cuda_relay and cuda_bundle work only over SSH, or on this machine.")
        if (transport, port) not in self._forwarded:
            with _as_disconnection():
                self._forwarded[transport, port] = tunnel.open_to(port, transport)
        return self._forwarded[transport, port]

    def _wrap(self, script: str, escalate: bool, password: str) -> str:
        """The whole input for the login's `sh`. A refusal exits 0, without printing STARTED."""
        login = replace(self._login, sudo_password=password)
        if self.name == "@local":
            network = {name: os.environ[name] for name in NETWORK if name in os.environ}
            login = replace(login, env={**network, **login.env})
        start = f"printf '\\n{STARTED}\\n'"
        script = f"{start}; {start} >&2\n{login.exports()}{script}\n"
        if login.switches_user:
            return login.become(script)
        if not escalate:
            return script
        if not self._may_escalate:
            return f'[ "$(id -u)" = 0 ] || {{ echo "_sudo is false" >&2; exit; }}\n{script}'
        return replace(login, sudo=True).become(script, unless_root=not login.sudo_user)

    def _may_ask(self) -> bool:
        """Whether a typed password could help: sudo is the way, and none was given."""
        login = self._login
        uses_sudo = login.sudo or (self._may_escalate and not login.switches_user)
        return uses_sudo and not login.sudo_password and self._has_sudo()

    def _has_sudo(self) -> bool:
        return self._execute("command -v sudo\n", Output(), timeout=60)

    def _ask_password(self) -> str:
        """Ask at the terminal. With none, the answer is empty."""
        with warnings.catch_warnings(), suppress(EOFError, GetPassWarning):
            warnings.simplefilter("error", GetPassWarning)
            password = getpass(f"[{self.name}] sudo password: ")
            self._host.connector_data[TYPED_PASSWORD] = password
            return password
        return ""

    def _execute(self, text: str, output: Output, timeout: float | None) -> bool:
        late = TimeoutError(f"no answer in {timeout} s")
        with _as_disconnection(), gevent.Timeout(timeout, late):
            if transport := self._transport():
                data = (PADDING + text).encode(errors="surrogateescape")
                # sendall would copy all that is left, each time.
                pieces = (data[start : start + CHUNK] for start in range(0, len(data), CHUNK))
                return pipes.over_ssh(transport, "sh", pieces, output)
            if self.name == "@local":
                return pipes.locally(text, output)
            return pipes.through_connector(self._host, PADDING + text, output)

    def _transport(self) -> Transport | None:
        client = getattr(self._host.connector, "client", None)
        return client.get_transport() if isinstance(client, SSHClient) else None


@contextmanager
def _as_disconnection() -> Iterator[None]:
    try:
        yield
    except (PyinfraError, OSError, EOFError, SSHException) as error:
        reason = str(error).rstrip(".") or "no answer"
        raise Disconnected(f"The connection failed: {reason}. Run again to resume.") from None
