"""Finds each pattern's first match in a log of any size, one window at a time."""

import re
from collections import Counter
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

ERROR = "@error"
"""The key of the hit for the line that most looks like the log's error."""
_REPEATS = 20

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
_ONLY_LETTERS = bytes(code if re.match(b"[a-z_]", bytes([code])) else 32 for code in range(256))
# Numbers that say which error it is, where two lines are otherwise alike.
_CODES = re.compile(
    rb"(?i)(?:error|err|code|status|returned|failure|xid \S+)\W{1,3}(\d{1,3})\b(?!\.)"
)
# What programs call an error: Python's exceptions, compilers, glog, apt, the kernel.
_ERRORS = re.compile(
    r"(error|exception)\b['\]]?(:| \d| in | while )|error\b.{0,40}(cuda|gpu|nvidia)|"
    r"\b(fatal|failed|cannot|could not|couldn't|unable to|not found|aborted|segmentation fault)\b|"
    r"^[ef]: |nccl warn|nvrm: xid"
)
# Lines that only pass on the news of another.
_ECHOES = re.compile(
    r"non-zero exit|exit (status|code)|subcommand failed|subprocess|see (root cause|the)|"
    r"above|childfailed|failed (to )?build|error compiling objects|make.{0,8}: \*\*\*|^raise |"
    r"warning|^file \"|compilation terminated|errors? detected in|originates from"
)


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
        if error := _error(text, searched, start):
            hits[ERROR] = error
        for pattern in patterns:
            if pattern.source in hits or not all(any(map(has, need)) for need in pattern.needs):
                continue
            match = pattern.regex.search(searched, start)
            if match and match.end() <= end:
                captured = [name for name, value in match.groupdict().items() if value]
                values = {name: _flat(text[slice(*match.span(name))]) for name in captured}
                hits[pattern.source] = Hit(_quote(text, *match.span()), values)
    return hits


def _error(text: str, searched: str, start: int) -> Hit | None:
    """The last line near the end that reports an error, and if it can be, no echo of another."""
    at = max(start, len(text) - (1 << 16))
    lines = zip(text[at:].split("\n"), searched[at:].split("\n"), strict=True)
    errors = [
        (not _ECHOES.search(lower), "error" in lower, number, line, match.span())
        for number, (line, lower) in enumerate(lines)
        if (match := _ERRORS.search(lower))
    ]
    return Hit(_quote(max(errors)[3], *max(errors)[4]), {}) if errors else None


def _phrase_test(text: str) -> Callable[[str], bool]:
    """Make a quick test of whether the text can hold a phrase, which spares most searches."""
    data = text.encode()
    vocabulary = b" ".join(set(data.translate(_ONLY_LETTERS).split()))
    unspaced = data.translate(None, b" \n").replace(b"nvrm:", b"")

    known = cache(vocabulary.__contains__)

    @cache
    def has(phrase: str) -> bool:
        words = sorted(phrase.encode().translate(_ONLY_LETTERS).split(), key=len, reverse=True)
        if not all(map(known, words)):
            return False
        return words == [phrase.encode()] or phrase.replace(" ", "").encode() in unspaced

    return has


def _windows(log: TextIO) -> Iterator[tuple[str, int, int]]:
    """Yield overlapping stretches of tidied text, each with the span in which matches count."""
    stretches = _thinned(log)
    overlap, current = "", next(stretches, "")
    while current:
        following = next(stretches, "")
        text = tidy(overlap + current)
        yield text, len(tidy(overlap[:_EDGE])), len(text) - (_EDGE if following else 0)
        overlap, current = current[-_OVERLAP:], following


def _thinned(log: TextIO) -> Iterator[str]:
    """Yield a window's worth at a time, less the lines that repeat others but for their numbers.

    They are most of a long log. The first of each kind stay, and so does all of a short log.
    """
    seen: Counter[bytes] = Counter()
    has_codes: dict[bytes, bool] = {}
    kept, stretch = "", log.read(WINDOW)
    while following := log.read(WINDOW):
        data = stretch.encode(errors="replace")
        lines, shapes = data.split(b"\n"), data.translate(None, b"0123456789abcdef .-").split(b"\n")
        rest = lines[:1]
        for line, shape in zip(lines[1:-1], shapes[1:-1], strict=True):
            if seen[shape] >= _REPEATS and shape not in has_codes:
                has_codes[shape] = bool(_CODES.search(line))
            key = b" ".join([shape, *_CODES.findall(line)]) if has_codes.get(shape) else shape
            seen[key] += 1
            if seen[key] <= _REPEATS:
                rest.append(line)
        kept += b"\n".join(rest + lines[1:][-1:]).decode()
        stretch = following
        if len(kept) >= WINDOW:
            yield kept
            kept = ""
        if len(seen) > 1 << 15:  # Memory must not grow with the log.
            seen.clear()
            has_codes.clear()
    if kept + stretch:
        yield kept + stretch


def tidy(raw: str) -> str:
    """Remove colours, encoded data, loggers' prefixes, blank lines and runs of spaces."""
    for colour in _COLOURS:
        raw = colour.sub("", raw)
    printed = _WIDE_CONTROLS.sub(b"", raw.encode(errors="replace").translate(None, _CONTROLS))
    lines = _ESCAPED_BREAK.sub("\n", printed.decode()).splitlines()
    lines = [_flat(_BLOB.sub(r"\1\2", line) if len(line) > 2000 else line) for line in lines]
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
