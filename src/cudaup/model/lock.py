"""What a lock file holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cudaup.model.packages import PackageSet

if TYPE_CHECKING:
    from cudaup.model.stack import Framework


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
    frameworks: tuple["Framework", ...] = ()
    packages: PackageSet | None = None
    """A project's packages, with the frameworks that they were solved around."""


@dataclass(frozen=True, eq=False)
class Lock:
    entries: tuple[Entry, ...]
    path: str = ""
    """The file that it was read from, for messages."""
