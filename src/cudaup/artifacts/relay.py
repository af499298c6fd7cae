"""The HTTP proxy on the controller through which one host downloads.

To the host's programs every source keeps its own URL, so nothing that they record names the relay.
"""

import base64
import re
import secrets
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Protocol
from urllib.parse import unquote_to_bytes, urlsplit

from cudaup.artifacts import certificates
from cudaup.artifacts.cache import Refused
from cudaup.catalog.remote import without_login
from cudaup.errors import CudaupError

_PASSED_ON = ("Accept", "Authorization", "User-Agent")


@dataclass(frozen=True)
class Response:
    size: int
    headers: Mapping[str, str]
    read: Callable[[int], Iterator[bytes]]
    """Its content, from an offset on."""

    @classmethod
    def of(cls, content: bytes, kind: str) -> "Response":
        headers = {"Content-Type": kind, "Cache-Control": "no-store"}
        return cls(len(content), headers, lambda start: iter([content[start:]]))


class Source(Protocol):
    """What a relay serves: the host's sources, or a bundle."""

    problems: list[str]
    """What it could not serve, and a host's own error would not explain."""

    def get(self, url: str, headers: Mapping[str, str]) -> Response: ...


class Relay(ThreadingHTTPServer):
    """Listens on the controller's loopback, for whoever has the password that its host is sent."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, source: Source) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.source, self.login = source, f"cudaup:{secrets.token_hex(16)}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_bind(self) -> None:
        """Without the lookup of this machine's name, which hangs where there is no DNS."""
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]


class _Handler(BaseHTTPRequestHandler):
    server: Relay
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    _origin = ""
    """Set once a CONNECT has turned this connection into one to an https source."""

    def do_CONNECT(self) -> None:
        if self._is_admitted():
            self._origin = f"https://{self.path.removesuffix(':443')}"
            self.send_response(200)
            self.end_headers()
            context = certificates.server(str(urlsplit(self._origin).hostname))
            self.request = context.wrap_socket(self.request, server_side=True)
            self.setup()
            self.close_connection = False

    def do_GET(self) -> None:
        if not (self._origin or self._is_admitted()):
            return
        headers = {name: self.headers[name] for name in _PASSED_ON if name in self.headers}
        url = self._origin + self.path
        if login := re.match(r"\w+://([^/]*)@", url):  # As wget sends it.
            headers["Authorization"] = (
                f"Basic {base64.b64encode(unquote_to_bytes(login[1])).decode()}"
            )
        try:
            response = self.server.source.get(without_login(url), headers)
        except CudaupError as error:
            refusal = error if isinstance(error, Refused) else Refused(502, "")
            self._send(refusal.status, refusal.headers)
        else:
            self._send_part_of(response)

    do_HEAD = do_GET

    def _is_admitted(self) -> bool:
        expected = b"Basic " + base64.b64encode(self.server.login.encode())
        if secrets.compare_digest(self.headers.get("Proxy-Authorization", "").encode(), expected):
            return True
        self._send(407, {"Proxy-Authenticate": 'Basic realm="cudaup"'})
        return False

    def _send_part_of(self, response: Response) -> None:
        validators = {response.headers.get(name, "") for name in ("ETag", "Last-Modified")}
        headers, first, last = {**response.headers, "Accept-Ranges": "bytes"}, 0, response.size - 1
        if self.headers.get("If-None-Match") in validators - {""}:
            return self._send(304, headers, None)
        wanted = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        if not wanted or self.headers.get("If-Range") not in (None, *validators):
            self._send(200, headers, response.size)
        else:
            first = int(wanted[1]) if wanted[1] else max(0, response.size - int(wanted[2] or 0))
            last = min(last, int(wanted[2])) if wanted[1] and wanted[2] else last
            if first > last:
                return self._send(416, {"Content-Range": f"bytes */{response.size}"})
            headers["Content-Range"] = f"bytes {first}-{last}/{response.size}"
            self._send(206, headers, last + 1 - first)
        left = 0 if self.command == "HEAD" else last + 1 - first
        for chunk in response.read(first) if left else ():
            left -= self.wfile.write(chunk[:left])
            if not left:
                break
        return None

    def _send(self, status: int, headers: Mapping[str, str], length: int | None = 0) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        if length is not None:
            self.send_header("Content-Length", str(length))
        self.end_headers()

    def handle(self) -> None:
        # Hanging up tells the host of a download that failed half-way, and it asks again.
        with suppress(OSError, ValueError, CudaupError):
            super().handle()
        self.request.close()

    def log_message(self, format: str, *args: object) -> None:
        pass
