"""A project's own lock: uv.lock, poetry.lock or pylock.toml."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from cudaup.project import pylock, uv
from cudaup.project.files import requirements
from cudaup.project.files.project import Project
from cudaup.project.files.tables import TomlFile

_MEMBERSHIP = re.compile(r"""['"]([\w.-]+)['"]\s+in\s+(extras|dependency_groups)""")


class _PoetryFile(BaseModel):
    hash: str


class _PoetrySource(BaseModel):
    type: str = "legacy"
    url: str = ""
    resolved_reference: str = ""
    subdirectory: str | None = None


class _PoetryPackage(BaseModel):
    name: str
    version: str
    markers: str | dict[str, str] = ""
    files: list[_PoetryFile] = []
    source: _PoetrySource = _PoetrySource()


class _PoetryLock(BaseModel):
    package: list[_PoetryPackage] = []


def apply(
    project: Project, folder: Path, root: Path, extras: Collection[str], groups: Collection[str]
) -> Project:
    """Pin the project to the versions, hashes and commits of its lock, if it has one.

    `root` is that of its workspace, or else its own folder.
    """
    if (path := root / "uv.lock").is_file():
        lines = requirements.lines(uv.export(path, folder, extras, groups), str(path))
        lock = sum((requirements.parse(replace(e, line=0), folder) for e in lines), Project())
    elif (path := folder / "poetry.lock").is_file():
        lock = _read_poetry(path)
    elif (path := folder / "pylock.toml").is_file():
        lock = read_pylock(path, [*extras, *groups])
    else:
        return project
    commits = {each.name: each.location for each in lock.sources if each.name and not each.is_local}
    sources = (
        each
        if each.is_local
        else replace(each, location=commits.get(each.name or "", each.location))
        for each in project.sources
    )
    return replace(project, sources=tuple(sources), locked=lock.dependencies)


def read_pylock(path: Path, chosen: Collection[str] = ()) -> Project:
    """`chosen` are extras and dependency groups, which its markers may ask about."""
    file, project = TomlFile(path), Project()
    lock = file.load(pylock.Lock)

    def answer(found: re.Match[str]) -> str:
        is_in = found[1] in (*chosen, *lock.default_groups)
        return f"os_name {'==' if is_in else '!='} 'posix'"

    for package in lock.packages:
        marker = f" ; {_MEMBERSHIP.sub(answer, package.marker)}" if package.marker else ""
        line = package.line + marker + pylock.hash_options(package.hashes)
        project += file.parse(line, package.name)
    return project


def _read_poetry(path: Path) -> Project:
    file, project = TomlFile(path), Project()
    packages = file.load(_PoetryLock).package
    counts = Counter(each.name for each in packages)
    for each in packages:
        source, marker = each.source, ""
        if counts[each.name] > 1:  # One for each platform or Python. Older locks do not say which.
            marker = each.markers if isinstance(each.markers, str) else each.markers.get("main", "")
            if not marker or "extra" in marker:
                continue
        if source.type == "git":
            url = requirements.git_url(source.url, source.resolved_reference, source.subdirectory)
            project += file.parse(f"{each.name} @ {url}", each.name)
        elif source.type == "legacy":
            hashes = (f" --hash={f.hash}" for f in each.files if f.hash.startswith("sha256:"))
            line = f"{each.name}=={each.version}" + (f" ; {marker}" if marker else "")
            project += file.parse(line + "".join(hashes), each.name)
    return project
