"""What a package index says of a package: its releases, their dates and their wheels."""

import email
import io
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from functools import cache
from typing import Any
from urllib.parse import urljoin

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from cudaup.catalog.remote import Missing, Web, default_index


@dataclass(frozen=True)
class File:
    url: str
    uploaded: date | None
    tags: frozenset[Tag]
    """Empty for a source distribution."""

    def suits(self, python: str, arch: str) -> bool:
        """Whether it is a wheel for this Python on Linux."""
        minor = Version(python).minor
        for tag in self.tags:
            if tag.platform != "any" and not re.fullmatch(rf"(many)?linux.*{arch}", tag.platform):
                continue
            built = re.fullmatch(r"(cp|py)3(\d*)", tag.interpreter)
            if built and (built[1] == "py" or tag.abi == "abi3") and int(built[2] or 0) <= minor:
                return True
            if tag.interpreter == f"cp3{minor}":
                return True
        return False


@dataclass(frozen=True)
class Release:
    version: Version
    files: tuple[File, ...]
    yanked: bool

    @property
    def uploaded(self) -> date | None:
        """Its first file's date, since wheels for a new Python may follow years later."""
        return min((file.uploaded for file in self.files if file.uploaded), default=None)

    @property
    def is_final(self) -> bool:
        return not (self.version.is_prerelease or self.yanked)

    def has_wheel(self, python: str, arch: str) -> bool:
        return any(file.suits(python, arch) for file in self.files)


class PackageIndex:
    """An index whose pages are read once each."""

    def __init__(self, url: str | None = None) -> None:
        self._url = url or default_index()
        self._web = Web()
        self.releases = cache(self._releases)

    def prefetch(self, names: Iterable[str]) -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.releases, set(names)))

    def matching(self, name: str, specifier: SpecifierSet) -> list[Release]:
        """Oldest first. Yanked releases count only if no other matches."""
        releases = self.releases(name)
        allowed = set(specifier.filter(release.version for release in releases))
        found = [release for release in releases if release.version in allowed]
        return [release for release in found if not release.yanked] or found

    def is_dated(self, name: str) -> bool:
        return any(release.uploaded for release in self.releases(name))

    def release(self, name: str, version: str) -> Release | None:
        return next((r for r in self.releases(name) if r.version == Version(version)), None)

    def _releases(self, name: str) -> tuple[Release, ...]:
        """Oldest first. Empty if the index lacks the package, or answers only in HTML."""
        if os.environ.get("UV_OFFLINE", "0") not in ("0", "false"):
            return ()  # uv then takes what a wheelhouse or its cache has.
        try:
            return read_releases(self._web, self._url, name)
        except (Missing, ValueError):
            return ()


def read_releases(web: Web, index: str, name: str) -> tuple[Release, ...]:
    """Read a package's page of the simple API, as JSON. The oldest release comes first."""
    url = f"{index.rstrip('/')}/{name}/"
    page = web.get(url, Accept="application/vnd.pypi.simple.v1+json, */*;q=0.1").json()
    files: dict[Version, list[File]] = defaultdict(list)
    available = set()
    for each in page["files"]:
        try:
            version, tags = _parse(each["filename"])
        except ValueError:
            continue
        day = date.fromisoformat(each["upload-time"][:10]) if each.get("upload-time") else None
        files[version].append(File(urljoin(url, each["url"]), day, tags))
        if not each.get("yanked"):
            available.add(version)
    return tuple(Release(v, tuple(files[v]), v not in available) for v in sorted(files))


def read_requirements(web: Web, wheel: File) -> list[Requirement]:
    """Read a wheel's requirements by HTTP ranges: the whole of it is hundreds of megabytes."""
    with zipfile.ZipFile(io.BufferedReader(_RemoteFile(web, wheel.url), 1 << 18)) as archive:
        (name,) = (n for n in archive.namelist() if re.fullmatch(r"[^/]+-info/METADATA", n))
        metadata = email.message_from_bytes(archive.read(name))
    return [Requirement(line) for line in metadata.get_all("Requires-Dist", [])]


class _RemoteFile(io.RawIOBase):
    def __init__(self, web: Web, url: str) -> None:
        self._web, self._url, self._position = web, url, 0
        self._size = int(web.get(url, Range="bytes=0-0").headers["Content-Range"].split("/")[1])

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._size, self._position + len(buffer))
        if end <= self._position:
            return 0
        data = self._web.get(self._url, Range=f"bytes={self._position}-{end - 1}").content
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def _parse(filename: str) -> tuple[Version, frozenset[Tag]]:
    if filename.endswith(".whl"):
        _, version, _, tags = parse_wheel_filename(filename)
        return version, tags
    return parse_sdist_filename(filename)[1], frozenset()
