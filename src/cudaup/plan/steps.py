"""What a plan is made of."""

from dataclasses import dataclass, field
from typing import Literal

from cudaup.model.generation import Run
from cudaup.model.installed import Change, Installed
from cudaup.model.layout import Layout
from cudaup.model.offers import OfferSource
from cudaup.model.stack import Stack
from cudaup.plan.actions import Action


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
    release: str | None = None
    """The exact release of CUDA whose parts the packages are. The first has its version."""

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
    preflight: tuple[Action, ...] = ()
    """Run for every step before the first change."""
    recovery: str | None = None
    """The function of remote/sh to call if the step fails."""
    download_mb: int = 0
    in_prefix: bool = True
    """Whether what it downloads ends up under the prefix, and not under /usr."""
    build: str | None = None
    """The folder of the store that it makes, if that is all that it does."""
    staged: bool = False
    """Whether it waits until verification has passed."""
    changes_driver: bool = False
    housekeeping: bool = False
    """Whether it only brings cudaup's own files up to date, which is no drift."""
    lock_request: LockRequest | None = None


@dataclass(frozen=True)
class Inquiry:
    """Lists what a source carries, after a preflight has found that it differs from the catalog."""

    source: OfferSource
    actions: tuple[Action, ...]


@dataclass(frozen=True)
class Plan:
    """The changes that a host still needs. Hashable, so that like hosts are shown once."""

    layout: Layout
    steps: tuple[Step, ...] = ()
    before: Installed = field(default_factory=Installed)
    after: Installed | None = None
    """What will be installed afterwards. None if the plan leaves that alone."""
    stack: Stack | None = None
    """The resolver's answer, for a plan that installs."""
    manager: str | None = None
    undoes: Run | None = None
    erases: bool = False
    """Whether it ends by deleting the record and the history."""
    to_verify: tuple[str, ...] = ()
    """The environments that the plan names or builds."""
    faults: tuple[str, ...] = ()
    """What is wrong with the driver and the parts that are installed."""
    advisories: tuple[str, ...] = ()
    """That the driver has an update, or has reached its end of life."""
    kept: tuple[str, ...] = ()
    reboot: bool = False
    """Whether a reboot is known to be needed."""
    drains: bool = False
    """Whether the host is taken out of service for it."""
    drift: tuple[str, ...] = ()
    """How the host differs from its lock."""
    frees: int = 0
    """The bytes that it deletes."""
    inquiries: tuple[Inquiry, ...] = ()

    @property
    def changes(self) -> tuple[Change, ...]:
        return self.before.changes_to(self.after) if self.after else ()

    @property
    def download_mb(self) -> int:
        return sum(step.download_mb for step in self.steps)

    @property
    def changes_driver(self) -> bool:
        return any(step.changes_driver for step in self.steps)
