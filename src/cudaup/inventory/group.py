"""A group in pyinfra's form, with its host keys checked and its jump host."""

import atexit
import glob
import logging
import re
import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import cache, wraps
from pathlib import Path
from typing import Any, ParamSpec

from cudaup.errors import BadInput, CudaupError
from cudaup.lines import wrap

Data = dict[str, Any]
Host = tuple[str, Data]
Group = tuple[list[Host], Data]
Arguments = ParamSpec("Arguments")

_SILENCE = logging.NullHandler()
_HOP = re.compile(r"(?:[\w.@-]+@)?(\w[\w.-]*)(?::\d{1,5})?", re.ASCII)


def exits_on_error(function: Callable[Arguments, Group]) -> Callable[Arguments, Group]:
    """Print a CudaupError and exit, where pyinfra would show it as a traceback."""

    @wraps(function)
    def wrapper(*args: Arguments.args, **keywords: Arguments.kwargs) -> Group:
        try:
            return function(*args, **keywords)
        except CudaupError as error:
            print(*wrap("", f"Error: {error}"), sep="\n", file=sys.stderr)
            raise SystemExit(error.exit_status) from None

    return wrapper


@exits_on_error
def ssh(*hosts: str | Host, jump: str | None = None, **data: Any) -> Group:
    """Hosts by name or address. Give one as `(name, {...})` for data of its own."""
    pairs = [(host, {}) if isinstance(host, str) else host for host in hosts]
    if not all(isinstance(pair, tuple) and len(pair) == 2 and pair[0] for pair in pairs):
        raise BadInput('Give each host as an argument of its own: ssh("gpu1", ("gpu2", {...})).')
    return group(pairs, "A group in the inventory has no hosts.", jump, data)


def group(hosts: Iterable[Host], if_empty: str, jump: str | None, data: Data) -> Group:
    # pyinfra's own default accepts unknown host keys, whatever ssh_config says.
    data = {"ssh_strict_host_key_checking": "yes"} | data
    if jump:
        data |= proxied("ProxyJump", jump, data)
    if not (hosts := list(hosts)):
        raise BadInput(if_empty)
    return hosts, data


def label(*parts: str) -> str:
    """Make a safe host name from others' text. To pyinfra, "@local" would mean this machine."""
    return ".".join(re.sub(r"[^\w.-]+", "-", part) for part in parts if part)


def proxied(option: str, value: str, data: Data) -> Data:
    """Return what to add to `data` so that hosts are reached with this option of ssh_config."""
    # A jump host's sshd drops connections at random once ten are logging in. The retries get past
    # that, and the handler keeps paramiko from printing a traceback for each.
    logging.getLogger("paramiko").addHandler(_SILENCE)
    retries = {"ssh_connect_retries": 6, "ssh_connect_retry_max_delay": 2.0}
    added = {key: data.get(key, default) for key, default in retries.items()}
    return added | {"ssh_config_file": _config(option, value, data.get("ssh_config_file"))}


@cache
def _config(option: str, value: str, own_config: str | Path | None) -> str:
    """Write an ssh_config that adds a proxy to the user's own: pyinfra takes no other kind."""
    hops = [_HOP.fullmatch(hop) for hop in value.split(",")] if option == "ProxyJump" else []
    if not all(hops) or not value.isprintable():
        raise BadInput(f"The jump host {value[:80]!r} is not of the form [user@]host[:port].")
    own = Path(own_config or "~/.ssh/config").expanduser().absolute()
    lines = [
        " ".join(["Host *", *(f"!{hop[1]}" for hop in hops if hop)]),
        f"{option} {value}",
        "Host *",
        f"Include {glob.escape(str(own))}",
        "Host *",
        "StrictHostKeyChecking yes",  # For the jump host, which gets none of the group's data.
    ]
    with tempfile.NamedTemporaryFile("w", prefix="cudaup-ssh-", delete=False) as file:
        file.write("\n".join(lines) + "\n")
    atexit.register(Path(file.name).unlink, missing_ok=True)
    return file.name
