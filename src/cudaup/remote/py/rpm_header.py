"""Makes a package with no files out of an installed one's header, for `rpm --justdb`.

rpm -q --qf '%{HEADERIMMUTABLE}' NAME | rpm_header.py >FILE
"""

import struct
import sys

HEADER_MAGIC = b"\x8e\xad\xe8\x01\0\0\0\0"
SIZE_TAG, INT32 = 1000, 4


def package(header: bytes) -> bytes:
    """The lead, a signature section that gives only the size, and the header."""
    header = HEADER_MAGIC + header
    lead = struct.pack(">4sBBhh66shh16x", b"\xed\xab\xee\xdb", 3, 0, 0, 0, b"", 1, 5)
    signature = struct.pack(">7i4x", 1, 4, SIZE_TAG, INT32, 0, 1, len(header))
    return lead + HEADER_MAGIC + signature + header


if __name__ == "__main__":
    sys.stdout.buffer.write(package(bytes.fromhex(sys.stdin.read())))
