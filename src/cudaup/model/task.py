"""What a run is to do with each host."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar

from cudaup.errors import BadInput
from cudaup.model.request import Request


@dataclass(frozen=True)
class Apply:
    """Install what the settings name, and repair what is installed."""


@dataclass(frozen=True)
class Verify:
    pythons: tuple[str, ...] = ()
    """Further Pythons to check."""
    timeout: float | None = None
    """Seconds that any one check may take."""
    deep: bool = False
    """Whether to measure each idle GPU too."""


@dataclass(frozen=True)
class Rollback:
    run: str | None = None
    """The id of the run to undo. Which one is the latest is for the whole fleet to decide."""


@dataclass(frozen=True)
class Remove:
    """With no part named, remove everything."""

    environments: tuple[str, ...] = ()
    toolkits: tuple[str, ...] = ()
    components: tuple[str, ...] = ()

    SETTINGS: ClassVar = ("cuda_env", "cuda_toolkits", "cuda_components")

    @classmethod
    def of(cls, request: Request, given: Collection[str]) -> "Remove":
        """The removal of the parts that a request names. An empty name must not mean everything."""
        toolkits = tuple(".".join(each.text.split(".")[:2]) for each in request.toolkits)
        task = cls((request.env,) if request.env else (), toolkits, request.components)
        if given and task.everything:
            raise BadInput(f"{' and '.join(given)} names nothing. To remove all, leave it out.")
        return task

    @property
    def everything(self) -> bool:
        return self == Remove()


@dataclass(frozen=True)
class Clean:
    keep: int = 0
    """How many previous generations stay ready for a rollback."""
    older_than: int | None = None
    """Days since a build was last active. None: a week on a network file system, else none."""


@dataclass(frozen=True)
class Status:
    """Only look, and do not wait for another run to end."""


Task = Apply | Status | Verify | Rollback | Remove | Clean
