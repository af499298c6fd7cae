"""The order of a disruptive change: one host, then a quarter of them at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from gevent.lock import Semaphore

from cudaup.errors import CudaupError

WAVES = 4


class Rollout:
    def __init__(self) -> None:
        self._turns = Semaphore()
        self._hosts: set[str] = set()
        self._widened = False
        self._failed: list[str] = []

    @contextmanager
    def turn(self, host: str) -> Iterator[bool]:
        """Wait for this host's turn, and give whether it had to wait. Raises after a failure."""
        self._hosts.add(host)
        waits = self._turns.locked()
        with self._turns:
            # A host that is tried again is not stopped by its own failure.
            if others := [name for name in self._failed if name != host]:
                raise CudaupError(f"Not changed: the rollout stopped at {others[0]}.")
            yield waits

    def failed(self, host: str) -> None:
        self._failed.append(host)

    def succeeded(self, host: str) -> None:
        self._failed = [name for name in self._failed if name != host]
        if not self._widened:
            self._widened = True
            for _ in range(math.ceil(len(self._hosts) / WAVES) - 1):
                self._turns.release()
