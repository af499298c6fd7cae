"""The drivers that a machine could end up with, best first."""

from cudaup.catalog.rows import version
from cudaup.errors import Reason
from cudaup.resolve.context import ResolveContext
from cudaup.resolve.drivers import new, present
from cudaup.resolve.drivers.candidate import DriverCandidate
from cudaup.resolve.drivers.gpus import check_branch, last_branch, require_one_driver
from cudaup.resolve.drivers.ownership import why_unmanaged
from cudaup.resolve.rejection import Rejection, Stage

__all__ = ["DriverCandidate", "check_branch", "last_branch", "tiers", "why_unmanaged"]


def tiers(context: ResolveContext) -> list[list[DriverCandidate]]:
    """Group the candidates. A later group is tried only if nothing in the earlier ones works."""
    require_one_driver(context)
    if context.request.update and "." in context.request.driver:
        reason = Reason(
            "update-of-exact-driver",
            "cuda_driver={asked} names one release, and cuda_update asks for the newest.",
            asked=context.request.driver,
        )
        raise Rejection(reason, Stage.DRIVER)
    if cause := why_unmanaged(context):
        return [_unmanaged(context, cause)]
    return [group for group in _managed(context) if group]


def _unmanaged(context: ResolveContext, cause: Reason) -> list[DriverCandidate]:
    installed = context.machine.driver
    if not installed:
        return new.assumed(context, cause)
    if present.is_repaired_under_hold(context, installed, cause):
        return [present.in_place(context, installed, cause)]
    if due := present.blocked_change(context, installed, cause):
        raise Rejection(cause.within("{due} {reason}", due=due), Stage.DRIVER)
    return [present.kept(context, installed, cause)]


def _managed(context: ResolveContext) -> list[list[DriverCandidate]]:
    """The installed driver, or else its branch; then each source's drivers."""
    installed, asked = context.machine.driver, context.request.driver
    if not installed:
        return _by_source(new.installable(context, asked), "nvidia")

    must_go = present.must_be_replaced(context, installed)
    branch = version(installed.repair_to or installed.version).major
    try:
        others = new.installable(context, str(branch) if asked == "keep" else asked)
        cause = Reason("no-better-driver", "A newer one does not help.")
    except Rejection as rejection:
        if must_go or present.check(context, installed):
            raise
        others, cause = [], rejection.reason.within("No other can be installed. {reason}")
    # The source that the machine already uses comes first: two sources' packages collide.
    groups = _by_source(others, installed.origin)
    if must_go:
        return [[each for group in groups for each in group if each.branch == branch][:1], *groups]
    updated = present.after_update(context, installed)
    if present.check(context, updated):
        return groups
    own = present.in_place if installed.damaged or updated != installed else present.kept
    return [[own(context, installed, cause)], *groups]


def _by_source(candidates: list[DriverCandidate], first: str) -> list[list[DriverCandidate]]:
    sources = ("distro", "nvidia") if first == "distro" else ("nvidia", "distro")
    return [[each for each in candidates if each.choice.source == source] for source in sources]
