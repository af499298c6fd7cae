"""conda-forge's packages for another machine."""

from cudaup.model.lock import Pin
from cudaup.model.machine import Machine
from cudaup.plan.steps import LockRequest
from cudaup.project import conda


def pins(lock_request: LockRequest, machine: Machine) -> tuple[Pin, ...]:
    found = (
        Pin(each.name.normalized, f"{each.version}={each.build}", (digest.hex(),))
        for each in conda.solve(lock_request.names, machine)
        if (digest := each.sha256 or each.md5)
    )
    return tuple(sorted(found, key=str))
