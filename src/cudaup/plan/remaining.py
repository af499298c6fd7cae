"""From all of a plan's steps to those that are still to do, if the host has room for them."""

from collections.abc import Sequence

from cudaup.errors import Conflict, Reason
from cudaup.model.host import Host
from cudaup.plan.steps import Step

# Unpacked, and with the download still beside it.
DISK_PER_DOWNLOAD = 2.5


def still_to_do(steps: Sequence[Step], host: Host) -> tuple[Step, ...]:
    """An interrupted step is taken again though it looks done. A build knows for itself."""
    pending = [s for s in steps if not s.done or (s.id in host.unfinished and not s.build)]
    # Environments can share a Python, and a step that waits for verification holds up no other.
    pending = sorted(dict.fromkeys(pending), key=lambda step: step.staged)
    if pending and not host.layout.system_wide and not host.writable:
        reason = Reason(
            "prefix-not-writable",
            "This login may not write to {prefix}. Name another cuda_prefix.",
            prefix=host.prefix,
        )
        raise Conflict(reason)
    _require_room(pending, host)
    return tuple(pending)


def _require_room(steps: list[Step], host: Host) -> None:
    if set(host.disks) != {"prefix", "system"}:
        return
    for mount, free in {disk.mount: disk.free_mb for disk in host.disks.values()}.items():
        here = [
            s for s in steps if host.disks["prefix" if s.in_prefix else "system"].mount == mount
        ]
        needed = sum(step.download_mb for step in here) * DISK_PER_DOWNLOAD
        if needed > free:
            reason = Reason(
                "disk-full",
                "The disk at {mount} has {free_gb} GB free, and this needs about {needed_gb} GB. "
                "Make room, or set cuda_prefix to a larger disk.",
                mount=mount,
                free_gb=round(free / 1000, 1),
                needed_gb=round(needed / 1000, 1),
            )
            if len(host.generations) > 1:
                reason = reason.within("{reason} `cudaup clean` deletes old builds.")
            raise Conflict(reason)
