"""An environment's wheels for another machine, solved by uv."""

from cudaup.artifacts import cache
from cudaup.errors import CudaupError
from cudaup.model.lock import Pin
from cudaup.model.machine import Machine
from cudaup.plan.steps import LockRequest
from cudaup.project import pylock, uv


def pins(lock_request: LockRequest, machine: Machine) -> tuple[Pin, ...]:
    index = [f"--extra-index-url {lock_request.index}"] if lock_request.index else []
    for optional in dict.fromkeys([lock_request.optional, ()]):
        lines = [*index, *lock_request.names, *optional]
        try:
            found = uv.solve(uv.Problem(lock_request.version, machine, lines))
        except uv.Unsolved as error:
            failure = error
            continue
        return tuple(
            Pin(e.name, str(e.version), tuple(sorted(map(_sha256, e.files)))) for e in found
        )
    raise CudaupError(f"uv could not solve {lock_request.names[0]}: {failure.summary}")


def _sha256(file: pylock.File) -> str:
    """Take a file's hash from the index, or else download it: PyTorch's lists some without."""
    return file.hashes.get("sha256") or cache.own().fetch(str(file.url)).name
