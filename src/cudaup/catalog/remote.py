"""HTTP from the controller, and the servers that it asks for packages."""

import os
import re
import ssl
import subprocess
import sys
from collections.abc import Callable, Mapping
from functools import cache
from http.cookiejar import DefaultCookiePolicy
from urllib.parse import urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry

from cudaup.errors import CudaupError

_TIMEOUT_S = (10, 60)
_REDIRECTS = 20
_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")


class Missing(CudaupError):
    """The server answered that it has no such page."""


class Unreachable(CudaupError):
    """The server did not answer."""


class Web:
    def __init__(self) -> None:
        retry = Retry(total=3, backoff_factor=0.2, status_forcelist=(429, 500, 502, 503, 504))
        self._session = requests.Session()
        # A company's CA is in the system's store, which requests would pass over.
        self._session.verify = ssl.get_default_verify_paths().cafile or True
        self._session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(max_retries=retry))

    def get(self, url: str, **headers: str) -> requests.Response:
        return self._request("GET", url, headers)

    def size(self, url: str) -> int:
        """Ask for a file's bytes, without downloading it. 0 if the server does not say."""
        length = self._request("HEAD", url, {}).headers.get("Content-Length", "")
        return int(length) if length.isdecimal() else 0

    def _request(self, method: str, url: str, headers: dict[str, str]) -> requests.Response:
        # An index's URL may hold a password, and requests' own messages repeat the URL.
        try:
            response = self._session.request(method, url, headers=headers, timeout=_TIMEOUT_S)
        except requests.RequestException as error:
            raise Unreachable(f"Could not read {shown(url)} ({type(error).__name__}).") from None
        if not response.ok:
            kind = Missing if response.status_code == 404 else CudaupError
            raise kind(f"Could not read {shown(url)} (HTTP {response.status_code}).")
        return response

    def stream(
        self, url: str, headers: Mapping[str, str], guard: Callable[[str], bool] | None = None
    ) -> requests.Response:
        """The answer, before its content is read.

        `guard` sees each URL before it is asked, and says if this machine's logins may be used.
        """
        headers, server = dict(headers), _server(url)
        for _ in range(_REDIRECTS):
            may_log_in = guard(url) if guard else True
            if _server(url) != server:
                headers.pop("Authorization", None)
            auth = _index_login(url) if may_log_in and "Authorization" not in headers else _no_login
            response = self._session.get(
                url,
                headers=headers,
                auth=auth,
                timeout=_TIMEOUT_S,
                stream=True,
                allow_redirects=False,
            )
            if not response.is_redirect:
                return response
            response.close()
            url = urljoin(url, response.headers["Location"])
        raise requests.TooManyRedirects


def _server(url: str) -> tuple[str, str]:
    return urlsplit(without_login(url))[:2]


def _index_login(url: str) -> tuple[str, str] | None:
    """uv leaves an index's login out of the URLs of its files."""
    indexes = (os.environ.get(name, "") for name in _INDEX_VARIABLES)
    own = (each for each in indexes if "@" in each and _server(each) == _server(url))
    return next(map(requests.utils.get_auth_from_url, own), None)


def _no_login(request: requests.PreparedRequest) -> requests.PreparedRequest:
    """Add no credentials. With `auth=None`, requests would take them from .netrc."""
    return request


def without_login(url: str) -> str:
    return re.sub(r"://[^/]*@", "://", url)


def shown(url: str) -> str:
    """A URL for a message, without what may be secret in it."""
    return without_login(url).partition("://")[2].partition("?")[0]


def conda_forge() -> str:
    """Return conda-forge's URL, with a closing slash."""
    from rattler import Channel

    alias = os.environ.get("CONDA_CHANNEL_ALIAS", "").rstrip("/")
    return f"{alias}/conda-forge/" if alias else Channel("conda-forge").base_url


def default_index() -> str:
    """Return the index that the user has set, else uv's default."""
    variables = filter(None, map(os.environ.get, _INDEX_VARIABLES))
    return (
        next(variables, None)
        or _search_output("pip config list", r"(?m)^\w+\.index-url='(.+)'")
        or _uv_index()
    )


@cache
def default_indexes() -> list[str]:
    """Return this machine's index, and the one that uv asks on a host that has set none."""
    return [default_index(), _uv_index()]


@cache
def _uv_index() -> str:
    return _search_output("uv pip install --help", r"default:\s+<?(https://[^\s)>]+)")


def _search_output(command: str, pattern: str) -> str:
    run = subprocess.run([sys.executable, "-m", *command.split()], capture_output=True, text=True)
    found = re.search(pattern, run.stdout)
    return found[1] if found else ""
