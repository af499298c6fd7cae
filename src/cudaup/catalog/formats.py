"""The schema of each of the catalog's files.

A file is checked once the user's rows are laid over it, so they need name only what they change.
The bundled rows alone are checked by a test: importing this is too slow for every start.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from cudaup.catalog.builds import builds
from cudaup.catalog.components import SOURCES, Components
from cudaup.catalog.ecosystem import Ecosystem
from cudaup.catalog.files import Table
from cudaup.catalog.packages import Packages
from cudaup.catalog.rows import Span, version
from cudaup.errors import BadInput
from cudaup.model.notation import (
    VERSION,
    ArchiveLines,
    ArchsText,
    ClosedSpanText,
    Fingerprint,
    Number,
    Regex,
    SpanText,
    Versions,
    VersionText,
)
from cudaup.model.recipe import Recipe
from cudaup.model.request import FRAMEWORKS
from cudaup.model.stack import Component
from cudaup.schema import Check, matching, require_known, validate

Arch = Literal["x86_64", "aarch64"]
Module = Literal["open", "proprietary"]
PciId = Annotated[str, matching("[0-9a-f]{4}", "four lower-case hex digits")]


@dataclass(frozen=True)
class _File:
    source: str
    date: str


@dataclass(frozen=True)
class _BuildFields:
    """The fields that any layer of a framework's file may give."""

    package: str = ""
    partial_python: VersionText | None = None
    cuda: ClosedSpanText | None = None
    cudnn: Annotated[str, matching(f"({VERSION})?", 'a version such as "9.1"')] = ""
    newest_cudnn: VersionText | None = None
    code: ArchsText = ""
    arm: ArchsText = ""
    glibc: VersionText | None = None
    fixed: bool = False
    newest: bool = False
    extra: bool = True
    default: str = ""
    like: str = ""
    links: str = ""
    pins: tuple[str, ...] = ()
    nccl: str = ""
    broken_on: int | None = None
    mb: int = 0
    note: str = ""


@dataclass(frozen=True)
class _Release(_BuildFields):
    versions: dict[SpanText, Versions] = field(kw_only=True)
    builds: dict[str, _BuildFields] = field(default_factory=dict)


@dataclass(frozen=True)
class _RefreshedRelease(_BuildFields):
    python: SpanText = ""
    builds: dict[str, _BuildFields] = field(default_factory=dict)


@dataclass(frozen=True)
class _FrameworkFile(_File):
    release: tuple[_Release, ...]
    index: str = ""
    companions: dict[VersionText, tuple[str, ...]] = field(default_factory=dict)
    every: _BuildFields | None = None
    variant: dict[str, _BuildFields] = field(default_factory=dict)
    found: dict[Annotated[str, Check(version, "a version")], _RefreshedRelease] = field(
        default_factory=dict
    )


@dataclass(frozen=True)
class _Cuda:
    driver: VersionText
    capability: ClosedSpanText
    gcc: int
    glibc: VersionText | None = None
    wheels: str | tuple[str, ...] = ()


@dataclass(frozen=True)
class _CudaFile(_File):
    floor: dict[Number, VersionText]
    release: dict[Annotated[str, matching(r"\d\d?\.\d\d?", 'such as "12.4"')], _Cuda]


@dataclass(frozen=True)
class _Cudnn:
    capability: ClosedSpanText
    glibc: VersionText | None = None
    driver: dict[Number, VersionText] = field(default_factory=dict)


@dataclass(frozen=True)
class _CudnnFile(_File):
    since: dict[VersionText, _Cudnn]
    wheels: dict[SpanText, Versions]
    nvidia: dict[SpanText, Versions]


@dataclass(frozen=True)
class _CondaFile(_File):
    gcc: tuple[int, ...]
    python: dict[Arch, SpanText]
    pairs: dict[SpanText, Versions]


@dataclass(frozen=True)
class _ArchivesFile(_File):
    patch: dict[VersionText, VersionText]
    cuda: dict[VersionText, dict[Arch, ArchiveLines]]
    cudnn: dict[VersionText, dict[Arch, dict[SpanText, ArchiveLines]]]


@dataclass(frozen=True)
class _Branch:
    kind: Literal["long-term", "production", "feature"]
    newest: VersionText
    until: Annotated[str, matching(r"(\d{4}-\d\d(-\d\d)?)?", 'a month such as "2028-06"')] = ""


@dataclass(frozen=True)
class _DriversFile(_File):
    open_from: int
    open_for_all_from: int
    open_by_default_from: int
    proprietary_until: int
    branch: dict[Number, _Branch]
    packaged: dict[str, tuple[VersionText, ...]]

    def __post_init__(self) -> None:
        if self.open_from > self.proprietary_until + 1:
            raise ValueError("open_from and proprietary_until leave branches with no module")


@dataclass(frozen=True)
class _GpuNeeds:
    name: str = ""
    drivers: Annotated[str, matching(r"\d{3}(-(\d{3})?)?", 'branches such as "410-"')] = ""
    module: Module | None = None
    cuda: VersionText | None = None
    cpu: Arch | None = None


@dataclass(frozen=True)
class _Architecture(_GpuNeeds):
    def __post_init__(self) -> None:
        _require(self, "name", "drivers")


_MODEL = r"[^:,]+:(\s*[0-9a-f]{4}\b)*\s*"


@dataclass(frozen=True)
class _GpusFile(_File):
    last_id: PciId
    assumed: VersionText
    architecture: dict[VersionText, _Architecture]
    exception: dict[str, _GpuNeeds]
    nicknames: dict[str, str]
    ids: dict[PciId, VersionText]
    models: dict[
        VersionText,
        Annotated[str, matching(f"{_MODEL}(,{_MODEL})*", 'a list such as "T4: 1eb8, T10: 1e37"')],
    ]


@dataclass(frozen=True)
class _InstanceFamily:
    sizes: Annotated[str, matching(r"\s*([^\s:]*(:\d{1,3})?(\s+|$))*", 'such as "large 2xlarge:4"')]
    gpu: str = ""
    amd: str = ""
    attached: str = ""
    arch: Arch = "x86_64"
    nvswitch: bool = False
    vgpu: bool = False


@dataclass(frozen=True)
class _InstancesFile(_File):
    cloud: dict[str, dict[str, _InstanceFamily]]
    kernel: dict[str, dict[str, str]]
    slices: dict[PciId, str]


@dataclass(frozen=True)
class _NvidiaRepository:
    cuda: SpanText = ""
    cudnn: SpanText = ""
    drivers: SpanText = ""
    open: bool = True


@dataclass(frozen=True)
class _DistroDrivers:
    drivers: tuple[int, ...] = ()
    open: tuple[int, ...] = ()
    signed: bool = False
    fabric: bool = False


@dataclass(frozen=True)
class _Platform:
    manager: Literal["apt", "dnf", "yum", "zypper"]
    glibc: VersionText
    python: VersionText
    gcc: int
    kernel: str
    nvidia: _NvidiaRepository
    ids: tuple[str, ...] = ()
    codename: str = ""
    compilers: tuple[int, ...] = ()
    arm: _NvidiaRepository | None = None
    distro: _DistroDrivers | None = None


@dataclass(frozen=True)
class _PlatformsFile(_File):
    glibc: dict[str, Annotated[str, matching(f"({VERSION})?", 'a version such as "2.28"')]]
    platform: dict[Annotated[str, matching(f".+-{VERSION}", 'such as "debian-12"')], _Platform]


@dataclass(frozen=True)
class _RecipeLayer(Recipe):
    # In the file it may depend on the CUDA release.
    repository: str | dict[SpanText, str] = ""  # type: ignore[assignment]


@dataclass(frozen=True)
class _ComponentSource(_RecipeLayer):
    releases: SpanText = ""


_Sources = Annotated[
    str, Check(lambda text: set(text.split()) <= set(SOURCES), "some of " + " ".join(SOURCES))
]
_Label = Annotated[str, matching(rf"{VERSION}(\+cuda\d\d?(\.\d\d?)?)?", 'such as "2.8.4+cuda11.2"')]


@dataclass(frozen=True)
class _ComponentBuild(_RecipeLayer):
    from_: Annotated[_Sources, Field(alias="from")] = field(kw_only=True)


@dataclass(frozen=True)
class _Component(_RecipeLayer):
    nvidia: _ComponentSource | None = None
    distro: _ComponentSource | None = None
    bundle: _ComponentSource | None = None
    archive: _ComponentSource | None = None
    unpacked: _ComponentSource | None = None
    conda: _ComponentSource | None = None
    builds: dict[_Label, _ComponentBuild] = field(default_factory=dict)
    drivers: dict[SpanText, tuple[int, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class _AptRepository:
    path: str
    key: str
    glibc: VersionText | None = None
    arch: Arch | None = None


@dataclass(frozen=True)
class _NcclWheel:
    since: VersionText
    wheel: str
    mb: int


@dataclass(frozen=True)
class _FrameworkNeeds:
    nccl: _NcclWheel


@dataclass(frozen=True)
class _ComponentsFile(_File):
    gpus: dict[str, Regex]
    keys: dict[str, Fingerprint]
    repository: dict[str, _AptRepository]
    component: dict[Annotated[str, matching(r"[a-z0-9_-]+", "a lower-case word")], _Component]
    tensorflow: _FrameworkNeeds | None = None


FORMATS: dict[str, type] = {
    **dict.fromkeys(FRAMEWORKS, _FrameworkFile),
    "archives": _ArchivesFile,
    "components": _ComponentsFile,
    "conda": _CondaFile,
    "cuda": _CudaFile,
    "cudnn": _CudnnFile,
    "drivers": _DriversFile,
    "ecosystem": Ecosystem,
    "gpus": _GpusFile,
    "instances": _InstancesFile,
    "packages": Packages,
    "platforms": _PlatformsFile,
}


def check(name: str, table: Table, where: str) -> None:
    """Check a whole table against the schema of the file `name`. Errors blame `where`."""
    validate(FORMATS[name], table, where)


def check_builds(name: str, table: Table, where: str) -> None:
    """Check that each build has the fields that it needs, from one layer or another."""
    try:
        if name in FRAMEWORKS:
            builds(name, table)
        elif name == "components":
            _check_components(table)
    except ValueError as error:
        raise BadInput(f"{where}: {error}.") from None


def _check_components(table: Table) -> None:
    # Any release of CUDA will do to spell out a source that has a build for each.
    spans = [
        Span.parse(row[source].get("releases", ""))
        for row in table["component"].values()
        for source in SOURCES
        if source in row
    ]
    components = Components(table, [span.low for span in spans if span.low])
    for name in components.names:
        if not components.builds(name):
            raise ValueError(f"component.{name} has no build in any of {', '.join(SOURCES)}")
        for build in components.builds(name):
            try:
                _check_component(build, table)
            except ValueError as error:
                raise ValueError(f"in component.{name}.{build.source}, {error}") from None


def _check_component(build: Component, table: Table) -> None:
    recipe = build.recipe
    _require(recipe, "title")
    if build.source == "conda":
        _require(recipe, "spec", "program" if recipe.program else "loads")
    elif build.source in ("archive", "unpacked"):
        _require(recipe, "loads")
    elif build.source == "bundle":
        _require(recipe, "inside")
    if recipe.gpus:
        require_known(recipe.gpus, table["gpus"], "gpus", "[gpus]")
    for place in filter(None, [recipe.repository, *recipe.also.values()]):
        require_known(place, table["repository"], "the repository", "[repository]")


def _require(row: object, *keys: str) -> None:
    for key in keys:
        if not getattr(row, key):
            raise ValueError(f"{key} is missing")
