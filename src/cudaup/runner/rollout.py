"""The order of a disruptive change: one host, then a wave of them at a time."""

from collections.abc import Iterator
from contextlib import contextmanager

from gevent.event import Event

from cudaup.errors import CudaupError
from cudaup.model.request import Wave


class Rollout:
    def __init__(self, hosts: int = 1) -> None:
        """`hosts` is how many the run has, of which a wave may be a percentage."""
        self._hosts = self._wave = hosts
        self._first_passed = False
        self._queue: list[str] = []
        self._changing: set[str] = set()
        self._failed: list[str] = []
        self._changed = Event()

    @contextmanager
    def turn(self, host: str, wave: Wave) -> Iterator[bool]:
        """Wait for this host's turn, and yield whether it had to. Raises if another has failed."""
        self._wave = min(self._wave, wave.of(self._hosts))  # Hosts may disagree.
        self._queue.append(host)
        waits = not self._is_next(host)
        try:
            while not self._is_next(host):
                self._changed.wait()
        finally:
            self._queue.remove(host)
            self._wake()
        # A host that is tried again is not stopped by its own failure.
        if others := [name for name in self._failed if name != host]:
            raise CudaupError(f"Not changed: the rollout stopped at {others[0]}.")
        self._changing.add(host)
        try:
            yield waits
        finally:
            self._changing.remove(host)
            self._wake()

    def failed(self, host: str) -> None:
        self._failed.append(host)

    def succeeded(self, host: str) -> None:
        self._failed = [name for name in self._failed if name != host]
        self._first_passed = True

    def _is_next(self, host: str) -> bool:
        at_once = self._wave if self._first_passed else 1
        return self._queue[0] == host and len(self._changing) < at_once

    def _wake(self) -> None:
        changed, self._changed = self._changed, Event()
        changed.set()
