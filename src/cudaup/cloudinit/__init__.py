"""User-data that has a VM run `cudaup apply` on itself at first boot."""

import base64
import gzip
import json
import re
import shlex
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rattler import Channel

from cudaup import lockfile
from cudaup.catalog import Catalog
from cudaup.cloudinit.source import Origin
from cudaup.errors import BadInput
from cudaup.model.lock import Lock
from cudaup.remote import source as remote

FOLDER = "/var/lib/cudaup"
# Run by cloud-init itself, so that `cloud-init status` waits for it and reports its failure.
HOOK = "/var/lib/cloud/scripts/per-boot/cudaup"
# EC2's, which is the smallest of the three clouds'.
MAX_BYTES = 16 * 1024

NOTE = f"# Written by `cudaup cloud-init`. The outcome is in {FOLDER}/result.json."
# Takes a path, a mode, an encoding and the content, for each file. It runs at every boot.
WRITE_ONCE = """\
[ ! -e /var/lib/cloud/instance/cudaup ] || exit 0
while [ $# != 0 ]; do
  mkdir -p ${1%/*}
  printf %s "$4" | if [ $3 = gz+b64 ]; then base64 -d | gunzip; else cat; fi >$1
  chmod $2 $1 && shift 4 || exit
done
touch /var/lib/cloud/instance/cudaup
"""


@dataclass(frozen=True)
class _File:
    path: str
    content: str
    mode: str = "0644"
    encoding: str = "text/plain"

    def packed(self) -> "_File":
        content = base64.b64encode(gzip.compress(self.content.encode(), mtime=0)).decode()
        return replace(self, content=content + "\n", encoding="gz+b64")


def user_data(
    origin: Origin,
    flags: Sequence[str],
    catalog: Catalog,
    *,
    reboot: bool = True,
    lock: Lock | Origin | None = None,
    boothook: bool = False,
) -> str:
    """Write user-data that runs `cudaup apply` with `flags`. It holds the lock, or its URL."""
    builds = catalog.packages.micromamba
    wanted = {
        "from": origin.url,
        "sha256": origin.sha256,
        "lock": [lock.url, lock.sha256] if isinstance(lock, Origin) else None,
        "flags": [*flags, *([f"--lock={FOLDER}/cudaup.lock"] if lock else [])],
        "reboot": reboot,
        "channel": Channel("conda-forge").base_url,
        "micromamba": {arch: [build.path, build.sha256] for arch, build in builds.items()},
    }
    script = _File(f"{FOLDER}/first_boot.py", remote("py/first_boot.py"))
    files = [
        # As JSON a setting is one line of ASCII, which neither YAML nor a shell can take for more.
        _File(f"{FOLDER}/wanted.json", json.dumps(wanted) + "\n"),
        _File(f"{FOLDER}/result.json", '{"state": "pending", "boots": 0}\n'),
        _File(HOOK, remote("sh/per-boot.sh"), mode="0755"),
    ]
    if isinstance(lock, Lock):  # The script stays readable, unless a lock needs the room.
        files += [script.packed(), _File(f"{FOLDER}/cudaup.lock", _lock_text(lock)).packed()]
    else:
        files.append(script)
    text = _boothook(files) if boothook else _cloud_config(files)
    if len(text) > MAX_BYTES:
        message = f"The user-data would be {len(text):,} bytes, and EC2 allows {MAX_BYTES:,}."
        if isinstance(lock, Lock):
            message += (
                " The lock file does not fit, even gzipped. Put it where the VM can download it, "
                "and give --lock URL#sha256=HASH, with what sha256sum prints."
            )
        raise BadInput(message)
    return text


def _cloud_config(files: Sequence[_File]) -> str:
    """Write the files under two keys, since a later part of the user-data may replace one."""
    lines = ["#cloud-config", NOTE, "merge_how: list(append)+dict(no_replace,recurse_list)+str()"]
    lines.append("write_files:")
    for number, file in enumerate(files):
        lines += [f"- path: {file.path}", f"  permissions: '{file.mode}'"]
        if file.encoding != _File.encoding:  # The schema of 20.4 has no name for plain text.
            lines.append(f"  encoding: {file.encoding}")
        lines.append(f"  content: &file{number} |")
        lines += textwrap.indent(file.content, "   ").splitlines()
    words = [f"{f.path}, '{f.mode}', {f.encoding}, *file{n}" for n, f in enumerate(files)]
    lines += ["bootcmd:", f"- [sh, -c, {json.dumps(WRITE_ONCE)}, sh, {', '.join(words)}]"]
    return "\n".join([*lines, ""])


def _boothook(files: Sequence[_File]) -> str:
    """Write the files from a script, which no other part of the user-data can replace."""
    words = (word for f in files for word in (f.path, f.mode, f.encoding, f.content))
    return f"#cloud-boothook\n#!/bin/sh\n{NOTE}\nset -- {shlex.join(words)}\n{WRITE_ONCE}"


def _lock_text(lock: Lock) -> str:
    text = lockfile.text(lock)
    if re.search(r"://[^/\s]{1,1000}@", text):
        raise BadInput(
            "The lock file has a URL with a login in it, and any program on the VM can read its "
            "user-data. Lock against a source that needs none."
        )
    return text
