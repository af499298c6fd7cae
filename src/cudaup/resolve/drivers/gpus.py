"""Which branches and kernel modules a machine's GPUs work with."""

from itertools import permutations

from cudaup.errors import Reason
from cudaup.model.machine import Gpu
from cudaup.resolve.context import ResolveContext
from cudaup.resolve.rejection import Rejection, Stage


def require_one_driver(context: ResolveContext) -> None:
    """Reject what no driver can do, whatever its source."""
    for old, new in permutations(context.gpus, 2):
        last, first = old.architecture.drivers.high, new.architecture.drivers.low
        if last and first and last < first:
            reason = Reason(
                "gpus-need-different-branches",
                "No one driver supports both GPUs: the {old} needs branch {last} or older, "
                "and the {new} needs {first} or newer.",
                old=old,
                new=new,
                last=last_branch(context),
                first=first,
            )
            raise Rejection(reason, Stage.MACHINE)
        if (old.architecture.module, new.architecture.module) == ("proprietary", "open"):
            reason = Reason(
                "gpus-need-different-modules",
                "No one driver supports both GPUs: the {old} needs the proprietary kernel module, "
                "and the {new} needs the open one.",
                old=old,
                new=new,
            )
            raise Rejection(reason, Stage.MACHINE)
    if mismatch := check_module(context, context.request.module):
        raise Rejection(mismatch, Stage.DRIVER)


def check_branch(context: ResolveContext, branch: int, *, kept: bool = False) -> Reason | None:
    """Check that a branch drives every GPU."""
    for gpu in context.gpus:
        # Late releases of a branch gain models, so one that is there is judged by architecture.
        general = context.catalog.gpus.architecture(Gpu("", gpu.capability)) if kept else None
        span = (general or gpu.architecture).drivers
        if branch in span:
            continue
        if span.high and branch > span.high.major:
            return Reason(
                "driver-too-new-for-gpu",
                "The last driver for the {gpu} is branch {last}; {branch} does not drive it.",
                gpu=gpu,
                last=last_branch(context),
                branch=branch,
            )
        return Reason(
            "driver-too-old-for-gpu",
            "The {gpu} needs driver {first} or newer; {branch} is too old.",
            gpu=gpu,
            first=span.low,
            branch=branch,
        )
    return None


def check_module(context: ResolveContext, module: str | None) -> Reason | None:
    for gpu in context.gpus:
        if module == "open" and gpu.architecture.module == "proprietary":
            return Reason(
                "gpu-needs-proprietary-module",
                "The open kernel module needs the GSP processor of Turing and later GPUs; "
                "the {gpu} works only with the proprietary module.",
                gpu=gpu,
            )
        if module == "proprietary" and gpu.architecture.module == "open":
            return Reason(
                "gpu-needs-open-module",
                "The {gpu} works only with the open kernel module.",
                gpu=gpu,
            )
    return None


def last_branch(context: ResolveContext) -> int | None:
    """Find the last branch that drives all the GPUs, if NVIDIA has dropped one of them."""
    ends = [gpu.architecture.drivers.high for gpu in context.gpus]
    ceiling = min((end.major for end in ends if end), default=None)
    # A ceiling such as 589 lets Windows' numbers in; people know it as the branch below it.
    below = [each.number for each in context.catalog.branches if each.number <= (ceiling or 0)]
    return max(below, default=ceiling)
