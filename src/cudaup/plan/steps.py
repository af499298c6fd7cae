"""What a plan is made of. Commands are POSIX sh, and may call the functions in host/."""

import hashlib
import shlex
from dataclasses import dataclass, field
from typing import Literal

from cudaup.model.host import Host
from cudaup.model.stack import Stack

HEADER = "# Written by cudaup, which will overwrite changes.\n"


def sh(*words: object) -> str:
    """A command whose words stay words, whatever they hold."""
    return shlex.join(map(str, words))


@dataclass(frozen=True)
class File:
    path: str
    content: str
    mode: int = 0o644

    def is_on(self, host: Host) -> bool:
        return host.files.get(self.path) == hashlib.sha256(self.content.encode()).hexdigest()


@dataclass(frozen=True)
class Link:
    path: str
    target: str

    def is_on(self, host: Host) -> bool:
        return host.links.get(self.path) == self.target


Action = str | File | Link


@dataclass(frozen=True)
class LockRequest:
    """What a step takes from a source, so that a lock can name it exactly."""

    source: Literal["packages", "archives", "conda", "wheels"]
    label: str
    names: tuple[str, ...]
    """Package names, conda specs or requirements; for archives, their pins."""
    version: str = "*"
    """A pattern for the packages' version; for wheels, the Python."""
    optional: tuple[str, ...] = ()
    index: str | None = None

    @property
    def part(self) -> str:
        return f"{self.source} {self.label}"


@dataclass(frozen=True)
class Step:
    id: str
    """Stays the same from run to run, so that an interrupted step is taken again."""
    name: str
    actions: tuple[Action, ...]
    done: bool = field(default=False, compare=False)
    checks: tuple[str, ...] = ()
    """Rehearsed for every step before the first change."""
    recovery: str | None = None
    """The function to call if the step fails."""
    download_mb: int = 0
    in_prefix: bool = True
    """Whether what it downloads ends up under the prefix, and not under /usr."""
    trial: tuple[str, str] | None = None
    """A framework and its new interpreter, which must pass verification before this step."""
    lock_request: LockRequest | None = None

    @property
    def builds(self) -> bool:
        """Whether all that it does is to download into a folder of the store."""
        last = self.actions[-1]
        return self.download_mb > 0 and isinstance(last, str) and last.startswith("end_build")

    def as_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "commands": [
                sh("symlink", action.target, action.path) if isinstance(action, Link) else action
                for action in self.actions
                if not isinstance(action, File)
            ],
            "files": {file.path: file.content for file in self.actions if isinstance(file, File)},
            "checks": list(self.checks),
            "download_mb": self.download_mb,
        }


@dataclass(frozen=True)
class Plan:
    """The changes that a host still needs. Hashable, so that like hosts are shown once."""

    prefix: str
    steps: tuple[Step, ...]
    stack: Stack | None = None
    """None for a removal or a rollback."""
    manager: str | None = None
    kept: tuple[str, ...] = ()
    reboot: bool = False
    """Whether a reboot is known to be needed."""
    drift: tuple[str, ...] = ()
    """How the host differs from its lock."""

    @property
    def download_mb(self) -> int:
        return sum(step.download_mb for step in self.steps)

    @property
    def changes_driver(self) -> bool:
        return any(step.id == "driver" for step in self.steps)

    def as_json(self) -> dict[str, object]:
        return {
            "stack": self.stack and self.stack.as_json(),
            "kept": list(self.kept),
            "reboot": self.reboot,
            "drift": list(self.drift),
            "download_mb": self.download_mb,
            "steps": [step.as_json() for step in self.steps],
        }
