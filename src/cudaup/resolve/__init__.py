"""Request x Machine x Catalog -> Stack, or a Conflict with its ways out. Pure."""

from cudaup.catalog import Catalog
from cudaup.errors import Conflict
from cudaup.model.machine import Machine
from cudaup.model.request import Request
from cudaup.model.stack import Stack
from cudaup.resolve import answer, ways
from cudaup.resolve.case import Case, Refusal, Stage
from cudaup.resolve.components import find_component
from cudaup.resolve.solve import solve

__all__ = ["find_component", "resolve"]


def resolve(request: Request, machine: Machine, catalog: Catalog) -> Stack:
    case = Case(request, machine, catalog)
    try:
        return answer.stack(case, solve(case))
    except Refusal as refusal:
        advice = ways.advice(case) if Stage.BUILD <= refusal.depth[0] < Stage.COMPONENT else None
        reason = f"{refusal} {advice}" if advice else str(refusal)
    raise Conflict(reason, ways.ways_out(case))
