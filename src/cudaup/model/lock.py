"""What a lock file holds."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Pin:
    name: str
    version: str
    hashes: tuple[str, ...]
    """Several where a release has more than one file for this kind of host."""

    def __str__(self) -> str:
        return " ".join([self.name, self.version, *self.hashes])


@dataclass(frozen=True)
class Entry:
    """What one kind of host gets."""

    kind: str
    settings: Mapping[str, str]
    pins: Mapping[str, tuple[Pin, ...]]
    """By the part of the stack that they make up."""


@dataclass(frozen=True, eq=False)
class Lock:
    entries: tuple[Entry, ...]
    path: str = ""
    """The file that it was read from, for messages."""
