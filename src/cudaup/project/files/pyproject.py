"""pyproject.toml, with its extras and groups, the local packages that it names, and its lock."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from glob import glob
from pathlib import Path
from typing import TypeVar

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from cudaup.project import snapshot
from cudaup.project.files import locks, poetry, requirements
from cudaup.project.files.project import Dependency, Origin, Project, Source, applies, read_text
from cudaup.project.files.tables import PyProject, TomlFile, UvSource

Value = TypeVar("Value")


class _Package:
    def __init__(self, path: Path) -> None:
        self.file, self.folder = TomlFile(path), path.parent
        self.table = self.file.load(PyProject)
        poetry.translate(self.file, self.table)
        self.metadata, self.uv = self.table.project, self.table.tool.uv
        self.name: str = canonicalize_name(self.metadata.name)
        self.extras = _by_name(self.metadata.optional_dependencies)
        self.groups = _by_name(self.table.dependency_groups)

    @classmethod
    def at(cls, folder: Path) -> "_Package | None":
        path = snapshot.pyproject(folder)
        return cls(path) if path else None

    @property
    def is_listed(self) -> bool:
        """Whether its dependencies can be told without building it."""
        return bool(self.name) and "dependencies" not in self.metadata.dynamic

    def members(self) -> Iterator["_Package"]:
        """Those of the workspace that it is the root of."""
        workspace = self.uv.workspace
        if not workspace:
            return
        for pattern in workspace.members:
            for name in sorted(glob(pattern, root_dir=self.folder)):
                is_excluded = any(fnmatch(name, each) for each in workspace.exclude)
                folder = Path(os.path.abspath(self.folder / name))
                if not is_excluded and (member := _Package.at(folder)):
                    yield member

    def root(self) -> "_Package":
        """That of its workspace, or else itself."""
        above = next(filter(None, map(_Package.at, self.folder.parents)), None)
        is_member = above and any(each.folder == self.folder for each in above.members())
        return above if above and is_member else self


def lists_dependencies(path: Path) -> bool:
    package = _Package(path)
    return package.metadata.dependencies is not None or bool(package.uv.workspace)


def is_package(path: Path) -> bool:
    package = _Package(path)
    return bool(package.name and package.table.build_system) and package.uv.package is not False


def read(path: Path, chosen: tuple[str, ...]) -> Project:
    """`chosen` are extras and dependency groups."""
    package = _Package(path)
    root = package.root()
    if not (package.name or package.table.build_system or package.uv.workspace):
        raise Origin(str(path)).error("it has no [project] table, and so no dependencies.")
    names: list[str] = [canonicalize_name(each) for each in chosen]
    defaults = package.uv.default_groups
    extras = [each for each in names if each in package.extras or not package.is_listed]
    groups = [each for each in names if each not in extras]
    groups += package.groups if defaults == "all" else map(canonicalize_name, defaults)

    reader = _Reader(root, {*extras, *groups})
    reader.project = Project(
        name=package.metadata.name,
        constraints=root.file.parse_all(root.uv.constraint_dependencies).dependencies,
        overrides=root.file.parse_all(root.uv.override_dependencies).dependencies,
        pythons=tuple(_chosen_python(package.folder, root.folder)),
    )
    if package.uv.workspace and package.metadata.dependencies is None:
        for member in package.members():
            reader.add(member, ())
    if package.name or package.table.build_system:
        is_built = (
            bool(package.table.build_system) if package.uv.package is None else package.uv.package
        )
        reader.add(package, extras, install=is_built and path == snapshot.pyproject(package.folder))
    for group in groups:
        reader.add_group(package, group)
    return locks.apply(reader.project, package.folder, root.folder, extras, groups)


@dataclass
class _Reader:
    """Gathers the lines of a package, and of the local ones that it depends on."""

    root: _Package
    chosen: set[str]
    """The extras and groups that were asked for, on which a source may depend."""
    project: Project = field(default_factory=Project)
    _seen: set[tuple[Path, str]] = field(default_factory=set)

    def add(
        self, package: _Package, extras: Iterable[str], install: bool = True, editable: bool = True
    ) -> None:
        extras = tuple(sorted(map(canonicalize_name, extras)))
        origin = Origin(str(package.file.path))
        source = Source(str(package.folder), origin, package.name or None, editable=editable)
        if self._is_new(package, "dependencies"):
            self.project += Project(pythons=tuple(_required_python(package)))
            self._add_indexes(package)
            if not package.is_listed:
                self.project += Project(sources=(replace(source, extras=extras),))
            elif install and package.uv.package is not False:
                self.project += Project(sources=(replace(source, is_listed=True),))
            self._add_lines(package, package.metadata.dependencies or ())
        for extra in extras:
            if self._is_new(package, f"extra {extra}"):
                self._add_lines(package, package.extras.get(extra, ()))

    def add_group(self, package: _Package, group: str) -> None:
        if group not in package.groups:
            known = ", ".join([*package.extras, *package.groups]) or "none"
            raise Origin(str(package.file.path), package.file.origin(group).line).error(
                f"it has no extra or dependency group {group!r}. It has: {known}."
            )
        if self._is_new(package, f"group {group}"):
            for item in package.groups[group]:
                if isinstance(item, str):
                    self._add_lines(package, [item])
                else:
                    self.add_group(package, canonicalize_name(item.include_group))

    def _is_new(self, package: _Package, part: str) -> bool:
        is_new = (package.folder, part) not in self._seen
        self._seen.add((package.folder, part))
        return is_new

    def _add_indexes(self, package: _Package) -> None:
        for owner in (package, self.root):
            if self._is_new(owner, "indexes"):
                for index in filter(lambda each: not each.explicit, owner.uv.index):
                    option = "--index-url" if index.default else "--extra-index-url"
                    self.project += owner.file.parse(f"{option} {index.url}", index.url)

    def _add_lines(self, package: _Package, lines: Iterable[str]) -> None:
        for parsed in map(package.file.parse, lines):
            self.project += replace(parsed, dependencies=())
            for line in parsed.dependencies:
                self._add_line(package, line)

    def _add_line(self, package: _Package, line: Dependency) -> None:
        """From where [tool.uv.sources] says that it comes."""
        wanted = line.requirement
        owner, source = self._source(package, line.name)
        if line.name == package.name:  # One extra may include another.
            self.add(package, wanted.extras)
        elif source is None:
            self.project += Project(dependencies=(line,))
        elif source.index:
            self.project += Project(dependencies=(line,)) + self._page(
                owner, line.name, source.index
            )
        elif source.workspace:
            if applies(wanted.marker):
                self.add(self._member(line), wanted.extras)
        else:
            [found] = owner.file.parse(_location(owner, line.name, source), line.name).sources
            other = _Package.at(Path(found.location)) if found.is_local else None
            if other and other.is_listed and not wanted.marker:
                self.add(other, wanted.extras, editable=source.editable)
            elif self._is_new(self.root, f"source {line.name} {sorted(wanted.extras)}"):
                found = replace(found, name=line.name, extras=tuple(sorted(wanted.extras)))
                marker = str(wanted.marker) if wanted.marker else None
                self.project += Project(sources=(replace(found, marker=marker),))

    def _source(self, package: _Package, name: str) -> tuple[_Package, UvSource | None]:
        """The one that applies on Linux, and the package that gives it."""
        owner = package if name in _by_name(package.uv.sources) else self.root
        for source in _by_name(owner.uv.sources).get(name, ()):
            needs = canonicalize_name(source.extra or source.group or "")
            marker = requirements.marker(source.marker, owner.file.origin(source.marker or name))
            if (not needs or needs in self.chosen) and applies(marker):
                return owner, source
        return owner, None

    def _page(self, owner: _Package, name: str, index: str) -> Project:
        """The package's own page of an index, so that nothing else is taken from there."""
        for each in (*owner.uv.index, *self.root.uv.index):
            if each.name == index:
                return owner.file.parse(f"--find-links {each.url.rstrip('/')}/{name}/", name)
        raise owner.file.origin(name).error(f"no [[tool.uv.index]] is named {index!r}.")

    def _member(self, line: Dependency) -> _Package:
        for member in (self.root, *self.root.members()):
            if member.name == line.name:
                return member
        raise line.origin.error(f"the workspace has no member {line.name}.")


def _location(owner: _Package, name: str, source: UvSource) -> str:
    if source.path:
        path = owner.folder / source.path
        return f"--editable {path}" if source.editable else str(path)
    if source.git:
        revision = source.rev or source.tag or source.branch
        return requirements.git_url(source.git, revision, source.subdirectory)
    if not re.match(r"https?://", source.url or ""):
        raise owner.file.origin(name).error(f"the source of {name} has no git, url, path or index.")
    return str(source.url) + (f"#subdirectory={source.subdirectory}" if source.subdirectory else "")


def _required_python(package: _Package) -> Iterator[tuple[SpecifierSet, Origin]]:
    required = package.metadata.requires_python
    origin = package.file.origin(required)
    try:
        if required:
            yield SpecifierSet(required), origin
    except InvalidSpecifier:
        raise origin.error(f"{required!r} is not a range of Python versions.") from None


def _chosen_python(*folders: Path) -> Iterator[tuple[SpecifierSet, Origin]]:
    for path in (folder / ".python-version" for folder in folders):
        if path.is_file() and (found := re.match(r"\s*(3\.\d+)", read_text(path))):
            yield SpecifierSet(f"=={found[1]}.*"), Origin(str(path), 1, found[1])
            return


def _by_name(table: dict[str, Value]) -> dict[str, Value]:
    return {canonicalize_name(key): value for key, value in table.items()}
