"""A stand-in for NVIDIA's download server, on loopback."""

import re
import shutil
import tempfile
import threading
import zlib
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

from .cache import write
from .repos import deb, libraries, nvidia, rpm
from .repos.keys import key
from .repos.package import as_bytes

IN_REPOSITORY = re.compile(r"cuda/repos/([^/]+)/x86_64/(.+)")


@dataclass(frozen=True)
class Request:
    path: str
    """From the mirror's URL on, as `add_file` takes it."""
    status: int | None
    """None while the mirror is down."""


class Mirror:
    def __enter__(self):
        self.requests = []
        self.down = False
        """While true, connections are dropped unanswered."""
        self.wrong_key = False
        """While true, a stranger's key is on offer, and signs the indexes."""
        self._files = {}
        self._cuts = []
        self._corrupt = []
        self._folder = Path(tempfile.mkdtemp(prefix="mirror-"))
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.mirror = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/compute"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()
        shutil.rmtree(self._folder)

    @property
    def fingerprint(self):
        """Of the one key that signs every repository, whatever the key file is called."""
        return key("NVIDIA").fingerprint

    def repository(self, name):
        return f"{self.url}/cuda/repos/{name}/x86_64"

    def add_file(self, path, content):
        """Serve bytes or text at `path` under the URL, in place of whatever is there."""
        self._files[path.lstrip("/")] = as_bytes(content)

    def publish(self, name, *packages, driver=None, broken=False, cudnn=None):
        """Add to a repository: Packages, or all those of a release.

        `broken` makes the driver's DKMS build fail. `cudnn` is a version and the CUDA that it is
        built for, such as ("9.17.1.4", "12") or ("8.9.5.30", "12.2").
        """
        repo, folder = nvidia.REPOS[name], self._folder / name
        if not folder.exists():
            shutil.copytree(nvidia.built(name), folder)
        new = [
            *packages,
            *(nvidia.driver(repo, driver, broken) if driver else ()),
            *(libraries.cudnn(repo, *cudnn) if cudnn else ()),
        ]
        nvidia.add(folder, repo, new)

    def withdraw(self, name, pattern):
        """Take out of a repository each package whose file's name matches a regex."""
        self.publish(name)
        repo, folder = nvidia.REPOS[name], self._folder / name
        gone = [
            f for f in folder.glob("*.deb" if repo.apt else "*.rpm") if re.search(pattern, f.name)
        ]
        assert gone, f"{name} has nothing like {pattern}"
        for file in gone:
            file.unlink()
        if repo.apt:
            stanzas = (folder / "Packages").read_text().split("\n\n")[:-1]
            kept = (s for s in stanzas if (folder / re.search("Filename: (.*)", s)[1]).exists())
            write(folder / "Packages", "".join(f"{stanza}\n\n" for stanza in kept))
        nvidia.add(folder, repo, [])

    def cut(self, pattern, times=1):
        """Hang up half-way through the next downloads whose path matches a glob."""
        self._cuts += [pattern] * times

    def corrupt(self, pattern):
        """Change one byte of every file whose path matches a glob."""
        self._corrupt.append(pattern)

    def clear_faults(self):
        """Undo `cut` and `corrupt`."""
        self._cuts, self._corrupt = [], []

    def _content(self, path):
        content = self._files[path] if path in self._files else self._from_repository(path)
        if content and any(fnmatch(path, pattern) for pattern in self._corrupt):
            return content[:-1] + bytes([content[-1] ^ 1])
        return content

    def _is_cut(self, path):
        pattern = next((pattern for pattern in self._cuts if fnmatch(path, pattern)), None)
        if pattern:
            self._cuts.remove(pattern)
        return bool(pattern)

    def _from_repository(self, path):
        match = IN_REPOSITORY.fullmatch(path)
        if not match or match[1] not in nvidia.REPOS or ".." in path.split("/"):
            return None
        name, file = match.groups()
        signer = key("a stranger" if self.wrong_key else "NVIDIA")
        if entry := nvidia.entry_points(name, self.repository(name), signer).get(file):
            return as_bytes(entry)
        folder = self._folder / name if (self._folder / name).exists() else nvidia.built(name)
        if not (folder / file).is_file():
            return None
        if self.wrong_key and not file.endswith((".deb", ".rpm")):
            with tempfile.TemporaryDirectory() as forged:
                repo = nvidia.REPOS[name]
                write(Path(forged, repo.key_file), signer.armoured)
                write(Path(forged, "cuda-archive-keyring.gpg"), signer.binary)
                (deb if repo.apt else rpm).sign(folder, signer, Path(forged))
                if Path(forged, file).exists():
                    return Path(forged, file).read_bytes()
        return (folder / file).read_bytes()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        mirror = self.server.mirror
        # apt asks a flat repository for "/./name".
        path = re.sub(r"/(\.?/)+", "/", unquote(urlsplit(self.path).path)).removeprefix("/compute/")
        status, headers, body = (
            (None, {}, b"") if mirror.down else self._answer(mirror._content(path))
        )
        mirror.requests.append(Request(path, status))
        if status is None:
            self.close_connection = True
            return
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        if body and mirror._is_cut(path):
            body, self.close_connection = body[: len(body) // 2], True
        self.wfile.write(body)

    do_HEAD = do_GET

    def _answer(self, content):
        if content is None:
            return 404, {}, b""
        tag = f'"{zlib.crc32(content)}"'
        if self.headers.get("If-None-Match") == tag:
            return 304, {}, b""
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not wanted or self.headers.get("If-Range", tag) != tag:
            return 200, {"Accept-Ranges": "bytes", "ETag": tag}, content
        first, size = int(wanted[1]), len(content)
        if first >= size:
            return 416, {"Content-Range": f"bytes */{size}"}, b""
        last = min(int(wanted[2] or size), size - 1)
        headers = {"Content-Range": f"bytes {first}-{last}/{size}", "ETag": tag}
        return 206, headers, content[first : last + 1]

    def handle(self):
        with suppress(ConnectionError):  # Clients may hang up too.
            super().handle()

    def log_message(self, *_):
        pass
