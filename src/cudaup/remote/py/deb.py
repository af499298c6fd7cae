"""Reads Debian's indexes and packages, on hosts that may have neither apt nor dpkg.

deb.py newest NAME GLOB <Packages    prints "SHA256 FILENAME", or nothing
deb.py data FILE                     prints the package's data.tar, still compressed
"""

import re
import sys
from fnmatch import fnmatchcase
from functools import cmp_to_key
from itertools import zip_longest
from typing import BinaryIO, Dict, Iterator, List, Optional, Tuple

Fields = Dict[str, str]
AR_MAGIC = b"!<arch>\n"
AR_HEADER = re.compile(rb"(.{16}).{32}(\d+) *`\n", re.DOTALL)
AR_HEADER_SIZE = 60


def newest(index: str, name: str, glob: str) -> Optional[Fields]:
    """Find the package's highest version that matches the glob."""
    stanzas = (
        dict(re.findall(r"(?m)^(Package|Version|SHA256|Filename): *(\S+)", stanza))
        for stanza in re.split(r"\n\s*\n", index)
    )
    offers = {
        fields["Version"]: fields
        for fields in stanzas
        if len(fields) == 4 and fields["Package"] == name and fnmatchcase(fields["Version"], glob)
    }
    return offers[max(offers, key=cmp_to_key(compare))] if offers else None


def compare(left: str, right: str) -> int:
    """Order two versions as dpkg does (Debian Policy, 5.6.12)."""
    for ours, theirs in zip(_parts(left), _parts(right)):
        for a, b in zip_longest(_runs(ours), _runs(theirs), fillvalue=([0], 0)):
            if a != b:
                return -1 if a < b else 1
    return 0


def _parts(version: str) -> Tuple[str, str, str]:
    epoch, rest = version.split(":", 1) if ":" in version else ("", version)
    upstream, revision = rest.rsplit("-", 1) if "-" in rest else (rest, "")
    return epoch, upstream, revision


def _runs(part: str) -> List[Tuple[List[int], int]]:
    """Split into text and number in turn."""
    runs = re.findall(r"([^0-9]*)([0-9]*)", part)
    return [([*map(_rank, text), 0], int(number or 0)) for text, number in runs]


def _rank(character: str) -> int:
    """A tilde sorts before the end of the text, which is 0, and letters before other signs."""
    if character == "~":
        return -1
    return ord(character) if character.isalpha() else ord(character) + 256


def data_member(package: BinaryIO) -> Iterator[bytes]:
    """Yield the content of data.tar.*. A package is an ar archive."""
    if package.read(len(AR_MAGIC)) != AR_MAGIC:
        raise ValueError("it is no ar archive")
    while True:
        header = AR_HEADER.fullmatch(package.read(AR_HEADER_SIZE))
        if not header:
            raise ValueError("it has no data.tar")
        size = int(header.group(2))
        if header.group(1).startswith(b"data.tar"):
            break
        package.seek(size + size % 2, 1)
    while size:
        chunk = package.read(min(size, 1 << 20))
        if not chunk:
            raise ValueError("it is cut short")
        size -= len(chunk)
        yield chunk


def print_newest(name: str, glob: str) -> None:
    found = newest(sys.stdin.read(), name, glob)
    if found:
        print(found["SHA256"], found["Filename"])


def print_data(path: str) -> None:
    with open(path, "rb") as package:
        try:
            sys.stdout.buffer.writelines(data_member(package))
        except ValueError as error:
            sys.exit(f"{path} is not a Debian package: {error}.")


if __name__ == "__main__":
    if sys.argv[1] == "newest":
        print_newest(*sys.argv[2:])
    else:
        print_data(*sys.argv[2:])
