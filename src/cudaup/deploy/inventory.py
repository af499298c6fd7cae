"""Reads an inventory for the `cudaup` command, as the `pyinfra` command would."""

import os
import re
import runpy
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

from pyinfra.api import Config, Host, Inventory, State
from pyinfra.context import ctx_config, ctx_state

from cudaup.deploy.connection import Connection
from cudaup.errors import BadInput

FILE_SUFFIXES = (".py", ".txt", ".toml", ".yml", ".yaml", ".json", ".ini", ".lock")
IMPORTS_PYINFRA = re.compile(rb"(?m)^\s*(from|import|import [\w., ]+,) +(pyinfra|cudaup)\b")


def load_inventory(
    name: str, data: Mapping[str, object], limit: Sequence[str] = ()
) -> list[Connection]:
    """Make a connection, not yet open, for each host. `data` and `limit` are pyinfra's flags."""
    from pyinfra_cli.inventory import make_inventory

    state, config = State(), Config()
    state.cwd = os.getcwd()
    sys.path.append(state.cwd)
    ctx_state.set(state)
    ctx_config.set(config)
    if _is_file(name):
        _check_file(name)
        _read_config(Path("config.py"))
    with _loading(f"The inventory {name}"):
        inventory = make_inventory(name, dict(data), state.cwd)
        state.init(inventory, config)
    if not len(inventory):
        raise BadInput(f"The inventory {name} has no hosts. Settings are flags: --torch latest.")
    return [_connection(host) for host in _limited(inventory, limit)]


def _is_file(name: str) -> bool:
    """Whether `name` is meant as a file, and not as hosts or a connector."""
    looks_like_one = "@" not in name and ("/" in name or name.endswith(FILE_SUFFIXES))
    return looks_like_one or os.path.exists(name)


def _check_file(name: str) -> None:
    if not os.path.isfile(name):
        raise BadInput(
            f"There is no inventory file {name}. Name one, or hosts with commas between."
        )
    if not name.endswith(".py"):
        raise BadInput(
            f"{name} is not an inventory. Name a pyinfra inventory, which is a .py file, or hosts "
            "with commas between. For a project, write --project before it."
        )


def _read_config(path: Path) -> None:
    """Run pyinfra's config file. Other projects have files of this name, which must not run."""
    with _loading(str(path)):
        if path.is_file() and IMPORTS_PYINFRA.search(path.read_bytes()):
            runpy.run_path(str(path.absolute()))


@contextmanager
def _loading(what: str) -> Iterator[None]:
    """Report whatever the user's code raises as bad input."""
    try:
        yield
    except Exception as error:
        cause = getattr(error, "exception", error)  # pyinfra wraps some.
        raise BadInput(f"{what} does not load: {str(cause) or type(cause).__name__}") from None


def _limited(inventory: Inventory, patterns: Sequence[str]) -> list[Host]:
    """Select the hosts that any pattern names, as a group or else as a glob."""
    chosen: set[Host] = set()
    for pattern in patterns:
        hosts = inventory.get_group(pattern, [])
        hosts = hosts or [host for host in inventory if fnmatch(host.name, pattern)]
        if not hosts:
            raise BadInput(f"--limit {pattern} matches no group or host of the inventory.")
        chosen.update(hosts)
    return [host for host in inventory if host in chosen or not patterns]


def _connection(host: Host) -> Connection:
    address = str(host.data.get("ssh_hostname") or host.name)
    try:
        if not address.startswith("@"):
            address.encode("idna")
        return Connection(host)
    except UnicodeError:
        raise BadInput(f"{address} is not a host name.") from None
    except BadInput as error:
        raise BadInput(f"{host.name}: {error}") from None
