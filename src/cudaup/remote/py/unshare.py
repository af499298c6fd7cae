"""Replaces hard links with copies. Their paths come on standard input, each ended by a NUL.

cp cannot copy a file onto its own name, and going through a second folder takes twice as long.
"""

import os
import shutil
import sys

BUFFER = 1 << 16


def unshare(path: bytes) -> None:
    with open(path, "rb", buffering=0) as shared:
        status = os.fstat(shared.fileno())
        os.unlink(path)
        with open(path, "xb", BUFFER) as own:
            shutil.copyfileobj(shared, own, BUFFER)
            own.flush()
            os.fchmod(own.fileno(), status.st_mode & 0o777)
            # Bytecode is valid only for a source of the same age.
            os.utime(own.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))


if __name__ == "__main__":
    try:
        for each in sys.stdin.buffer.read().split(b"\0")[:-1]:
            unshare(each)
    except OSError as error:
        sys.exit(f"Could not copy {os.fsdecode(each)!a}: {error.strerror}")
