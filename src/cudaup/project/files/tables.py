"""A project's TOML files, and the tables of pyproject.toml that cudaup reads."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from cudaup.catalog.files import parse_toml
from cudaup.project.files import requirements
from cudaup.project.files.project import Origin, Project, read_text

Model = TypeVar("Model", bound=BaseModel)
_ONE_OR_MORE = BeforeValidator(lambda value: value if isinstance(value, list) else [value])


class TomlFile:
    def __init__(self, path: Path) -> None:
        self.path, self.text = path, read_text(path)

    def load(self, model: type[Model]) -> Model:
        try:
            return model.model_validate(parse_toml(self.text))
        except ValidationError as error:
            keys, message = error.errors()[0]["loc"], error.errors()[0]["msg"]
            origins = (self.origin(key) for key in reversed(keys) if isinstance(key, str))
            origin = next((each for each in origins if each.line), Origin(str(self.path)))
            raise origin.error(f"{'.'.join(map(str, keys))}: {message}.") from None
        except ValueError as error:
            line = re.search(r"line (\d+)", str(error))
            number = int(line[1]) if line else len(self.text.splitlines())
            raise Origin(str(self.path), number).error(f"this is not TOML: {error}.") from None

    def origin(self, text: str) -> Origin:
        """Where a string stands, or else the key that it starts with. TOML keeps no positions."""
        key = re.escape(re.split(r"[^\w.-]", text)[0])
        found = re.search(rf"[\"']{re.escape(text)}[\"']", self.text) or re.search(
            rf"(?mi)^[ \t]*{key}\s*=", self.text
        )
        line = self.text.count("\n", 0, found.start()) + 1 if found else 0
        return Origin(str(self.path), line, text.strip())

    def parse(self, line: str, named_at: str | None = None) -> Project:
        """A line of a requirements file, written here or standing for what `named_at` says."""
        origin = replace(self.origin(named_at or line), text=line.strip())
        return requirements.parse(origin, self.path.parent)

    def parse_all(self, lines: list[str]) -> Project:
        return sum(map(self.parse, lines), Project())


class _Table(BaseModel):
    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", "-"), populate_by_name=True
    )


class UvSource(_Table):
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
    group: str | None = None


class UvIndex(_Table):
    url: str
    name: str = ""
    explicit: bool = False
    default: bool = False


class UvWorkspace(_Table):
    members: list[str] = []
    exclude: list[str] = []


class Uv(_Table):
    package: bool | None = None
    workspace: UvWorkspace | None = None
    sources: dict[str, Annotated[list[UvSource], _ONE_OR_MORE]] = {}
    index: list[UvIndex] = []
    default_groups: list[str] | Literal["all"] = []
    constraint_dependencies: list[str] = []
    override_dependencies: list[str] = []


def _as_table(value: Any) -> Any:
    return {"version": value} if isinstance(value, str) else value


class PoetryDependency(UvSource):
    version: str = "*"
    extras: list[str] = []
    optional: bool = False
    python: str | None = None
    platform: str | None = None
    markers: str | None = None
    source: str | None = None
    develop: bool = False


PoetryDependencies = dict[
    str, Annotated[list[Annotated[PoetryDependency, BeforeValidator(_as_table)]], _ONE_OR_MORE]
]


class PoetryGroup(_Table):
    dependencies: PoetryDependencies = {}


class PoetrySource(_Table):
    name: str
    url: str = ""
    priority: str = ""


class Poetry(PoetryGroup):
    name: str = ""
    package_mode: bool = True
    packages: list[object] = []
    extras: dict[str, list[str]] = {}
    group: dict[str, PoetryGroup] = {}
    source: list[PoetrySource] = []


class Tool(_Table):
    uv: Uv = Uv()
    poetry: Poetry | None = None


class Metadata(_Table):
    name: str = ""
    requires_python: str = ""
    dependencies: list[str] | None = None
    optional_dependencies: dict[str, list[str]] = {}
    dynamic: list[str] = []


class IncludedGroup(_Table):
    include_group: str


class BuildSystem(_Table):
    requires: list[str] = []


class PyProject(_Table):
    project: Metadata = Metadata()
    dependency_groups: dict[str, list[str | IncludedGroup]] = {}
    build_system: BuildSystem | None = None
    tool: Tool = Tool()
