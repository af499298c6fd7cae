"""Finds each pattern's first match in a log."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TextIO

from cudaup.diagnose.logfile import flat, windows
from cudaup.diagnose.rulebook import Rulebook

ERROR = "@error"
"""The key of the hit for the line that most looks like the log's error."""

_EVIDENCE = 280
_ONLY_LETTERS = bytes(code if re.match(b"[a-z_]", bytes([code])) else 32 for code in range(256))
# A number of CUDA's own, as its wrappers print it: "cuInit(0) failed: 802", "CudaAPIError: [34]".
_CUDA_ERROR = re.compile(
    r"""cu(?:da|init|result|driver|device|ctx|module)[a-z_]{0,30}?(?:\([^)]{0,20}\))?
    (?:\sthat\smight\shave.{20,25}|(?:\W{1,3}[a-z]{1,20}){0,4}?)  # The first is PyTorch's.
    \W{0,3}(?<!exit\s)(?<!zero\s)
    (?:error(?:_t)?|err|failure|failed(?:\swith)?|returned|code|status|result|(?<=cuinit))
    [\s:=(\[]{1,4}(\d{2,3})(?!\.?\d)""",
    re.VERBOSE | re.DOTALL,
)
# What programs call an error: Python's exceptions, compilers, glog, apt, the kernel.
_ERRORS = re.compile(
    r"(error|exception)\b['\]]?(:| \d| (at|in|while) )|error\b.{0,40}(cuda|gpu|nvidia)|"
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


def scan(log: TextIO, book: Rulebook) -> dict[str, Hit]:
    """Find each pattern's first hit, by its source, and each of CUDA's errors, as `@error-N`."""
    hits: dict[str, Hit] = {}
    for text, start, end in windows(log, book.words):
        # One ASCII character for each, so that a match's positions hold in `text` too.
        searched = text.encode("ascii", "replace").decode().lower()
        has = _phrase_test(searched)
        if error := _error(text, searched, start):
            hits[ERROR] = error
        for code in _CUDA_ERROR.finditer(searched, start):
            if code.end() <= end and (fact := f"{ERROR}-{code[1]}") not in hits:
                hits[fact] = Hit(_quote(text, *code.span()), {})
        for pattern in book.patterns:
            if pattern.source in hits or not pattern.may_match(has):
                continue
            match = pattern.regex.search(searched, start)
            if match and match.end() <= end:
                captured = [name for name, value in match.groupdict().items() if value]
                values = {name: flat(text[slice(*match.span(name))]) for name in captured}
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
        words, joined = _split(phrase)
        return all(map(known, words)) and (words == [joined] or joined in unspaced)

    return has


@cache
def _split(phrase: str) -> tuple[list[bytes], bytes]:
    """Give a phrase's words, longest first, and the phrase without its spaces."""
    words = phrase.encode().translate(_ONLY_LETTERS).split()
    return sorted(words, key=len, reverse=True), phrase.replace(" ", "").encode()


def _quote(text: str, start: int, end: int) -> str:
    """Quote the lines that hold a match, cut to the part around it where they are long."""
    first = text.rfind("\n", 0, start + 1) + 1
    last = text.find("\n", end - 1)
    last = len(text) if last < 0 else last
    left = max(first, min(start - 60, last - _EVIDENCE))
    right = min(last, max(end, left + _EVIDENCE))
    before, after = "..." if left > first else "", "..." if right < last else ""
    return before + flat(text[left:right]) + after
