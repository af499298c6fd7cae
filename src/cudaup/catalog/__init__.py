"""What the vendors say. Each file is read when it is first needed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from functools import cache, cached_property
from typing import TYPE_CHECKING

from packaging.version import Version

from cudaup.catalog.archives import Archives
from cudaup.catalog.builds import builds
from cudaup.catalog.components import Components
from cudaup.catalog.files import Table, check_file_names, read
from cudaup.catalog.gpus import Gpus
from cudaup.catalog.instances import Instances
from cudaup.catalog.rows import (
    Branch,
    Cuda,
    Cudnn,
    FrameworkBuild,
    NvidiaRepository,
    Platform,
    Provenance,
    Span,
    version,
)
from cudaup.model.machine import Gpu, Module, Os
from cudaup.model.request import FRAMEWORKS
from cudaup.schema import validate

if TYPE_CHECKING:
    from cudaup.catalog.ecosystem import Ecosystem
    from cudaup.catalog.packages import Packages

__all__ = ["Catalog", "Platform", "load", "read"]

_LIBRARIES = "cublas,cudart,cufft,cupti,curand,cusolver,cusparse,nvcc,nvrtc"


@cache
def load() -> "Catalog":
    check_file_names()
    return Catalog(read)


class Catalog:
    """Typed rows. `reader` gives a file's raw table, by its stem."""

    def __init__(self, reader: Callable[[str], Table]) -> None:
        self._table = cache(reader)
        self.builds = cache(self._builds)
        self.cudnn = cache(self._cudnn)
        self.cudnn_builds = cache(self._cudnn_builds)

    def only(self, builds: Mapping[str, Sequence[FrameworkBuild]]) -> "Catalog":
        """This catalog, with no other builds of these frameworks."""
        narrowed = copy(self)
        narrowed.builds = cache(lambda name: tuple(builds.get(name) or self.builds(name)))
        return narrowed

    def versions(self, key: str) -> Iterable[str]:
        """List the known versions of a framework, "cuda", "cudnn" or "python"."""
        if key in FRAMEWORKS:
            return list(dict.fromkeys(str(build.version) for build in self.builds(key)))
        if key == "cudnn":
            known = {
                build
                for source in ("nvidia", "wheels", "conda")
                for cuda in self.cudas
                for build in self.cudnn_builds(source, cuda.version, "x86_64")
            }
            return [str(build) for build in sorted(known)]
        if key == "python":
            return self.pythons("x86_64")
        return [str(cuda.version) for cuda in self.cudas] if key == "cuda" else []

    def _builds(self, framework: str) -> tuple[FrameworkBuild, ...]:
        """List a framework's builds, newest first."""
        return builds(framework, self._table(framework))

    @cached_property
    def gpus(self) -> Gpus:
        return Gpus(self._table("gpus"))

    def gpu(self, text: str) -> Gpu:
        return self.gpus.find(text)

    def gpu_by_id(self, pci_id: str) -> Gpu:
        return self.gpus.by_id(pci_id)

    @cached_property
    def cudas(self) -> tuple[Cuda, ...]:
        """The releases of CUDA, oldest first."""
        table = self._table("cuda")
        rows = table["release"]
        return tuple(_cuda(name, rows[name], table) for name in sorted(rows, key=version))

    def _cudnn(self, build: Version) -> Cudnn:
        table = self._table("cudnn")
        since = table["since"]
        row = since[max((s for s in since if version(s) <= build), key=version, default="5.1")]
        drivers = tuple((int(major), floor) for major, floor in row.get("driver", {}).items())
        glibc = version(row.get("glibc", "2.17"))
        return Cudnn(build, Span.parse(row["capability"]), glibc, drivers)

    @cached_property
    def instances(self) -> Instances:
        return Instances(self._table("instances"))

    @cached_property
    def archives(self) -> Archives:
        return Archives(self._table("archives"))

    @cached_property
    def components(self) -> Components:
        return Components(self._table("components"), [cuda.version for cuda in self.cudas])

    @cached_property
    def packages(self) -> "Packages":
        from cudaup.catalog.packages import Packages  # The resolver has no use for it.

        return validate(Packages, self._table("packages"), "packages.toml")

    @cached_property
    def ecosystem(self) -> "Ecosystem":
        from cudaup.catalog.ecosystem import Ecosystem  # Only a project needs it.

        return validate(Ecosystem, self._table("ecosystem"), "ecosystem.toml")

    def distro_driver_versions(self, platform: str) -> tuple[str, ...]:
        """List the exact drivers that a distro's own indexes are known to hold."""
        return tuple(self._table("drivers")["packaged"].get(platform, ()))

    def provenance(self, topic: str) -> Provenance:
        table = self._table(topic)
        return Provenance(table["source"], str(table["date"]))

    @property
    def conda_compilers(self) -> tuple[int, ...]:
        """The majors of GCC that conda-forge has."""
        return tuple(self._table("conda")["gcc"])

    @property
    def open_for_all_from(self) -> int:
        """The first branch whose open module drives GeForce and workstation cards by default."""
        return int(self._table("drivers")["open_for_all_from"])

    def _cudnn_builds(self, source: str, cuda: Version, arch: str) -> list[Version]:
        """List a source's cuDNN builds for a CUDA release; for "nvidia", on any platform."""
        rows = {
            "nvidia": self._table("cudnn")["nvidia"],
            "wheels": self._table("cudnn")["wheels"],
            "conda": self._table("conda")["pairs"] if arch == "x86_64" else {},
        }.get(source, {})
        names = [n for span, row in rows.items() if cuda in Span.parse(span) for n in row.split()]
        if source in ("nvidia", "archive"):
            names += self.archives.cudnn_builds(cuda, arch)
        oldest = version("9.1.1" if (source, arch) == ("wheels", "aarch64") else "0")
        return sorted({build for build in map(version, names) if build >= oldest})

    def pythons(self, arch: str) -> list[str]:
        """List the Pythons that conda-forge has, oldest first."""
        span = Span.parse(self._table("conda")["python"][arch])
        return [name for name in (f"3.{minor}" for minor in range(6, 30)) if name in span]

    @cached_property
    def branches(self) -> tuple[Branch, ...]:
        """The driver's branches, oldest first."""
        table = self._table("drivers")
        rows = table["branch"]
        return tuple(_branch(int(name), rows[name], table) for name in sorted(rows, key=int))

    @cached_property
    def platforms(self) -> tuple[Platform, ...]:
        table = self._table("platforms")
        return tuple(_platform(key, row) for key, row in table["platform"].items())

    @property
    def other_distros(self) -> Mapping[str, str]:
        """The glibc of each distro that cudaup has no packages for; empty if it has none."""
        return dict(self._table("platforms")["glibc"])

    def platform(self, os: Os) -> Platform | None:
        """Find the row for a distro, or for the one that it is derived from."""
        for name in (os.id, *os.like):
            for platform in self.platforms:
                # Mint and its like number their releases themselves, but give their base's name.
                if platform.codename and os.codename:
                    same = os.codename == platform.codename
                else:
                    same = f"{os.version}.".startswith(f"{platform.version}.")
                if same and name in platform.ids:
                    return platform
        return None


def _cuda(name: str, row: Table, table: Table) -> Cuda:
    release = version(name)
    floor = min(table["floor"].get(str(release.major), row["driver"]), row["driver"], key=version)
    wheels = row.get("wheels", ())
    if isinstance(wheels, str):
        extras = _LIBRARIES + {11: "", 12: ",nvjitlink"}.get(release.major, ",nvjitlink,nvvm,crt")
        wheels = [f"cuda-toolkit[{extras}]=={wheels}"]
    capability, glibc = Span.parse(row["capability"]), version(row.get("glibc", "2.17"))
    return Cuda(release, row["driver"], floor, capability, row["gcc"], glibc, (*wheels,))


def _branch(number: int, row: Table, table: Table) -> Branch:
    modules: list[Module] = ["open"] if number >= table["open_from"] else []
    if number <= table["proprietary_until"]:
        modules.insert(number >= table["open_by_default_from"], "proprietary")
    until = row.get("until", "")
    supported = until >= str(table["date"])[:7]
    return Branch(number, row["kind"], row["newest"], until, supported, tuple(modules))


def _platform(key: str, row: Table) -> Platform:
    sides = {"x86_64": row["nvidia"]}
    if "arm" in row:
        sides["aarch64"] = row["nvidia"] | row["arm"]
    distro = row.get("distro", {})
    return Platform(
        key=key,
        ids=tuple(row.get("ids", [key.rpartition("-")[0]])),
        codename=row.get("codename", ""),
        manager=row["manager"],
        glibc=version(row["glibc"]),
        python=row["python"],
        gcc=row["gcc"],
        compilers=tuple(row.get("compilers", ())),
        kernel=row["kernel"],
        repositories=tuple((arch, _repository(side)) for arch, side in sides.items()),
        distro_drivers=tuple(distro.get("drivers", ())),
        distro_open=tuple(distro.get("open", ())),
        signed=distro.get("signed", False),
        fabric=distro.get("fabric", False),
    )


def _repository(row: Table) -> NvidiaRepository:
    cuda, cudnn, drivers = (Span.parse(row.get(key, "")) for key in ("cuda", "cudnn", "drivers"))
    return NvidiaRepository(cuda, cudnn, drivers, row.get("open", True))
