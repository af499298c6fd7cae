"""Compares what the catalog says with the servers, or a mirror. Only indexes are downloaded."""

import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Literal
from urllib.parse import urlsplit

from cudaup.catalog import Catalog, Platform
from cudaup.catalog.archives import Archive, parse_archives
from cudaup.catalog.remote import Missing, Unreachable, Web, conda_forge
from cudaup.catalog.repositories import read_index
from cudaup.catalog.rows import Branch, Span, series, version
from cudaup.errors import CudaupError
from cudaup.model.stack import Component
from cudaup.project.conda_forge import records
from cudaup.remote.py import openpgp
from cudaup.resolve import offers, package_names

Status = Literal["ok", "missing", "differs", "unreachable", "extra", "skipped"]
FAULTS = ("missing", "differs", "unreachable")
_AT_ONCE = 8


@dataclass(frozen=True)
class Finding:
    status: Status
    where: str
    what: str


def crosscheck(catalog: Catalog, mirror: str | None) -> list[Finding]:
    """Compare every repository, key, package name and archive. A mirror stands for NVIDIA."""
    check = _Check(catalog, mirror)
    tasks: list[tuple[str, Callable[[], Iterable[Finding]]]] = [
        *(
            (f"{platform.key} {arch}", partial(check.repository, platform, arch))
            for platform in catalog.platforms
            for arch in platform.arches
        ),
        *((place, partial(check.unpacked, place)) for place in sorted(check.unpacked_packages)),
        *((group, partial(check.archives, group, files)) for group, files in check.files().items()),
        ("EPEL", check.epel),
        ("conda-forge", check.conda),
    ]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return [each for found in pool.map(lambda task: _run(*task), tasks) for each in found]


def _run(where: str, task: Callable[[], Iterable[Finding]]) -> list[Finding]:
    found: list[Finding] = []
    try:
        for finding in task():
            found.append(finding)
    except CudaupError as error:
        status: Status = "missing" if isinstance(error, Missing) else "unreachable"
        found.append(Finding(status, where, str(error)))
    return found


@dataclass(frozen=True)
class _Check:
    catalog: Catalog
    mirror: str | None

    def url(self, location: str) -> str:
        return self.catalog.packages.url(location, self.mirror)

    def repository(self, platform: Platform, arch: str) -> Iterator[Finding]:
        where, row = f"{platform.key} {arch}", self.catalog.packages.of_platform(platform.key)
        claimed, catalog = platform.nvidia(arch), self.catalog
        if not (claimed.cuda or claimed.drivers):
            return
        url = self.url(f"cuda/repos/{row.repo}/{'sbsa' if arch == 'aarch64' else arch}")
        builds = read_index(url, "deb" if platform.manager == "apt" else "rpm")
        yield _key(where, f"{url}/{row.key}", catalog.packages.key(row.key))
        seen = offers.read("nvidia", (each[:2] for each in builds), platform, catalog)
        drivers = {f"{release.split('.')[0]} {module}" for release, module in seen.drivers or ()}
        expected = [
            f"{branch.number} {module}"
            for branch in catalog.branches
            for module in branch.modules
            if branch.number in claimed.drivers and (claimed.open or module != "open")
        ]
        yield from _compare(where, "driver", expected, drivers)
        releases = [each for each in catalog.versions("cuda") if each in claimed.cuda]
        yield from _compare(where, "CUDA", releases, set(map(series, seen.toolkits or ())))
        cudnns = {
            f"{build}+cuda{version(release).major}"
            for release in releases
            for build in catalog.cudnn_builds("nvidia", version(release), arch)
            if build in claimed.cudnn
        }
        yield from _compare(where, "cuDNN", cudnns, {f"{b}+cuda{c}" for b, c in seen.cudnns or ()})
        names = {each.name for each in builds}
        branches = [b for b in catalog.branches if f"{b.number} {b.modules[0]}" in drivers]
        further = {name for b in branches for name in self._further_names(platform, arch, b)}
        yield from _compare(where, "package", further, names & further)
        packaged = {
            _title(each): offers.has(
                seen.packages or frozenset(), package_names.component(each, platform), each.pin
            )
            for each in self._components("nvidia")
            if offers.is_expected(each, platform, arch) and not each.recipe.dkms
        }
        yield from _compare(where, "component", packaged, filter(packaged.get, packaged))

    def _further_names(self, platform: Platform, arch: str, branch: Branch) -> list[str]:
        """The packages of a branch that only desktops, NVSwitch hosts and Grace hosts get."""
        packages, kind = self.catalog.packages, "deb" if platform.manager == "apt" else "rpm"
        rows = [packages.of_fabric(kind, branch.number)]
        grace = self.catalog.gpus.architecture(self.catalog.gpu(packages.imex.gpus[0]))
        if arch == grace.cpu and branch.number in grace.drivers:
            rows.append(packages.of_imex(kind, branch.number))
        driver = packages.of_driver(platform.key, "nvidia", branch.number)
        templates = [*driver.desktop, *(t for row in rows for t in (*row.same, *row.unversioned))]
        flavour = "-open" if branch.modules[0] == "open" else ""
        return [template.format(b=branch.number, open=flavour) for template in templates]

    @property
    def unpacked_packages(self) -> dict[str, set[tuple[str, str]]]:
        """The names and version globs that are unpacked from each of Ubuntu's repositories."""
        found: dict[str, set[tuple[str, str]]] = {}
        for each in self._components("unpacked"):
            for name in (*each.recipe.deb, *each.recipe.extra) if each.recipe.repository else ():
                wanted = (name.format_map(each.placeholders), each.pin)
                found.setdefault(each.recipe.repository, set()).add(wanted)
            for name, place in each.recipe.also.items():
                found.setdefault(place, set()).add((name, "*"))
        return found

    def unpacked(self, place: str) -> Iterator[Finding]:
        repository = self.catalog.components.repository(place)
        url = self.url(f"{repository.path}/x86_64")
        listed = frozenset((each.name, each.version) for each in read_index(url, "deb"))
        fingerprint = repository.fingerprint or self.catalog.packages.key(repository.key)
        yield _key(place, f"{url}/{repository.key}", fingerprint)
        wanted = self.unpacked_packages[place]
        there = (each for each in wanted if offers.has(listed, each[:1], each[1]))
        yield from _compare(place, "package", map("=".join, wanted), map("=".join, there))

    def files(self) -> dict[str, list[Archive]]:
        """Every download, by the folder of NVIDIA's manifests for it, or else by its server."""
        lines = (line for build in self._components() for line in build.recipe.files.values())
        every = {*self.catalog.archives.all, *(a for line in lines for a in parse_archives(line))}

        def group(file: Archive) -> str:
            redist = re.match(r"\w+/redist/", file.location)
            return (
                redist[0] if redist else urlsplit(file.location).netloc or "runfiles and tarballs"
            )

        return {name: list(files) for name, files in groupby(sorted(every, key=group), group)}

    def archives(self, group: str, files: list[Archive]) -> Iterator[Finding]:
        web = Web()
        digests = self._manifests(web, group) if group.endswith("/") else {}
        if not digests:
            yield Finding("skipped", group, "hashes, since no manifest gives them")
        for file in sorted(files, key=lambda file: file.location):
            name = file.location.rpartition("/")[2]
            try:
                size = web.size(self.url(file.location))
            except Unreachable:
                raise
            except CudaupError:
                yield Finding("missing", group, name)
                continue
            if digests.get(file.location, file.digest) != file.digest:
                yield Finding("differs", group, f"{name} has another hash in its manifest")
            elif size and file.mb and abs(size / 1e6 - file.mb) > 1:
                yield Finding("differs", group, f"{name} has {size / 1e6:.0f} MB, not {file.mb}")
            else:
                yield Finding("ok", group, name)

    def _manifests(self, web: Web, folder: str) -> dict[str, str]:
        """Collect the SHA-256 of each file that a manifest in this folder names."""
        digests = {}

        def collect(entry: dict[str, object]) -> None:
            digests[f"{folder}{entry.get('relative_path')}"] = str(entry.get("sha256"))

        try:
            for name in set(re.findall(r"redistrib_[\d.]+json", web.get(self.url(folder)).text)):
                web.get(self.url(folder + name)).json(object_hook=collect)
        except Unreachable:
            raise
        except (CudaupError, ValueError):  # A mirror may not list its folders.
            return {}
        return digests

    def epel(self) -> Iterator[Finding]:
        epel = self.catalog.packages.epel
        if self.mirror:
            yield Finding("skipped", "EPEL", "its keys, which a mirror of NVIDIA's does not have")
            return
        for major, fingerprint in epel.keys.items():
            yield _key("EPEL", f"{epel.url}/RPM-GPG-KEY-EPEL-{major}", fingerprint)

    def conda(self) -> Iterator[Finding]:
        catalog, where = self.catalog, "conda-forge"
        listing = ((e.name, e.version, e.cuda) for e in records(offers.CONDA_NAMES, "x86_64"))
        seen = offers.read("conda", listing, None, catalog)
        toolkits = set(map(series, seen.toolkits or ()))
        pairs = [
            (str(build), cuda)
            for cuda in catalog.versions("cuda")
            for build in catalog.cudnn_builds("conda", version(cuda), "x86_64")
        ]
        yield from _compare(where, "CUDA", {cuda for _, cuda in pairs}, toolkits)
        there = (
            (build, cuda)
            for build, cuda in pairs
            if any(b == build and cuda in Span.parse(span) for b, span in seen.cudnns or ())
        )
        yield from _compare(where, "cuDNN", map("+cuda".join, pairs), map("+cuda".join, there))
        specs = {b.recipe.spec.format_map(b.placeholders) for b in self._components("conda")}
        found = records(sorted({spec.partition("=")[0] for spec in specs}), "x86_64")
        yield from _compare(
            where, "package", specs, specs & {f"{e.name}={e.version}" for e in found}
        )
        for build in catalog.packages.micromamba.values():
            Web().size(conda_forge() + build.path)
            yield Finding("ok", where, build.path)

    def _components(self, source: str | None = None) -> list[Component]:
        known = self.catalog.components
        builds = (each for name in known.names for each in known.builds(name))
        return [each for each in builds if source in (None, each.source)]


def _key(where: str, url: str, fingerprint: str) -> Finding:
    name = url.rpartition("/")[2]
    try:
        found = openpgp.fingerprints(openpgp.dearmour(Web().get(url).content))
    except Missing:
        return Finding("missing", where, f"key {name}")
    except ValueError as error:
        return Finding("differs", where, f"key {name} cannot be read: {error}")
    if found != [fingerprint.upper()]:
        return Finding("differs", where, f"key {name} has the fingerprint {' '.join(found)}")
    return Finding("ok", where, f"key {name}")


def _compare(where: str, kind: str, listed: Iterable[str], seen: Iterable[str]) -> list[Finding]:
    ours, theirs = set(listed), set(seen)
    groups: dict[Status, set[str]] = {
        "ok": ours & theirs,
        "missing": ours - theirs,
        "extra": theirs - ours,
    }
    return [
        Finding(status, where, f"{kind} {name}")
        for status, names in groups.items()
        for name in sorted(names, key=lambda name: ([*map(int, re.findall(r"\d+", name))], name))
    ]


def _title(build: Component) -> str:
    return " ".join(filter(None, [build.name, build.version, build.cuda and f"cuda{build.cuda}"]))
