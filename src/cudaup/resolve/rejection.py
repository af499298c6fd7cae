"""Filtering candidates by rules, and keeping the reason when none is left."""

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum, auto
from typing import TypeVar

from cudaup.errors import Reason

Candidate = TypeVar("Candidate")


class Stage(IntEnum):
    """How far a candidate got. The one that got furthest explains a conflict best."""

    MACHINE = auto()
    DRIVER = auto()
    BUILD = auto()
    CUDA = auto()
    CUDNN = auto()
    KNOWN_FAILURE = auto()
    COMPONENT = auto()


class Rejection(Exception):
    """A candidate, or every one of a kind, broke the rule at this position in this stage."""

    def __init__(self, reason: Reason, stage: Stage, position: int = 0) -> None:
        super().__init__(reason)
        self.reason, self.stage, self.depth = reason, stage, (stage, position)


def furthest(rejections: Iterable[Rejection]) -> Rejection:
    return max(rejections, key=lambda rejection: rejection.depth)


def filter_candidates(
    candidates: Sequence[Candidate],
    rules: Iterable[Callable[[Candidate], Reason | None]],
    stage: Stage,
    explain: Callable[[Reason], Reason] = lambda reason: reason,
) -> Sequence[Candidate]:
    """Keep the candidates that break no rule, in their order.

    The rule that leaves none raises Rejection, with its reason against the best that it saw.
    """
    for position, rule in enumerate(rules, 1):
        reasons = [rule(candidate) for candidate in candidates]
        if reasons[0] and all(reasons):
            raise Rejection(explain(reasons[0]), stage, position)
        candidates = [each for each, reason in zip(candidates, reasons, strict=True) if not reason]
    return candidates
