"""What a package needs, read without building it: for those that uv cannot build or parse."""

import ast
import io
import re
import tarfile
import zipfile
from functools import cache
from importlib.metadata import Distribution
from pathlib import Path, PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement

from cudaup.catalog.remote import Web
from cudaup.errors import CudaupError
from cudaup.project import snapshot
from cudaup.project.files.project import read_text
from cudaup.project.files.tables import PyProject, TomlFile

_METADATA = re.compile(r"(.*/)?[^/]+\.(dist|egg)-info/(METADATA|PKG-INFO|requires\.txt)")
_KEYWORDS = ("setup_requires", "install_requires")


class Archive(Distribution):
    """A wheel or a source distribution."""

    def __init__(self, data: bytes) -> None:
        if zipfile.is_zipfile(io.BytesIO(data)):
            with zipfile.ZipFile(io.BytesIO(data)) as zipped:
                self.names = zipped.namelist()
                found = {
                    name: zipped.read(name) for name in filter(_METADATA.fullmatch, self.names)
                }
        else:
            with tarfile.open(fileobj=io.BytesIO(data)) as tar:
                self.names = tar.getnames()
                opened = ((n, tar.extractfile(n)) for n in filter(_METADATA.fullmatch, self.names))
                found = {name: file.read() for name, file in opened if file}
        # Its own is the least deep; any other belongs to something that it vendors.
        deepest_first = sorted(found, key=lambda name: -name.count("/"))
        self._files = {PurePosixPath(name).name: found[name] for name in deepest_first}

    def read_text(self, filename: str) -> str:
        # Not None: since Python 3.15 that raises, for an archive with no metadata.
        return self._files.get(filename, b"").decode(errors="replace")

    def locate_file(self, path: object) -> Path:
        raise NotImplementedError

    @property
    def has_cuda(self) -> bool:
        return any(name.endswith(".cu") for name in self.names)

    @property
    def requirements(self) -> list[str]:
        # `torch>=1.7.*` was accepted until 2023, and meant `torch>=1.7`.
        lines = (re.sub(r"([<>]=?\s*[\d.]+)\.\*", r"\1", line) for line in self.requires or ())
        return [line for line in lines if _is_valid(line)]


@cache
def fetch(url: str) -> Archive:
    try:
        return Archive(Web().get(url).content)
    except (tarfile.TarError, zipfile.BadZipFile):
        raise CudaupError(f"{url.rpartition('/')[2]} is not an archive.") from None


def imports_torch(folder: Path) -> bool:
    script = folder / "setup.py"
    return script.is_file() and bool(re.search(r"(?m)^(import|from) torch\b", read_text(script)))


def dependency_texts(path: Path) -> list[str]:
    """The text from which a local package's dependencies come, to tell when they may change."""
    if path.is_file():
        return [path.name]
    scripts = [path / "setup.py", path / "setup.cfg", *sorted(path.glob("requirements*.txt"))]
    texts = [" ".join(read_text(each).split()) for each in scripts if each.is_file()]
    return [*folder_requirements(path), *texts]


def folder_requirements(folder: Path, *, to_run: bool = True) -> list[str]:
    """What a local package states in plain text, to be built and to run."""
    lines: list[object] = ["torch"] if imports_torch(folder) else []
    table = _pyproject(folder)
    lines += table.build_system.requires if table.build_system else ()
    lines += table.project.dependencies or ()
    if (path := folder / "setup.py").is_file():
        lines += _setup_requirements(read_text(path), _KEYWORDS if to_run else _KEYWORDS[:1])
    return [line for line in lines if isinstance(line, str) and _is_valid(line)]


def names_build_tools(folder: Path) -> bool:
    return _pyproject(folder).build_system is not None


def _pyproject(folder: Path) -> PyProject:
    path = snapshot.pyproject(folder)
    return TomlFile(path).load(PyProject) if path else PyProject()


def _setup_requirements(script: str, keywords: tuple[str, ...]) -> list[object]:
    found: list[object] = []
    try:
        tree = ast.parse(script)
    except SyntaxError:
        return found  # Its build says more about that than could be said here.
    for node in ast.walk(tree):
        match node:
            case ast.keyword(arg=name, value=ast.List(elts=items)) if name in keywords:
                found += [item.value for item in items if isinstance(item, ast.Constant)]
    return found


def _is_valid(line: str) -> bool:
    try:
        return not Requirement(line).url
    except InvalidRequirement:
        return False
