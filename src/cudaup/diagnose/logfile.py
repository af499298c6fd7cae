"""Reads a log of any size as tidy text, one window at a time."""

import io
import re
from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

from cudaup.errors import BadInput

WINDOW = 1 << 19
_OVERLAP = 1 << 14
"""Longer than any match, so that one cut by a window's end is whole in the next window."""
_EDGE = 256
"""A match this near a cut may lack its context, and is left to the neighbouring window."""
_CONTEXT = 600
"""How much a passage takes on each side of its word."""
_MEMORY = 64
"""For how many blocks a word that was seen is not new."""

# Colour codes, also as the journal and syslog spell them out.
_COLOURS = [re.compile(rf"{start}\[[0-9;?]{{0,40}}[A-Za-z]") for start in ("\x1b", r"\^\[", "#033")]
_CONTROLS = bytes([*range(9), *range(0x0E, 0x20), 0x7F])
_WIDE_CONTROLS = re.compile(b"\xc2[\x80-\x9f]")
_ESCAPED_BREAK = re.compile(r"\\n(?![a-z])")  # In JSON, but not in C:\nvidia.
# Such as a notebook's images. Its ends stay, since a message may be glued to one.
_BLOB = re.compile(r"(?<![\w+/])([\w+/]{400})[\w+/]+([\w+/]{400})")
_STAMPS = re.compile(
    r"""[ \n](?=[A-Z\d\[\#])(?:(?:
        # The journal and syslog.
        (?:[A-Za-z]{3}\ \d\d?\ |\d{4}-\d\d-\d\dT)[\d:.+Z-]{8,24}\ [\w.-]{1,64}\ \S{1,80}:
        # dmesg, and dmesg -T.
      | \[\ ?\d{1,10}\.\d{6}\] | \[\w{3}\ \w{3}\ \d\d?\ [\d:]{8}\ \d{4}\]
        # CI services, and Docker's builds.
      | \d{4}-\d\d-\d\dT[\d:.]{8,20}Z | \#\d{1,4}\ \d{1,6}\.\d{1,3}
    )\ ){1,3}""",
    re.VERBOSE,
)
_MARGINS = re.compile(r"\n(?:(?:kernel:|[>│]) ){1,4}")
# Notebooks and pytest show the source around a failure, with messages that were never raised.
_QUOTED_SOURCE = re.compile(r'(raise [\w.]{1,60}\()[\s\d│|>❱-]{0,40}f?"[^"]{0,300}"')
_LETTERS = bytes(code if re.match(b"[a-z\n]", bytes([code])) else 32 for code in range(256))
# Numbers that say which error it is. With a pattern each, the search is several times faster.
_CODES = [
    re.compile(word + rb"\W{1,3}\d{2,3}\b")
    for word in (b"error", b"code", b"status", b"returned", b"failure", rb"xid \S{1,30}")
]


class TextLog(io.TextIOWrapper):
    """A log that is refused on its first read if there is no text in it."""

    begun = False

    def read(self, size: int | None = -1, /) -> str:
        text = super().read(size)
        if not self.begun:
            self.begun = True
            # NULs alone prove nothing: a crash leaves them in a log, and UTF-16 is half NULs.
            sample = text.replace("\0", "")[: 1 << 16]
            odd = sum(char == "\ufffd" or char < "\b" for char in sample)
            if odd > len(sample) / 8 or (text and not sample):
                raise BadInput("The log is not text. If it is compressed, unpack it first.")
            if not sample.strip():
                raise BadInput("The log is empty. Errors go to stderr: capture them with 2>&1.")
        return text


def windows(log: TextIO, words: frozenset[bytes]) -> Iterator[tuple[str, int, int]]:
    """Yield overlapping stretches of tidied text, each with the span in which matches count."""
    stretches = _abridged(log, words)
    overlap, current = "", next(stretches, "")
    while current:
        following = next(stretches, "")
        text = tidy(overlap + current)
        yield text, len(tidy(overlap[:_EDGE])), len(text) - (_EDGE if following else 0)
        overlap, current = current[-_OVERLAP:], following


def _abridged(log: TextIO, words: frozenset[bytes]) -> Iterator[str]:
    """Yield the first block and the last two whole, and of the others only what is new.

    A failure brings words or an error code that the routine lines before it lack. Listing a
    block's words takes a small part of the time that searching it for every pattern would.
    """
    first = log.read(WINDOW)
    yield first
    recent = deque([_terms(_plain(first).lower(), words)], maxlen=_MEMORY)
    kept, block, following = "", log.read(WINDOW), log.read(WINDOW)
    while last := log.read(WINDOW):
        data = _plain(block)
        lower = data.lower()
        terms = _terms(lower, words)
        kept += _passages(data, _places(lower, terms.difference(*recent)))
        recent.append(terms)
        if len(kept) >= WINDOW:
            yield kept
            kept = ""
        block, following = following, last
    yield from filter(None, (kept + block, following))


def _plain(block: str) -> bytes:
    return _without_colours(block).encode(errors="replace").replace(b"\0", b"")


def _terms(lower: bytes, words: frozenset[bytes]) -> frozenset[bytes]:
    """List the error codes in a block, and those of `words` that it has."""
    lines = set(lower.translate(_LETTERS).split(b"\n"))  # Those that differ in numbers are one.
    found = words.intersection(chain.from_iterable(map(bytes.split, lines)))
    return found.union(*(pattern.findall(lower) for pattern in _CODES))


def _places(lower: bytes, terms: frozenset[bytes]) -> list[int]:
    """Find where each term first stands."""
    spaced = lower.translate(_LETTERS).replace(b"\n", b" ") if terms else b""
    return [spaced.find(b" %b " % each) if each.isalpha() else lower.find(each) for each in terms]


def _passages(data: bytes, places: list[int]) -> str:
    """Cut out what is far from these places and from the ends, where a message may be split."""
    passages, start, end = [], 0, _CONTEXT
    for place in sorted([*places, len(data)]):
        if place - _CONTEXT > end:
            passages.append(data[start:end])
            start = place - _CONTEXT
        end = max(end, place + _CONTEXT)
    # The digits around each cut keep "error 3456" from being read as "error 34".
    return b"0000\n0000".join([*passages, data[start:]]).decode(errors="replace")


def _without_colours(text: str) -> str:
    for colour in _COLOURS:
        text = colour.sub("", text)
    return text


def tidy(raw: str) -> str:
    """Remove colours, encoded data, loggers' prefixes, quoted source and extra white space."""
    data = _without_colours(raw).encode(errors="replace")
    printed = _WIDE_CONTROLS.sub(b"", data.translate(None, _CONTROLS))
    lines = _ESCAPED_BREAK.sub("\n", printed.decode()).splitlines()
    lines = [flat(_BLOB.sub(r"\1\2", line) if len(line) > 2000 else line) for line in lines]
    unstamped = _STAMPS.sub("\n", "\n" + "\n".join(filter(None, lines)))
    return _QUOTED_SOURCE.sub(r"\1...", _MARGINS.sub("\n", unstamped)[1:])


def flat(text: str) -> str:
    return " ".join(text.split())
