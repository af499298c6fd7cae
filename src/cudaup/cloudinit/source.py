"""Where the VM gets cudaup and a lock from. No message repeats a URL, which may hold a password."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from cudaup.errors import BadInput
from cudaup.settings import MAX_LENGTH

_URL = re.compile(
    r"(?P<scheme>[a-z+]+)://(?P<host>[\w.:\[\]-]*)(?P<path>/[\w./~%+@-]+)(#(?P<fragment>.+))?",
    re.ASCII | re.IGNORECASE,
)
_HASH = r"sha256=[0-9a-f]{64}"
_FORMS = (
    "--from takes the URL of cudaup's wheel, such as "
    "https://files.example/cudaup-0.1.0-py3-none-any.whl#sha256=HASH, or of its git repository, "
    "such as git+https://git.example/cudaup.git@COMMIT."
)


@dataclass(frozen=True)
class Origin:
    url: str
    sha256: str | None = None


def parse_lock(text: str) -> Origin:
    """Parse the URL of --lock. It needs a hash, without which the file would lock nothing."""
    url = _URL.fullmatch(_without_login("--lock", text))
    scheme = url["scheme"].lower() if url else ""
    if (
        not url
        or scheme not in ("https", "http", "file")
        or (scheme == "file") == bool(url["host"])
    ):
        raise BadInput("--lock takes a file, or a URL such as https://HOST/gpu.lock#sha256=HASH.")
    if not re.fullmatch(_HASH, fragment := (url["fragment"] or "").lower()):
        raise BadInput("End the URL in --lock with #sha256= and what sha256sum prints.")
    return Origin(f"{scheme}://{url['host']}{url['path']}", fragment[-64:])


def parse(text: str) -> Origin:
    """Parse the URL of --from."""
    text = _without_login("--from", text)
    if "://" not in text and re.search(r"\.whl(#|$)", text):
        raise BadInput(
            "A wheel does not fit in user-data. Put it where the VM can download it and give that "
            "URL, or give file:///PATH for one that is in the VM's image."
        )
    url = _URL.fullmatch(text)
    if not url:
        raise BadInput(_FORMS)
    scheme, path, fragment = url["scheme"].lower(), url["path"], url["fragment"]
    transport = scheme.removeprefix("git+")
    if transport not in ("https", "http", "file") or (transport == "file") == bool(url["host"]):
        raise BadInput(_FORMS)
    address = f"{transport}://{url['host']}{path}"

    if scheme != transport or re.search(r"\.git/?(@|$)", path):
        if fragment and fragment != "egg=cudaup":
            raise BadInput("A git URL takes nothing after #. Pin it with @COMMIT.")
        if transport == "http" and not re.search(r"@[0-9a-f]{40}$", path):
            raise BadInput("Over plain http, end the git URL with @ and a whole commit id.")
        return Origin(f"git+{address}")

    if _project(path) != "cudaup":
        raise BadInput(_FORMS)
    if fragment and not re.fullmatch(_HASH, fragment.lower()):
        raise BadInput("After the # in --from come sha256= and 64 hexadecimal digits.")
    if transport == "http" and not fragment:
        raise BadInput("Over plain http, end the URL with #sha256= and what sha256sum prints.")
    return Origin(address, fragment and fragment[-64:].lower())


def _without_login(flag: str, text: str) -> str:
    text = text.strip().strip("'\"")
    if len(text) > MAX_LENGTH:
        raise BadInput(f"{flag} is longer than {MAX_LENGTH} characters.")
    if re.match(r"[^/]*@[^/]*:|[^/]*://[^/]*@|(git\+)?ssh:", text) or "?" in text:
        raise BadInput(
            f"{flag} must need no login: no user, password, SSH key or query. "
            "Any program on the VM can read its user-data."
        )
    return text


def _project(path: str) -> str | None:
    try:
        return parse_wheel_filename(unquote(path).rpartition("/")[2])[0]
    except InvalidWheelFilename:
        return None
