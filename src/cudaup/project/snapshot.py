"""Local packages, as the files that a host is sent."""

import gzip
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import tarfile
from functools import cache
from pathlib import Path

from cudaup.errors import BadInput

MAX_MB = 100
TOO_LARGE = "too-large"
_PYPROJECT = "pyproject.toml"
ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2")
# What builds and tools leave behind, and the usual file of secrets, in case git does not ignore it.
_LEFTOVERS = re.compile(
    r"(build|dist)/.*|(.*/)?(\.git|\.v?env|\.eggs|\.tox|__pycache__|\.\w+_cache|[^/]*\.egg-info)(/.*)?"
)


def files(path: Path) -> dict[str, Path]:
    """A package's files by their names in the snapshot: all but those that git ignores."""
    if path.is_file():
        return {path.name: path}
    found = {name: path / name for name in _in_git(path) or _walk(path)}
    if table := pyproject(path):
        found.pop(table.name, None)
        found[_PYPROJECT] = table
    return {
        name: file
        for name, file in sorted(found.items())
        if file.is_file() and not _LEFTOVERS.fullmatch(name)
    }


def pyproject(folder: Path) -> Path | None:
    """Its pyproject.toml, in whatever letter case a copy from Windows has it."""
    names = sorted(os.listdir(folder), reverse=True) if folder.is_dir() else []
    return next((folder / name for name in names if name.lower() == _PYPROJECT), None)


def needs_copy(folder: Path) -> bool:
    """Whether build tools would refuse its pyproject.toml, for its name or a byte-order mark."""
    file = pyproject(folder)
    return bool(file and (file.name, file.read_bytes()) != (_PYPROJECT, _content(_PYPROJECT, file)))


def has_cuda(path: Path) -> bool:
    """Whether installing it compiles CUDA code."""
    scripts = (path / name for name in ("setup.py", "CMakeLists.txt"))
    mentions = any(b"cuda" in each.read_bytes().lower() for each in scripts if each.is_file())
    return mentions and any(name.endswith(".cu") for name in files(path))


@cache
def digest(path: Path) -> str:
    """Of every file's name and content, or TOO_LARGE if they cannot be sent."""
    total, found = hashlib.sha256(), files(path)
    if sum(file.stat().st_size for file in found.values()) > MAX_MB << 20:
        return TOO_LARGE
    for name, file in found.items():
        total.update(os.fsencode(f"{name}\0{file.stat().st_size}\0") + file.read_bytes())
    return total.hexdigest()


@cache
def pack(path: Path) -> bytes:
    """A gzipped tar file. What fewer may read than the package's build script stays private."""
    buffer, found = io.BytesIO(), files(path)
    if digest(path) == TOO_LARGE:
        largest = max(found.values(), key=os.path.getsize)
        raise BadInput(
            f"{path} has more than {MAX_MB} MB to send to the host, the most in "
            f"{largest}. Have git ignore what the package does not need."
        )
    readers = found.get(_PYPROJECT, found.get("setup.py", path)).stat().st_mode & 0o044
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, file in found.items():
            member, content = tarfile.TarInfo(name), _content(name, file)
            member.size, member.mtime = len(content), int(file.stat().st_mtime)
            member.mode = 0o755 if file.stat().st_mode & 0o100 else 0o644
            member.mode &= 0o700 if readers & ~file.stat().st_mode else 0o777
            tar.addfile(member, io.BytesIO(content))
    return gzip.compress(buffer.getvalue(), compresslevel=6, mtime=0)


def _content(name: str, file: Path) -> bytes:
    data = file.read_bytes()
    return data.decode(json.detect_encoding(data)).encode() if name == _PYPROJECT else data


def _in_git(folder: Path) -> list[str]:
    if not shutil.which("git"):
        return []
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listed = subprocess.run(command, cwd=folder, capture_output=True).stdout
    names = []
    for name in map(os.fsdecode, filter(None, listed.split(b"\0"))):
        inner = folder / name  # git lists a submodule as one entry.
        if (inner / ".git").exists():
            names += [os.path.join(name, each) for each in _in_git(inner)]
        else:
            names.append(name)
    return names


def _walk(folder: Path) -> list[str]:
    names = []
    for parent, folders, found in os.walk(folder):
        if "pyvenv.cfg" in found or "conda-meta" in folders:
            folders.clear()
        else:
            names += [os.path.relpath(os.path.join(parent, name), folder) for name in found]
    return names
