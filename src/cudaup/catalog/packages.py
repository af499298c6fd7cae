"""packages.toml: the names of packages and repositories. The file's comments explain the fields."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, TypeVar

from cudaup.catalog.files import user_folder
from cudaup.errors import BadInput
from cudaup.model.notation import Fingerprint, Regex, VersionText, template
from cudaup.schema import matching, require_known

DriverName = Annotated[str, template(["b", "open"])]
CudnnName = Annotated[str, template(["c", "dev"])]
DriverKind = Literal["nvidia", "distro", "signed", "legacy"]


@dataclass(frozen=True)
class Micromamba:
    path: str
    sha256: Annotated[str, matching("[0-9a-f]{64}", "a SHA-256 in lower-case hex")]


@dataclass(frozen=True)
class PlatformPackages:
    repo: str
    key: str
    names: str
    needs: tuple[str, ...] = ()
    components: str | None = None
    legacy: int | None = None
    epel: bool = False
    streams: bool = False
    dnf5: bool = False
    kernel: tuple[str, ...] = ()


@dataclass(frozen=True)
class Epel:
    package: dict[str, Annotated[str, template(["major"])]]
    url: str
    archived: dict[str, str]
    keys: dict[str, Fingerprint]


@dataclass(frozen=True)
class _Row:
    since: int
    """The branch or major version from which it holds, until the next row's."""


@dataclass(frozen=True)
class DriverPackages(_Row):
    compute: tuple[DriverName, ...] = ()
    open: tuple[DriverName, ...] = ()
    proprietary: tuple[DriverName, ...] = ()
    optional: tuple[DriverName, ...] = ()
    desktop: tuple[DriverName, ...] = ()
    unversioned: tuple[DriverName, ...] = ()
    prebuilt: DriverName = ""


@dataclass(frozen=True)
class FabricPackages(_Row):
    same: tuple[DriverName, ...] = ()
    unversioned: tuple[DriverName, ...] = ()


@dataclass(frozen=True)
class Fabric:
    nvlink5_gpus: tuple[str, ...]
    nvlink5: tuple[str, ...]
    distro: tuple[FabricPackages, ...]
    deb: tuple[FabricPackages, ...]
    rpm: tuple[FabricPackages, ...]


@dataclass(frozen=True)
class Imex:
    gpus: tuple[str, ...]
    deb: tuple[FabricPackages, ...]
    rpm: tuple[FabricPackages, ...]


@dataclass(frozen=True)
class ToolkitPackages(_Row):
    packages: tuple[Annotated[str, template(["v", "dev"])], ...]


@dataclass(frozen=True)
class CudnnPackages(_Row):
    packages: tuple[CudnnName, ...]
    optional: tuple[CudnnName, ...] = ()

    def __post_init__(self) -> None:
        if not self.packages:
            raise ValueError("packages is empty")


@dataclass(frozen=True)
class Packages:
    source: str
    date: str
    base_url: str
    micromamba: dict[str, Micromamba]
    keys: dict[str, Fingerprint]
    platform: dict[str, PlatformPackages]
    first_cuda_for_glibc: dict[VersionText, VersionText]
    epel: Epel
    headers: dict[Literal["apt", "dnf", "yum", "zypper"], tuple[tuple[Regex, str], ...]]
    driver: dict[str, dict[DriverKind, tuple[DriverPackages, ...]]]
    fabric: Fabric
    imex: Imex
    toolkit: tuple[ToolkitPackages, ...]
    cudnn: tuple[CudnnPackages, ...]

    def __post_init__(self) -> None:
        for name, row in self.platform.items():
            require_known(row.key, self.keys, f"the key of platform {name}", "[keys]")
            require_known(row.names, self.driver, f"the names of platform {name}", "[driver]")
        for pattern, package in (rule for rules in self.headers.values() for rule in rules):
            try:
                re.sub(pattern, package, "")
            except (re.error, IndexError) as error:
                raise ValueError(f"the headers package {package!r} has a fault: {error}") from None

    def url(self, location: str, mirror: str | None) -> str:
        """Place a file. A mirror keeps another maker's under the name of that maker's host."""
        if "://" in location and not mirror:
            return location
        path = location.rpartition("://")[2].split("/compute/")[-1]
        return f"{mirror or self.base_url}/{path}"

    def of_platform(self, key: str) -> PlatformPackages:
        if key not in self.platform:
            raise _lacking(f'[platform."{key}"]')
        return self.platform[key]

    def of_driver(self, platform: str, kind: DriverKind, branch: int) -> DriverPackages:
        names = self.of_platform(platform).names
        return _row_for(self.driver[names].get(kind, ()), branch, f"driver.{names}.{kind}")

    def of_fabric(self, source: str, branch: int) -> FabricPackages:
        """Find Fabric Manager's packages. The source is "distro", or NVIDIA's "deb" or "rpm"."""
        rows = {"distro": self.fabric.distro, "deb": self.fabric.deb, "rpm": self.fabric.rpm}
        return _row_for(rows[source], branch, f"fabric.{source}")

    def of_imex(self, source: str, branch: int) -> FabricPackages:
        rows = self.imex.deb if source == "deb" else self.imex.rpm
        return _row_for(rows, branch, f"imex.{source}")

    def of_toolkit(self, major: int) -> ToolkitPackages:
        return _row_for(self.toolkit, major, "toolkit")

    def of_cudnn(self, major: int) -> CudnnPackages:
        return _row_for(self.cudnn, major, "cudnn")

    def key(self, name: str) -> str:
        """Look up the fingerprint of a key file."""
        if name not in self.keys:
            raise _lacking(f'keys."{name}"')
        return self.keys[name]

    def epel_key(self, major: str) -> str:
        if major not in self.epel.keys:
            raise _lacking(f"epel.keys.{major}")
        return self.epel.keys[major]


Row = TypeVar("Row", bound=_Row)


def _row_for(rows: Sequence[Row], number: int, key: str) -> Row:
    holding = [row for row in rows if row.since <= number]
    if not holding:
        raise _lacking(f"[[{key}]] for {number}")
    return holding[-1]


def _lacking(what: str) -> BadInput:
    return BadInput(f"The catalog has no {what}. Add it to packages.toml in {user_folder()}.")
