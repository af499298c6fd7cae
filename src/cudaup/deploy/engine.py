"""What a deploy needs of pyinfra's run and has no public call for.

tests/deploy/test_engine.py holds a contract for each use.
"""

import sys
from collections.abc import Iterable
from typing import Any

from pyinfra.api import Host, OperationValueError, State


def argument(host: Host, name: str) -> Any:
    """A global argument of the operation that the host is in."""
    return dict(host.current_op_global_arguments or {}).get(name)


def count_as_failed(host: Host, failed: bool) -> None:
    """Decide pyinfra's exit status, which `--dry` and `--no-wait` would leave at 0."""
    host = host.state.inventory.get_host(host.name)  # Not the per-greenlet proxy.
    (host.state.failed_hosts.add if failed else host.state.failed_hosts.discard)(host)


def has_pending_changes(host: Host) -> bool:
    """Whether pyinfra has found that an earlier operation will change this host."""
    return host.state.get_meta_for_host(host.state.inventory.get_host(host.name)).ops_change > 0


def bad_input(message: str) -> OperationValueError:
    """The error for a bad setting. The `pyinfra` command exits with cudaup's status for that."""
    cli = sys.modules.get("pyinfra_cli.exceptions")
    bases = (cli.CliError, OperationValueError) if cli else (OperationValueError,)
    error: OperationValueError = type("BadSetting", bases, {"exit_code": 2})(message)
    return error


def has_queue(state: State, seen: Iterable[str]) -> bool:
    """Whether hosts still wait to run the deploy file, which only so many run at a time."""
    names = {host.name for host in state.inventory.get_active_hosts()}
    return len(names) > state.pool.size and bool(names - set(seen))


def unreachable(state: State) -> list[str]:
    return [host.name for host in state.failed_hosts - state.activated_hosts]


def carry_on_past_failed_hosts() -> None:
    """For config.py. Without `-y` pyinfra asks whether to go on, and dies with no terminal."""
    if cli := sys.modules.get("pyinfra_cli.cli"):
        cli._set_fail_prompts = lambda state, config: None  # type: ignore[attr-defined]
