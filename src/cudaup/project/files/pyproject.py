"""pyproject.toml, with uv's tables and with uv.lock or pylock.toml."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, TypeVar

from packaging.markers import Marker
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from cudaup.catalog.files import parse_toml
from cudaup.project import pylock, uv
from cudaup.project.files import requirements
from cudaup.project.files.project import Dependency, Origin, Project, Source, read_text

Model = TypeVar("Model", bound=BaseModel)


class _Table(BaseModel):
    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"))


class _UvSource(_Table):
    git: str | None = None
    url: str | None = None
    path: str | None = None
    index: str | None = None
    workspace: bool = False
    rev: str | None = None
    tag: str | None = None
    branch: str | None = None
    subdirectory: str | None = None
    editable: bool = False
    marker: str | None = None
    extra: str | None = None


class _UvIndex(_Table):
    url: str
    name: str = ""
    explicit: bool = False
    default: bool = False


_Sources = Annotated[list[_UvSource], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]


class _Uv(_Table):
    package: bool | None = None
    sources: dict[str, _Sources] = {}
    index: list[_UvIndex] = []
    constraint_dependencies: list[str] = []
    override_dependencies: list[str] = []


class _Tool(_Table):
    uv: _Uv = _Uv()


class _Metadata(_Table):
    name: str = ""
    requires_python: str = ""
    dependencies: list[str] | None = None
    optional_dependencies: dict[str, list[str]] = {}
    dynamic: list[str] = []


class _PyProject(_Table):
    project: _Metadata = _Metadata()
    build_system: dict[str, object] | None = None
    tool: _Tool = _Tool()


class _File:
    def __init__(self, path: Path) -> None:
        self.path, self.text = path, read_text(path)

    def load(self, model: type[Model]) -> Model:
        try:
            return model.model_validate(parse_toml(self.text))
        except ValidationError as error:
            keys, message = error.errors()[0]["loc"], error.errors()[0]["msg"]
            last = [key for key in keys if isinstance(key, str)][-1]
            raise self.origin(last).error(f"{'.'.join(map(str, keys))}: {message}.") from None
        except ValueError as error:
            line = re.search(r"line (\d+)", str(error))
            number = int(line[1]) if line else len(self.text.splitlines())
            raise Origin(str(self.path), number).error(f"this is not TOML: {error}.") from None

    def origin(self, text: str) -> Origin:
        """Where a string or key stands. A TOML parser keeps no positions."""
        word = re.escape(text)
        found = re.search(rf"(?m)[\"']{word}[\"']|^[ \t]*{word}\s*=", self.text)
        line = self.text.count("\n", 0, found.start()) + 1 if found else 0
        return Origin(str(self.path), line, text.strip())

    def parse(self, line: str, named_at: str | None = None) -> Project:
        origin = replace(self.origin(named_at or line), text=line.strip())
        return requirements.parse(origin, self.path.parent)

    def parse_all(self, lines: list[str]) -> Project:
        return sum(map(self.parse, lines), Project())


def lists_dependencies(path: Path) -> bool:
    return _File(path).load(_PyProject).project.dependencies is not None


def read(path: Path, extras: tuple[str, ...]) -> Project:
    file = _File(path)
    table = file.load(_PyProject)
    metadata, tool = table.project, table.tool.uv
    if not metadata.name and table.build_system is None:
        raise Origin(str(path)).error("it has no [project] table, and so no dependencies.")
    lines = list(metadata.dependencies or ())
    for extra in extras:
        if extra not in metadata.optional_dependencies:
            known = ", ".join(metadata.optional_dependencies) or "none"
            raise Origin(str(path)).error(f"it has no extra {extra!r}. Its extras: {known}.")
        lines += metadata.optional_dependencies[extra]
    project = Project(
        name=metadata.name,
        constraints=file.parse_all(tool.constraint_dependencies).dependencies,
        overrides=file.parse_all(tool.override_dependencies).dependencies,
        pythons=tuple(_pythons(file, metadata.requires_python)),
    )
    project += _with_sources(file, file.parse_all(lines), tool, extras)
    for index in tool.index:
        if not index.explicit:
            option = "--index-url" if index.default else "--extra-index-url"
            project += file.parse(f"{option} {index.url}", index.url)
    is_package = table.build_system is not None if tool.package is None else tool.package
    is_listed = bool(metadata.name) and "dependencies" not in metadata.dynamic
    if is_package or not is_listed:
        itself = Source(str(path.parent), Origin(str(path)), extras=extras, editable=True)
        project += Project(sources=(replace(itself, is_listed=is_listed),))
    return project + Project(locked=_locked(path.parent, extras))


def read_pylock(path: Path) -> Project:
    file = _File(path)
    project = Project()
    for package in file.load(pylock.Lock).packages:
        line = package.line + (f" ; {package.marker}" if package.marker else "")
        project += file.parse(line + pylock.hash_options(package.hashes), package.name)
    return project


def _pythons(file: _File, required: str) -> Iterator[tuple[SpecifierSet, Origin]]:
    origin = file.origin(required)
    try:
        if required:
            yield SpecifierSet(required), origin
    except InvalidSpecifier:
        raise origin.error(f"{required!r} is not a range of Python versions.") from None
    chosen = file.path.with_name(".python-version")
    if chosen.is_file() and (found := re.match(r"\s*(3\.\d+)", read_text(chosen))):
        yield SpecifierSet(f"=={found[1]}.*"), Origin(str(chosen), 1, found[1])


def _with_sources(file: _File, project: Project, tool: _Uv, extras: tuple[str, ...]) -> Project:
    """Apply [tool.uv.sources], which says where some of the dependencies come from."""
    for key, sources in tool.sources.items():
        name = canonicalize_name(key)
        source = next((each for each in sources if _applies(file, each, extras)), None)
        if source is None or not (lines := project.lines_of(name)):
            continue
        if source.index:
            url = next((each.url for each in tool.index if each.name == source.index), None)
            if url is None:
                raise file.origin(key).error(f"no [[tool.uv.index]] is named {source.index!r}.")
            # The package's own page of an index, so that nothing else is taken from there.
            project += file.parse(f"--find-links {url.rstrip('/')}/{name}/", key)
            continue
        [found] = file.parse(_location(file, key, source), key).sources
        wanted = lines[0].requirement
        marker = str(wanted.marker) if wanted.marker else None
        found = replace(found, name=name, extras=tuple(sorted(wanted.extras)), marker=marker)
        project = project.without(name) + Project(sources=(found,))
    return project


def _applies(file: _File, source: _UvSource, extras: tuple[str, ...]) -> bool:
    if source.extra and source.extra not in extras:
        return False
    linux = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}
    try:
        return not source.marker or Marker(source.marker).evaluate(linux)
    except ValueError:
        origin = file.origin(source.marker or "")
        raise origin.error(f"{source.marker!r} is not an environment marker.") from None


def _location(file: _File, name: str, source: _UvSource) -> str:
    if source.path:
        path = file.path.parent / source.path
        return f"--editable {path}" if source.editable else str(path)
    if not (source.git or source.url):
        raise file.origin(name).error(
            f"cudaup does not read uv's workspaces. Give {name} as {{ path = ... }}."
        )
    revision = source.rev or source.tag or source.branch
    url = source.url or f"git+{str(source.git).removeprefix('git+')}"
    url += f"@{revision}" if revision else ""
    return url + (f"#subdirectory={source.subdirectory}" if source.subdirectory else "")


def _locked(folder: Path, extras: tuple[str, ...]) -> tuple[Dependency, ...]:
    """The versions and hashes in the lock beside a pyproject.toml, if there is one."""
    if (lock := folder / "uv.lock").is_file():
        lines = requirements.lines(uv.export(folder, extras), str(lock))
        parsed = (requirements.parse(replace(line, line=0), folder) for line in lines)
        return sum(parsed, Project()).dependencies
    lock = folder / "pylock.toml"
    return read_pylock(lock).dependencies if lock.is_file() else ()
