"""What a deploy needs of pyinfra's run and has no public call for.

tests/deploy/test_engine.py holds a contract for each use.
"""

import sys
from collections.abc import Iterable

from pyinfra.api import Host, State


def fail(host: Host) -> None:
    """`state.fail_hosts` would prompt, and raise for the last host; `--no-wait` forgets."""
    host = host.state.inventory.get_host(host.name)  # Not the per-greenlet proxy.
    host.state.failed_hosts.add(host)
    host.state.active_hosts.discard(host)


def has_queue(state: State, seen: Iterable[str]) -> bool:
    """pyinfra runs a deploy file for only so many hosts at a time."""
    names = {host.name for host in state.inventory.get_active_hosts()}
    return len(names) > state.pool.size and bool(names - set(seen))


def unreachable(state: State) -> list[str]:
    return [host.name for host in state.failed_hosts - state.activated_hosts]


def carry_on_past_failed_hosts() -> None:
    """For config.py. Without `-y` pyinfra asks whether to go on, and dies with no terminal."""
    if cli := sys.modules.get("pyinfra_cli.cli"):
        cli._set_fail_prompts = lambda state, config: None  # type: ignore[attr-defined]
