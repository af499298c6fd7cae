"""The question put to the resolver, and the way that it says no."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cached_property
from typing import TypeVar

from cudaup.catalog import Catalog
from cudaup.catalog.rows import Architecture, Platform, Repository, series
from cudaup.model.machine import Gpu, Machine
from cudaup.model.request import Constraint, Request

Item = TypeVar("Item")


@dataclass(frozen=True)
class Card:
    """A GPU together with what its architecture needs."""

    gpu: Gpu
    architecture: Architecture

    def __str__(self) -> str:
        kind = f"{self.architecture.name}," if self.gpu.known else "taken for"
        return f"the {self.gpu.name} ({kind} compute capability {self.gpu.capability})"


@dataclass(frozen=True)
class Case:
    request: Request
    machine: Machine
    catalog: Catalog

    @cached_property
    def gpus(self) -> tuple[Gpu, ...]:
        return self.machine.gpus or ((self.request.gpu,) if self.request.gpu else ())

    @cached_property
    def cards(self) -> tuple[Card, ...]:
        """Each model once."""
        architecture = self.catalog.gpus.architecture
        return tuple(Card(gpu, architecture(gpu)) for gpu in dict.fromkeys(self.gpus))

    @cached_property
    def platform(self) -> Platform | None:
        platform = self.catalog.platform(self.machine.os)
        return platform if platform and self.machine.arch in platform.arches else None

    @cached_property
    def repository(self) -> Repository | None:
        return self.platform.nvidia(self.machine.arch) if self.platform else None


class Stage(IntEnum):
    """How far a candidate got. The one that got furthest explains a conflict best."""

    MACHINE = auto()
    DRIVER = auto()
    BUILD = auto()
    CUDA = auto()
    CUDNN = auto()
    RECORD = auto()
    COMPONENT = auto()


class Refusal(Exception):
    """Why a candidate will not do, as whole sentences."""

    def __init__(self, text: str, stage: Stage, rule: int = 0) -> None:
        super().__init__(text)
        self.depth = (stage, rule)


def furthest(refusals: Iterable[Refusal]) -> Refusal:
    return max(refusals, key=lambda refusal: refusal.depth)


def narrow(
    items: Sequence[Item],
    rules: Iterable[Callable[[Item], str | None]],
    stage: Stage,
    sentence: Callable[[Item, str], str] = lambda _, objection: objection,
) -> Sequence[Item]:
    """The items that no rule objects to. The rule that leaves none speaks of the first it saw."""
    for position, rule in enumerate(rules, 1):
        objections = [rule(item) for item in items]
        if all(objections):
            raise Refusal(sentence(items[0], str(objections[0])), stage, position)
        items = [item for item, objection in zip(items, objections, strict=True) if not objection]
    return items


def allows_series(wish: Constraint | None, name: str) -> bool:
    """CUDA and Python are chosen by major and minor, so a wish for 12.4.1 allows 12.4."""
    return wish is None or wish.allows(name) or series(wish.text.lstrip("=")) == name


def listed(items: Iterable[object]) -> str:
    *most, last = [str(item) for item in items] or ["none"]
    return f"{', '.join(most)} and {last}" if most else last


def capital(text: str) -> str:
    return text[0].upper() + text[1:]
