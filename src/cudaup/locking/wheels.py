"""An environment's wheels for another machine, solved by uv."""

import hashlib
import re
import subprocess
import sys

from cudaup.catalog.files import Table, parse_toml
from cudaup.catalog.remote import Web
from cudaup.errors import CudaupError
from cudaup.model.lock import Pin
from cudaup.model.machine import Machine
from cudaup.plan.steps import LockRequest

# The releases of glibc that uv has a platform for.
MANYLINUX = (17, 28, *range(31, 41))


def pins(lock_request: LockRequest, machine: Machine) -> tuple[Pin, ...]:
    assert machine.glibc
    glibc = max((minor for minor in MANYLINUX if minor <= machine.glibc.minor), default=17)
    command = [
        *(sys.executable, "-m", "uv", "pip", "compile", "-", "--quiet", "--format=pylock.toml"),
        f"--python={sys.executable}",
        f"--python-version={lock_request.version}",
        f"--python-platform={machine.arch}-manylinux_2_{glibc}",
        *([f"--index={lock_request.index}"] if lock_request.index else []),
    ]
    # Away from the user's project, whose [tool.uv] overrides would change the answer.
    for names in dict.fromkeys([lock_request.names + lock_request.optional, lock_request.names]):
        wanted = "\n".join(names)
        run = subprocess.run(command, input=wanted, capture_output=True, text=True, cwd="/")
        if not run.returncode:
            break
    else:
        words = re.sub(r"://[^/@ ]*@", "://***@", " ".join(run.stderr.split()))
        raise CudaupError(f"uv could not solve {lock_request.names[0]}: {words}")
    found = []
    for package in parse_toml(run.stdout)["packages"]:
        files = package.get("wheels") or [package["sdist"]]
        found.append(Pin(package["name"], package["version"], tuple(sorted(map(_sha256, files)))))
    return tuple(found)


def _sha256(file: Table) -> str:
    """Take a file's hash from the index, or else download it: PyTorch's lists some without."""
    listed: str | None = file.get("hashes", {}).get("sha256")
    return listed or hashlib.sha256(Web().get(file["url"]).content).hexdigest()
