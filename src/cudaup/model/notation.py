"""The kinds of text that the catalog's files hold. Each is a `str` that a schema checks."""

import re
from collections.abc import Iterable
from string import Formatter
from typing import Annotated

from packaging.version import Version

from cudaup.schema import Check, matching

VERSION = r"\d{1,9}(\.\d{1,9}){0,4}"
_ARCHIVE = r"([0-9a-f]{64}|[0-9a-f]{32})[ \t]+\d{1,9}[ \t]+\S+"


def _compiles(pattern: str) -> bool:
    try:
        return bool(re.compile(pattern))
    except (re.error, OverflowError, RecursionError):
        return False


def template(names: Iterable[str]) -> Check:
    """Accept a format string whose placeholders are among `names`."""
    allowed = list(names)

    def accepts(text: str) -> bool:
        parts = Formatter().parse(text)  # It raises ValueError at a stray brace.
        return all(name in (None, *allowed) and not (spec or flag) for _, name, spec, flag in parts)

    return Check(accepts, "text with no {placeholders} but " + ", ".join(allowed))


Number = Annotated[str, matching(r"\d{1,9}", "a whole number")]
VersionText = Annotated[str, matching(VERSION, 'a version such as "12.4"')]
Versions = Annotated[
    str, Check(lambda text: all(map(Version, text.split())), "versions with spaces between")
]
SpanText = Annotated[
    str, matching(rf"({VERSION}(-({VERSION})?)?)?", 'a range such as "11.2-11.8", "12" or "410-"')
]
ClosedSpanText = Annotated[str, matching(rf"{VERSION}(-{VERSION})?", 'a range such as "5.0-9.0"')]
ArchsText = Annotated[
    str, matching(r"\s*(\d\d?\.\d\+?(\s+|$))*", 'compute capabilities such as "7.5 8.0+"')
]
ArchiveLines = Annotated[
    str, matching(rf"\s*({_ARCHIVE}\s*?(\n\s*|$))+", "lines of a hash, megabytes and a path")
]
Fingerprint = Annotated[str, matching(r"[0-9A-Fa-f]{40}", "a fingerprint of 40 hex digits")]
Regex = Annotated[str, Check(_compiles, "a regular expression")]
