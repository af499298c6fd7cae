"""Request x Machine x Catalog -> Stack, or a Conflict with suggestions. Pure."""

from cudaup.catalog import Catalog
from cudaup.errors import Conflict
from cudaup.model.machine import Machine
from cudaup.model.request import Request
from cudaup.model.stack import Stack
from cudaup.resolve import explain, suggestions
from cudaup.resolve.components import find_component
from cudaup.resolve.context import ResolveContext
from cudaup.resolve.frameworks import has_better_patch, wheels_suffice
from cudaup.resolve.rejection import Rejection, Stage
from cudaup.resolve.solve import needing_cuda, solve, unsupported

__all__ = [
    "attempt",
    "check_machine",
    "find_component",
    "has_better_patch",
    "needing_cuda",
    "resolve",
    "wheels_suffice",
]


def resolve(request: Request, machine: Machine, catalog: Catalog) -> Stack:
    """Choose the best versions that meet the request on this machine, or raise Conflict."""
    context = ResolveContext(request, machine, catalog)
    try:
        return explain.stack(context, solve(context))
    except Rejection as rejection:
        reason = rejection.reason
        if Stage.BUILD <= rejection.stage < Stage.COMPONENT:
            reason = suggestions.with_advice(context, reason)
    raise Conflict(reason, suggestions.find(context))


def attempt(request: Request, machine: Machine, catalog: Catalog) -> Stack | None:
    """As `resolve`, but with None for a conflict, whose suggestions take time to find."""
    context = ResolveContext(request, machine, catalog)
    try:
        return explain.stack(context, solve(context))
    except Rejection:
        return None


def check_machine(request: Request, machine: Machine, catalog: Catalog) -> None:
    """Raise Conflict if this machine can have no version of anything."""
    if reason := unsupported(ResolveContext(request, machine, catalog)):
        raise Conflict(reason)
