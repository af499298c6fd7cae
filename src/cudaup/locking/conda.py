"""conda-forge's packages for another machine."""

from cudaup.model.lock import Pin
from cudaup.model.machine import Machine
from cudaup.plan.steps import LockRequest
from cudaup.project import conda_forge


def pins(lock_request: LockRequest, machine: Machine) -> tuple[Pin, ...]:
    records = conda_forge.solve(lock_request.names, machine)
    found = (
        Pin(each.name, f"{each.version}={each.build}", (each.digest,))
        for each in records
        if each.digest
    )
    return tuple(sorted(found, key=str))
