"""A folder of downloads, each stored once under its SHA-256.

files/DIGEST    the content
urls/KEY        what a URL last answered, by which the server is asked whether it has changed
parts/KEY       a download that is under way, or was cut off
"""

import fcntl
import hashlib
import json
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path

import requests
import urllib3

from cudaup.catalog.remote import Web, shown, without_login
from cudaup.errors import CudaupError

CHUNK = 3 << 16
"""A multiple of three, so that pieces in base64 can be joined."""
TRIES = 3
"""A try that adds to the file is not counted."""
KEPT_HEADERS = ("Content-Type", "ETag", "Last-Modified", "Cache-Control")
UNUSED_DAYS = 30

Guard = Callable[[str], bool]
"""Raises for a URL that may not be fetched, and says if this machine's logins may be used."""


class Refused(CudaupError):
    """An answer other than the file."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers or {}


@dataclass
class Metadata:
    """What is known of a URL's content. The hash is empty until all of it has arrived."""

    sha256: str = ""
    size: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    moved_to: str | None = None

    @property
    def validator(self) -> str | None:
        return self.headers.get("ETag") or self.headers.get("Last-Modified")


def digest_of(path: Path, algorithm: str = "sha256") -> str:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    for chunk in read(path):
        digest.update(chunk)
        time.sleep(0)  # Other hosts' connections go on meanwhile.
    return digest.hexdigest()


def read(path: Path, start: int = 0) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(start)
        yield from iter(lambda: file.read(CHUNK), b"")


def home() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cudaup")
    return Path(os.environ.get("CUDAUP_CACHE") or usual)


@cache
def own() -> "Cache":
    """The controller's. It is private, since it has what sources gave for a login."""
    return Cache(home(), 0o700)


class Cache:
    """While this object lives, each URL is asked for once, however many want it."""

    def __init__(self, folder: Path, mode: int = 0o777) -> None:
        self.folder, self.web = folder, Web()
        self._downloads: dict[str, Download] = {}
        self._lock = threading.Lock()
        try:
            folder.mkdir(mode, parents=True, exist_ok=True)
            for name in ("files", "urls", "parts"):
                (folder / name).mkdir(exist_ok=True)
        except OSError as error:
            raise CudaupError(f"Cannot keep downloads in {folder}: {error.strerror}.") from None

    def path(self, sha256: str) -> Path:
        return self.folder / "files" / sha256

    def has(self, sha256: str) -> bool:
        """Whether the file is there and whole. It then counts as used."""
        path = self.path(sha256)
        if not (path.is_file() and digest_of(path) == sha256):
            return False
        os.utime(path, (time.time(), path.stat().st_mtime))
        return True

    def start(
        self, url: str, headers: Mapping[str, str] | None = None, guard: Guard | None = None
    ) -> "Download":
        """Begin a download, or join the one that is under way for the same login."""
        headers = headers or {}
        logins = (headers.get("Authorization"), guard(url) if guard else True)
        key = hashlib.sha256(repr((url, logins)).encode()).hexdigest()
        with self._lock:
            download = self._downloads.get(key)
            if not download or download.error:
                download = self._downloads[key] = Download(self, key, url, headers, guard)
        return download

    def fetch(self, url: str, digest: str | None = None) -> Path:
        """The whole file. `digest` is its SHA-256, or its MD5 where the vendor gives no other."""
        if digest and len(digest) == 64 and self.has(digest):
            return self.path(digest)
        download = self.start(url)
        path = self.path(download.finished().sha256)
        if digest and digest != (path.name if len(digest) == 64 else digest_of(path, "md5")):
            path.unlink()
            download.error = CudaupError(f"{shown(url)} does not have the expected hash.")
            raise download.error
        return path

    def add(self, file: Path) -> Path:
        """Take in a copy of one of the controller's files."""
        if not self.has(digest := digest_of(file)):
            shutil.copyfile(file, draft := self.folder / "parts" / f"{digest}-{os.getpid()}")
            draft.replace(self.path(digest))
        return self.path(digest)


class Download:
    """One URL on its way into the cache. It can be read while it arrives."""

    def __init__(
        self, cache: Cache, key: str, url: str, headers: Mapping[str, str], guard: Guard | None
    ) -> None:
        self.metadata = Metadata()
        self.error: CudaupError | None = None
        self._cache, self._url, self._headers, self._guard = cache, url, headers, guard
        self._path, self._metadata_file = cache.folder / "parts" / key, cache.folder / "urls" / key
        self._received, self._changed = 0, threading.Condition()
        self._is_announced = False
        threading.Thread(target=self._run, daemon=True).start()

    def announced(self) -> Metadata:
        """Wait until its size and headers are known."""
        self._wait(lambda: self._is_announced)
        return self.metadata

    def finished(self) -> Metadata:
        self._wait(lambda: bool(self.metadata.sha256))
        return self.metadata

    def read(self, start: int) -> Iterator[bytes]:
        with self._changed:
            file = self._path.open("rb")
        with file:
            file.seek(start)
            while file.tell() != self.metadata.size:
                self._wait(lambda: self._received > file.tell())
                yield file.read(min(CHUNK, self._received - file.tell()))

    def _wait(self, condition: Callable[[], bool]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.error or condition())
        if self.error:
            raise self.error

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._changed:
            yield
            self._changed.notify_all()

    def _run(self) -> None:
        try:
            with _locked(self._path.with_suffix(".lock")):
                self._fetch()
        except Exception as error:  # Whatever it is, those who wait must hear of it.
            cause = getattr(error, "strerror", None) or type(error).__name__
            other = CudaupError(
                f"Could not keep {shown(self._url)} in {self._cache.folder}: {cause}."
            )
            with self._changing():
                self.error = error if isinstance(error, CudaupError) else other

    def _fetch(self) -> None:
        known, failures = self._stored(), 0
        is_cached = bool(known.sha256) and self._cache.has(known.sha256)
        # Without a validator, nothing says that the rest belongs to the same file.
        if known.sha256 or not known.validator:
            self._path.unlink(missing_ok=True)
        self._path.touch()
        self.metadata.headers = {} if known.sha256 else known.headers
        while failures < TRIES:
            before = self._path.stat().st_size
            try:
                with self._ask(known if is_cached else None) as response:
                    if response.status_code == 304:
                        return self._finish(known)
                    self._receive(response)
            except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
                cause = type(error).__name__  # Its message may repeat a password.
                failures += self._path.stat().st_size <= before
                continue
            size = self._path.stat().st_size
            return self._finish(replace(self.metadata, sha256=digest_of(self._path), size=size))
        raise CudaupError(f"Could not read {shown(self._url)} ({cause}).")

    def _ask(self, cached: Metadata | None) -> requests.Response:
        headers = {**self._headers, "Accept-Encoding": "identity"}
        # One byte early, since a server refuses a range that starts at the end.
        if (have := self._path.stat().st_size) > 1:
            headers["Range"] = f"bytes={have - 1}-"
            headers |= {"If-Range": self.metadata.validator} if self.metadata.validator else {}
        elif cached and cached.validator:
            name = "If-None-Match" if "ETag" in cached.headers else "If-Modified-Since"
            headers[name] = cached.validator
        response = self._cache.web.stream(self._url, headers, self._guard)
        if response.status_code not in (200, 206, 304):
            response.close()
            status = response.status_code
            challenge = {
                k: v for k, v in response.headers.items() if k.lower() == "www-authenticate"
            }
            raise Refused(status, f"Could not read {shown(self._url)} (HTTP {status}).", challenge)
        return response

    def _receive(self, response: requests.Response) -> None:
        headers = {key: response.headers[key] for key in KEPT_HEADERS if key in response.headers}
        if self._is_announced and Metadata(headers=headers).validator != self.metadata.validator:
            raise CudaupError(f"{shown(self._url)} changed while it was being read. Run again.")
        with self._path.open("r+b") as file:
            start = file.seek(-1, os.SEEK_END) if response.status_code == 206 else 0
            if not self._is_announced:
                length = response.headers.get("Content-Length")
                file.truncate(start)
                with self._changing():
                    size = start + int(length) if length else None
                    moved_to = without_login(response.url) if response.url != self._url else None
                    self.metadata = Metadata("", size, headers, moved_to)
                    self._is_announced = bool(length)
                self._metadata_file.write_text(json.dumps(asdict(self.metadata)))
            while chunk := response.raw.read1(CHUNK, decode_content=False):
                file.write(chunk)
                file.flush()
                with self._changing():
                    self._received = max(self._received, file.tell())

    def _finish(self, metadata: Metadata) -> None:
        final = self._cache.path(metadata.sha256)
        self._metadata_file.write_text(json.dumps(asdict(metadata)))
        with self._changing():
            if self._path.stat().st_size == metadata.size:
                self._path.replace(final)
            self._path.unlink(missing_ok=True)
            self._path, self._received = final, metadata.size or 0
            self.metadata, self._is_announced = metadata, True

    def _stored(self) -> Metadata:
        with suppress(OSError, ValueError, TypeError):
            return Metadata(**json.loads(self._metadata_file.read_text()))
        return Metadata()


def prune(days: int) -> int:
    """Delete what no run has used for so long from the controller's cache. Returns the bytes."""
    before, freed = time.time() - days * 86400, 0
    for path in (each for name in ("files", "parts", "tools") for each in home().glob(f"{name}/*")):
        with suppress(FileNotFoundError):
            status = path.stat()
            if max(status.st_atime, status.st_mtime) <= before and path.suffix != ".lock":
                path.unlink()
                freed += status.st_size
    return freed


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Against another cudaup on this machine. A blocking call would stall every host."""
    with path.open("w") as file:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.2)
        yield
