"""conda-forge's packages for another machine, solved by rattler."""

import asyncio

from cudaup.catalog.remote import conda_forge
from cudaup.errors import CudaupError
from cudaup.model.lock import Pin
from cudaup.model.machine import Machine
from cudaup.plan.sources.conda import SUBDIRS
from cudaup.plan.steps import LockRequest


def pins(lock_request: LockRequest, machine: Machine) -> tuple[Pin, ...]:
    import rattler

    has = {"__glibc": str(machine.glibc), "__linux": "3.10", "__unix": "0"}
    virtual = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in has.items()
    ]
    solving = rattler.solve(
        [conda_forge()],
        lock_request.names,
        platforms=[rattler.Subdir(SUBDIRS[machine.arch]), rattler.Subdir("noarch")],
        virtual_packages=virtual,
    )
    try:
        records = asyncio.run(solving)
    except Exception as error:  # rattler's errors share no base class, and may quote a password.
        raise CudaupError(
            f"conda-forge did not give {' '.join(lock_request.names)} ({type(error).__name__})."
        ) from None
    found = (
        Pin(each.name.normalized, f"{each.version}={each.build}", (digest.hex(),))
        for each in records
        if (digest := each.sha256 or each.md5)
    )
    return tuple(sorted(found, key=str))
