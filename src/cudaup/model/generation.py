"""A host's history: one generation for each run that changed it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from cudaup.model.installed import Change, Installed

FORMAT = 1
Command = Literal["apply", "rollback", "remove"]


@dataclass(frozen=True)
class Run:
    """One invocation, the same on every host that it reaches."""

    id: str
    time: str
    """ISO 8601 in UTC, so that later times sort later."""
    user: str

    def __str__(self) -> str:
        return f"run {self.id} of {self.time[:16].replace('T', ' ')} UTC"


@dataclass(frozen=True)
class Generation:
    number: int
    run: Run
    command: Command
    before: Installed
    after: Installed
    request: tuple[tuple[str, str], ...] = ()
    """The settings, as they were given."""
    verification: Literal["passed", "failed", "skipped"] = "skipped"
    undoes: str | None = None
    """For a rollback, the id of the run that it undid."""
    faults: tuple[str, ...] = ()
    """What was wrong when the run began, for it to repair."""
    driver_was_broken: bool = False
    """Whether the driver that it began with had to be installed again."""
    format: int = FORMAT

    @property
    def changes(self) -> tuple[Change, ...]:
        return self.before.changes_to(self.after)

    def text(self) -> str:
        return json.dumps(asdict(self)) + "\n"


def undone(history: Sequence[Generation]) -> set[str]:
    """The ids of the runs that have been rolled back, by a rollback that still stands."""
    ids: set[str] = set()
    for generation in reversed(history):
        if generation.undoes and generation.run.id not in ids:
            ids.add(generation.undoes)
    return ids


def undoable(history: Sequence[Generation]) -> list[Generation]:
    """What one rollback after another would undo.

    A repair changes nothing that one could go back from, and a first driver stays.
    """
    gone = undone(history)
    return [
        each
        for each in reversed(history)
        if each.command != "rollback"
        and each.run.id not in gone
        and any(change.part != "driver" or change.before for change in each.changes)
    ]
