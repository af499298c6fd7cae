"""Finds each pattern's first match in a log of any size, one window at a time."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TextIO

from cudaup.diagnose.rulebook import Pattern

WINDOW = 1 << 20
_OVERLAP = 1 << 14
"""Longer than any match, so that one cut by a window's end is whole in the next window."""
_EDGE = 256
"""A match this near a cut may lack its context, and is left to the neighbouring window."""
_EVIDENCE = 280

# Colour codes, also as the journal and syslog spell them out, and control characters.
_UNPRINTED = re.compile(r"(?:\x1b|\^\[|#033)\[[0-9;?]{0,40}[A-Za-z]|[\x00-\x08\x0e-\x1f\x7f-\x9f]")
_ESCAPED_BREAK = re.compile(r"\\n(?![a-z])")  # In JSON, but not in C:\nvidia.
_STAMPS = re.compile(
    r"""\s(?:(?:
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
_ONLY_LETTERS = {code: " " for code in range(128) if not re.match("[a-z_]", chr(code))}


@dataclass(frozen=True)
class Hit:
    evidence: str
    values: Mapping[str, str]
    """What the pattern's named groups captured."""


def scan(log: TextIO, patterns: Iterable[Pattern]) -> dict[str, Hit]:
    """Find each pattern's first hit, keyed by the source of their pattern."""
    hits: dict[str, Hit] = {}
    for text, start, end in _windows(log):
        # One ASCII character for each, so that a match's positions hold in `text` too.
        searched = text.encode("ascii", "replace").decode().lower()
        has = _phrase_test(searched)
        for pattern in patterns:
            if pattern.source in hits or not all(any(map(has, need)) for need in pattern.needs):
                continue
            match = pattern.regex.search(searched, start)
            if match and match.end() <= end:
                captured = [name for name, value in match.groupdict().items() if value]
                values = {name: _flat(text[slice(*match.span(name))]) for name in captured}
                hits[pattern.source] = Hit(_quote(text, *match.span()), values)
    return hits


def _phrase_test(text: str) -> Callable[[str], bool]:
    """Make a quick test of whether the text can hold a phrase, which spares most searches."""
    vocabulary = " ".join(set(text.translate(_ONLY_LETTERS).split()))
    unspaced = "".join(text.split()).replace("nvrm:", "")

    @cache
    def has(phrase: str) -> bool:
        words = sorted(phrase.translate(_ONLY_LETTERS).split(), key=len, reverse=True)
        if not all(word in vocabulary for word in words):
            return False
        return words == [phrase] or phrase.replace(" ", "") in unspaced

    return has


def _windows(log: TextIO) -> Iterator[tuple[str, int, int]]:
    """Yield overlapping stretches of tidied text, each with the span in which matches count."""
    overlap, current = "", log.read(WINDOW)
    while current:
        following = log.read(WINDOW)
        text = tidy(overlap + current)
        yield text, len(tidy(overlap[:_EDGE])), len(text) - (_EDGE if following else 0)
        overlap, current = current[-_OVERLAP:], following


def tidy(raw: str) -> str:
    """Remove colours, loggers' prefixes, blank lines and runs of spaces."""
    lines = map(_flat, _ESCAPED_BREAK.sub("\n", _UNPRINTED.sub("", raw)).splitlines())
    unstamped = _STAMPS.sub("\n", "\n" + "\n".join(filter(None, lines)))
    return _MARGINS.sub("\n", unstamped)[1:]


def _flat(text: str) -> str:
    return " ".join(text.split())


def _quote(text: str, start: int, end: int) -> str:
    """Quote the lines that hold a match, cut to the part around it where they are long."""
    first = text.rfind("\n", 0, start + 1) + 1
    last = text.find("\n", end - 1)
    last = len(text) if last < 0 else last
    left = max(first, min(start - 60, last - _EVIDENCE))
    right = min(last, max(end, left + _EVIDENCE))
    before, after = "..." if left > first else "", "..." if right < last else ""
    return before + _flat(text[left:right]) + after
