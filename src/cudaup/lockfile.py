"""Reading and writing the lock file. docs/reference/formats.md gives the format."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from typing import Annotated

from cudaup.errors import BadInput
from cudaup.model.lock import Entry, Lock, Pin
from cudaup.model.packages import PackageSet
from cudaup.model.stack import Framework
from cudaup.schema import matching, require_format, validate

FORMAT = 2
"""2 added projects, `cuda_toolkits` and `cuda=none`. Any other lock is written as 1."""
MAX_BYTES = 4 << 20

_WORD = r"[A-Za-z0-9_][A-Za-z0-9_.+~:!=-]*"
_PIN = rf"\s*{_WORD}\s+{_WORD}(\s+([0-9a-f]{{64}}|[0-9a-f]{{32}}))+\s*"
_ADVICE = "Restore it, or delete it and run `cudaup lock` again."


@dataclass(frozen=True)
class _Host:
    kind: str
    settings: dict[str, str]
    pins: dict[str, list[Annotated[str, matching(_PIN, "a name, a version and hashes")]]]
    frameworks: tuple[Framework, ...] = ()
    packages: PackageSet | None = None


@dataclass(frozen=True)
class _Document:
    hosts: list[_Host]


def text(lock: Lock) -> str:
    hosts = [
        {
            "kind": entry.kind,
            "settings": dict(entry.settings),
            "pins": {part: list(map(str, pins)) for part, pins in entry.pins.items()},
            **_project(entry),
        }
        for entry in lock.entries
    ]
    number = FORMAT if any(map(_needs_format_2, lock.entries)) else 1
    return json.dumps({"format": number, "hosts": hosts}, indent=2) + "\n"


def _needs_format_2(entry: Entry) -> bool:
    settings = entry.settings
    return bool(entry.packages) or "cuda_toolkits" in settings or settings.get("cuda") == "none"


def _project(entry: Entry) -> dict[str, object]:
    if not entry.packages:
        return {}
    return {"frameworks": list(map(asdict, entry.frameworks)), "packages": asdict(entry.packages)}


@cache  # A fleet shares one.
def read(name: str) -> Lock:
    where = f"The lock file {name}"
    loaded = _load(name)
    found = loaded.get("format") if isinstance(loaded, dict) else None
    number = FORMAT if isinstance(found, int) and found >= FORMAT else 1
    document = validate(_Document, require_format(loaded, number, where), where)
    return Lock(tuple(map(_entry, document.hosts)), name)


def check_replaceable(name: str) -> None:
    """Refuse to overwrite anything but a lock file or an empty file."""
    if not os.path.exists(name):
        return
    if os.path.isfile(name):
        with suppress(BadInput):
            if os.path.getsize(name) == 0 or read(os.path.abspath(name)):
                return
    raise BadInput(
        f"{name} is not a lock file that this cudaup reads, so it is not overwritten. "
        "Name another with -o, or delete it."
    )


def _load(name: str) -> object:
    try:
        with open(os.path.expanduser(name), "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read the lock file {name}: {error.strerror}.") from None
    except ValueError:
        raise BadInput(f"cuda_lock={name!r} is not the name of a file.") from None
    if len(content) > MAX_BYTES:
        raise BadInput(f"{name} is larger than {MAX_BYTES >> 20} MB, so it is no lock file.")
    try:
        return json.loads(content)  # It takes UTF-8 and UTF-16, with or without a mark.
    except json.JSONDecodeError as error:
        ended = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
        fault = "is cut off" if ended else f"is damaged at line {error.lineno}: {error.msg}"
    except RecursionError:
        fault = "is damaged: it is nested too deeply"
    except ValueError as error:
        fault = f"is damaged: {error}"
    raise BadInput(f"The lock file {name} {fault}. {_ADVICE}")


def _entry(host: _Host) -> Entry:
    settings = {key: value.strip() for key, value in host.settings.items()}
    pins = {part: tuple(map(_pin, lines)) for part, lines in host.pins.items()}
    return Entry(host.kind.strip(), settings, pins, host.frameworks, host.packages)


def _pin(line: str) -> Pin:
    name, version, *hashes = line.split()
    return Pin(name, version, tuple(hashes))
