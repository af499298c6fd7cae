"""A host's sources, served through the controller's cache."""

import re
import socket
from collections.abc import Iterable, Mapping
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from cudaup.artifacts.cache import Cache, Download, Refused
from cudaup.artifacts.relay import Response
from cudaup.errors import CudaupError

# A project's page on an index, a page of links, and a list of a distro's mirrors.
_LISTING = re.compile(r"/$|\.html$|mirrorlist|metalink|mirror\.list$")
# Those of AWS and Alibaba that are not link-local.
_METADATA = ("fd00:ec2::254", "100.100.100.200")
_SERVER = re.compile(r"https?://(?:[^/@\s\"']*@)?([\w.-]+(?::[0-9]+)?)", re.ASCII)


def servers_in(text: str) -> set[str]:
    return {re.sub(r":(80|443)$", "", each.lower()) for each in _SERVER.findall(text)}


class Upstream:
    """Serves the servers that it is told of, and those that their listings lead to."""

    def __init__(self, cache: Cache) -> None:
        self.problems: list[str] = []
        self.served: dict[str, Download] = {}
        self._cache = cache
        self._allowed: set[str] = set()
        self._trusted: set[str] = set()

    def allow(self, urls: Iterable[str], *, trusted: bool) -> None:
        """Only a `trusted` one, which the controller names, may be on the controller itself."""
        servers = servers_in(" ".join(urls))
        self._allowed |= servers
        self._trusted |= servers if trusted else set()

    def get(self, url: str, headers: Mapping[str, str]) -> Response:
        try:
            server = _server(url)
            if server not in self._allowed:
                raise Refused(403, f"The relay refused {server}, which is no source of this host.")
            download = self._cache.start(url, headers, self._guard)
            metadata = download.announced()
        except CudaupError as error:
            # Programs ask for many a file that need not exist.
            if not (isinstance(error, Refused) and error.status in (401, 404)):
                self.problems.append(f"On the controller: {error}")
            raise
        self.served[url] = download
        if not _LISTING.search(url):
            return Response(metadata.size or 0, metadata.headers, download.read)
        if metadata.moved_to and urlsplit(metadata.moved_to).path != urlsplit(url).path:
            self._allowed.add(_server(metadata.moved_to))  # Its links may be relative to there.
            raise Refused(302, "", {"Location": metadata.moved_to})
        for chunk in self._lines(download):
            self._allowed |= servers_in(chunk)
        # A host that kept it would skip this in its next run, whose relay then knew of no links.
        return Response(
            metadata.size or 0, metadata.headers | {"Cache-Control": "no-cache"}, download.read
        )

    def _lines(self, download: Download) -> Iterable[str]:
        with self._cache.path(download.finished().sha256).open(errors="replace") as file:
            yield from iter(lambda: file.readline(1 << 24), "")

    def _guard(self, url: str) -> bool:
        """Keep a host from the controller's loopback and its cloud's metadata, and its logins."""
        addresses = []
        with suppress(OSError, UnicodeError):  # Behind a proxy, names need not resolve.
            found = socket.getaddrinfo(urlsplit(url).hostname, None)
            addresses = [ip_address(each[4][0]) for each in found]
        addresses = [getattr(each, "ipv4_mapped", None) or each for each in addresses]
        is_own = any(each.is_loopback or each.is_unspecified for each in addresses)
        if any(each.is_link_local or str(each) in _METADATA for each in addresses) or (
            is_own and _server(url) not in self._trusted
        ):
            raise Refused(403, f"The relay refused {_server(url)}, which is on the controller.")
        return _server(url) in self._trusted


def _server(url: str) -> str:
    """By the parser that the request will go through, so that both mean the same server."""
    parts = urlsplit(url)
    is_plain = parts.scheme in ("http", "https") and re.fullmatch(r"[\w.:-]+", parts.netloc)
    return re.sub(r":(80|443)$", "", parts.netloc.lower()) if is_plain else "that address"
