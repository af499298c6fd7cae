"""The lock file. docs/lock.md gives the format."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

from cudaup.errors import BadInput
from cudaup.model.lock import Entry, Lock, Pin

FORMAT = 1
MAX_BYTES = 4 << 20

_WORD = r"[A-Za-z0-9_][A-Za-z0-9_.+~:!=-]*"
_PIN = re.compile(rf"{_WORD} {_WORD}( [0-9a-f]{{64}}| [0-9a-f]{{32}})+")


def text(lock: Lock) -> str:
    hosts = [
        {
            "kind": entry.kind,
            "settings": dict(entry.settings),
            "pins": {part: list(map(str, pins)) for part, pins in entry.pins.items()},
        }
        for entry in lock.entries
    ]
    return json.dumps({"format": FORMAT, "hosts": hosts}, indent=2) + "\n"


@cache  # A fleet shares one.
def read(name: str) -> Lock:
    try:
        with Path(name).expanduser().open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read the lock file {name}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise BadInput(f"{name} is larger than {MAX_BYTES >> 20} MB, so it is no lock file.")
    try:
        document = json.loads(content)  # It takes UTF-8 and UTF-16, with or without a mark.
        if document["format"] != FORMAT:
            raise BadInput(
                f"The lock file {name} has format {str(document['format'])[:20]}, and this cudaup "
                f"reads format {FORMAT}. Upgrade cudaup."
            )
        return Lock(tuple(map(_entry, document["hosts"])))
    except json.JSONDecodeError as error:
        ended = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
        fault = "is cut off" if ended else f"is damaged at line {error.lineno}: {error.msg}"
    except KeyError as error:
        fault = f"has no {error}"
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        fault = f"is damaged: {error}"
    raise BadInput(f"The lock file {name} {fault}. Restore it, or run `cudaup lock` again.")


def _entry(host: Any) -> Entry:
    settings = {key: value.strip() for key, value in host["settings"].items()}
    pins = {part: tuple(map(_pin, lines)) for part, lines in host["pins"].items()}
    return Entry(host["kind"].strip(), settings, pins)


def _pin(line: str) -> Pin:
    if not _PIN.fullmatch(" ".join(words := line.split())):
        raise ValueError(f"{line[:60]!r} is not a name, a version and hashes")
    return Pin(words[0], words[1], tuple(words[2:]))
