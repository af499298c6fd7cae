"""A bundle, served as if it were each of a host's sources."""

import json
import re
import threading
from collections.abc import Mapping
from functools import cache, partial
from html import escape
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from packaging.utils import canonicalize_name

from cudaup.artifacts.cache import Refused, digest_of, read
from cudaup.artifacts.relay import Response
from cudaup.errors import CudaupError
from cudaup.model.bundle import Bundle, BundledFile

_PACKAGE = re.compile(r"\.(deb|rpm|whl|conda|run|pub|tar\.\w+)$")
# Every mirror of a distro has the same tree below these.
_IN_MIRROR = re.compile(r"/(dists|pool)/.*")
_one_at_a_time = threading.Lock()
_AGAIN = "Copy it again, or run `cudaup bundle` again. Nothing was changed."


def path_of(bundle: Bundle, file: BundledFile) -> Path:
    return Path(bundle.folder, "files", file.sha256)


def damage(bundle: Bundle) -> str | None:
    """Say which file does not have its hash, if one does not. Each is read once for all hosts."""
    with _one_at_a_time:
        return _damage(bundle)


@cache
def _damage(bundle: Bundle) -> str | None:
    for file in {each.sha256: each for each in bundle.files}.values():
        where = f"The bundle's file {file.name} (files/{file.sha256})"
        try:
            path = path_of(bundle, file)
            if (path.stat().st_size, digest_of(path)) != (file.size, file.sha256):
                return f"{where} is damaged or cut off. {_AGAIN}"
        except OSError as error:
            return f"{where} cannot be read: {error.strerror}. {_AGAIN}"
    return None


def whole_file(bundle: Bundle, name: str) -> Path:
    """The file whose name this pattern matches."""
    if problem := damage(bundle):
        raise CudaupError(problem)
    for file in bundle.files:
        if re.fullmatch(name, file.name):
            return path_of(bundle, file)
    raise CudaupError(f"The bundle has no {name} for this kind of host. Nothing was changed.")


class Bundled:
    def __init__(self, bundle: Bundle) -> None:
        self.problems: list[str] = []
        self._bundle = bundle
        self._files = {key: file for file in bundle.files for key in _keys(file)}
        # Another maker's repository may have the same paths, so only one that gave packages counts.
        mirrors = tuple(
            {f.url.partition("/pool/")[0] + "/" for f in bundle.files if "/pool/" in f.url}
        )
        for file in bundle.files:
            if file.url.startswith(mirrors) and (path := _IN_MIRROR.search(unquote(file.url))):
                self._files[path[0]] = file

    def get(self, url: str, headers: Mapping[str, str]) -> Response:
        path = unquote(urlsplit(url).path)
        folder, _, name = path.rstrip("/").rpartition("/")
        in_mirror = _IN_MIRROR.search(path)
        for key in (url, in_mirror and in_mirror[0], name):
            if file := self._files.get(key or ""):
                tags = {"Content-Type": "application/octet-stream", "ETag": f'"{file.sha256}"'}
                return Response(file.size, tags, partial(read, path_of(self._bundle, file)))
        if name == "repodata.json.zst":
            index = self._repodata(folder.rpartition("/")[2])
            return Response.of(_as_zstd(index.encode()), "application/octet-stream")
        if path.endswith(("/", ".html")):
            wanted = canonicalize_name(name) if path.endswith("/") else None
            files = [f for f in self._bundle.files if f.project and wanted in (None, f.project)]
            if files:
                return Response.of("\n".join(map(_link, files)).encode(), "text/html")
        if _PACKAGE.search(name):
            self.problems.append(
                f"The bundle has no {name}. Make it again from a host in the state of this one."
            )
        raise Refused(404, url)

    def _repodata(self, subdir: str) -> str:
        """conda's index of the packages that are here."""
        records = {f.name: json.loads(f.conda) for f in self._bundle.files if f.conda}
        here = {name: record for name, record in records.items() if record.get("subdir") == subdir}
        new = {name: record for name, record in here.items() if name.endswith(".conda")}
        old = {name: record for name, record in here.items() if name not in new}
        return json.dumps({"info": {"subdir": subdir}, "packages": old, "packages.conda": new})


def _keys(file: BundledFile) -> list[str]:
    """A wheel's or conda package's name says what it is, whichever index is asked for it."""
    named = [file.name] if file.project or file.conda else []
    return [*filter(None, [file.url]), *named]


def _as_zstd(content: bytes) -> bytes:
    """micromamba takes no other form from conda-forge. A frame may hold its blocks uncompressed."""
    size, frame = 1 << 17, b"\x28\xb5\x2f\xfd\x00\x38"  # The magic number, and that window.
    for start in range(0, len(content), size):
        block, is_last = content[start : start + size], start + size >= len(content)
        frame += (len(block) << 3 | is_last).to_bytes(3, "little") + block
    return frame


def _link(file: BundledFile) -> str:
    return f'<a href="{quote(file.name)}#sha256={file.sha256}">{escape(file.name)}</a>'
