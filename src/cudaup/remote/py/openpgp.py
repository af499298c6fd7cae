"""Checks an armoured OpenPGP key against pinned fingerprints. A bare host has no gpg.

    openpgp.py KEY FINGERPRINT...

It prints the fingerprints in KEY.asc, and writes KEY.gpg only if each of them is pinned.
"""

import base64
import hashlib
import re
import sys
from pathlib import Path
from typing import Iterator, List, Tuple

SECRET_KEY, PUBLIC_KEY = 5, 6
BLOCK = re.compile(
    rb"^-----BEGIN PGP PUBLIC KEY BLOCK-----\n(?:[\w-]+:.*\n)*"
    rb"([A-Za-z0-9+/\n]+=?=?\n)(?:=.{4}\n+)?-----END PGP PUBLIC KEY BLOCK-----",
    re.MULTILINE,
)


def dearmour(text: bytes) -> bytes:
    """Decode the file's block. A second one is refused, since rpm would import it too."""
    block = BLOCK.search(b"\n".join(line.rstrip() for line in text.splitlines()))
    if not block or text.count(b"BEGIN PGP") != 1:
        raise ValueError("not exactly one public key block")
    return base64.b64decode(block.group(1))


def packets(data: bytes) -> Iterator[Tuple[int, bytes]]:
    """Yield each packet's tag and body (RFC 4880, 4.2)."""
    start = 0
    while start < len(data):
        tag, header, size = _header(data[start : start + 6].ljust(6, b"\0"))
        end = start + header + size
        if end > len(data):
            raise ValueError("a packet is cut short")
        yield tag, data[start + header : end]
        start = end


def _header(head: bytes) -> Tuple[int, int, int]:
    """Return a packet's tag, its header's size and its body's. Keys have no open-ended packets."""
    if head[0] >> 6 == 0b10 and head[0] & 3 != 3:
        width = 1 << (head[0] & 3)
        return head[0] >> 2 & 15, 1 + width, int.from_bytes(head[1 : 1 + width], "big")
    if head[0] >> 6 != 0b11 or 224 <= head[1] < 255:
        raise ValueError("not a key's packet")
    tag = head[0] & 63
    if head[1] < 192:
        return tag, 2, head[1]
    if head[1] < 224:
        return tag, 3, (head[1] - 192) * 256 + head[2] + 192
    return tag, 6, int.from_bytes(head[2:6], "big")


def fingerprints(data: bytes) -> List[str]:
    """Compute each primary key's version 4 fingerprint (RFC 4880, 12.2)."""
    found = []
    for tag, body in packets(data):
        if tag == SECRET_KEY or (tag == PUBLIC_KEY and len(body) > 0xFFFF):
            raise ValueError("not a public key")
        if tag == PUBLIC_KEY:
            hashed = b"\x99" + len(body).to_bytes(2, "big") + body
            found.append(hashlib.sha1(hashed).hexdigest().upper())
    return found


def main(stem: str, *pinned: str) -> str:
    try:
        key = dearmour(Path(f"{stem}.asc").read_bytes())
        found = fingerprints(key)
    except ValueError as error:
        return f"none ({error})"
    if found and set(found) <= set(pinned):
        Path(f"{stem}.gpg").write_bytes(key)
    return " ".join(found) or "none"


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
