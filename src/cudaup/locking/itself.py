"""cudaup's own wheels, for a controller that has only Python."""

import platform
import zipfile
from collections.abc import Iterator
from importlib.metadata import distribution, version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from cudaup.errors import CudaupError
from cudaup.model.machine import Machine, Os
from cudaup.project import uv

PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14", "3.15")
GLIBC = Version("2.28")


def wheels(scratch: Path) -> Iterator[tuple[str, str | None]]:
    """The location and SHA-256 of each, for Linux on this CPU and any Python that has them all."""
    arch = platform.machine().replace("arm64", "aarch64")
    needs = [line for line in distribution("cudaup").requires or () if not _is_optional(line)]
    lines, found = [*needs, f"uv=={version('uv')}"], dict[str, str | None]()
    failure = ""
    for python in PYTHONS:
        problem = uv.Problem(
            python, Machine(Os("linux", ""), arch, GLIBC), lines, only_binary=[":all:"]
        )
        try:
            files = [each.wheels[0] for each in uv.solve(problem)]
        except uv.Unsolved as error:
            failure = error.summary
            continue
        found |= {str(each.url or each.path): each.hashes.get("sha256") for each in files}
    if not found:
        raise CudaupError(f"The packages that cudaup itself needs could not be solved: {failure}")
    yield from found.items()
    yield str(_own_wheel(scratch)), None


def _is_optional(line: str) -> bool:
    return "extra" in str(Requirement(line).marker)


def _own_wheel(folder: Path) -> Path:
    """Packed from the installed files, to the same bytes each time."""
    installed, package = distribution("cudaup"), Path(__file__).parent.parent
    stem = f"cudaup-{installed.version}"
    files = {
        f"cudaup/{path.relative_to(package)}": path.read_bytes()
        for path in sorted(package.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    for name in ("METADATA", "entry_points.txt"):
        files[f"{stem}.dist-info/{name}"] = (installed.read_text(name) or "").encode()
    tags = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{stem}.dist-info/WHEEL"] = tags.encode()
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{name},,\n" for name in (*files, record)).encode()
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in files.items():
            wheel.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return path
