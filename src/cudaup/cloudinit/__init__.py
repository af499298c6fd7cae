"""User-data that has a VM run `cudaup apply` on itself at first boot."""

import base64
import gzip
import json
import re
import textwrap
from collections.abc import Sequence
from importlib.resources import files

from rattler import Channel

from cudaup import lockfile
from cudaup.catalog import Catalog
from cudaup.cloudinit.source import Origin
from cudaup.errors import BadInput
from cudaup.model.lock import Lock

FOLDER = "/var/lib/cudaup"
# Run by cloud-init itself, so that `cloud-init status` waits for it and reports its failure.
HOOK = "/var/lib/cloud/scripts/per-boot/cudaup"
# EC2's, which is the smallest of the three clouds'.
MAX_BYTES = 16 * 1024

HEADER = f"""\
#cloud-config
# Written by `cudaup cloud-init`. The outcome is in {FOLDER}/result.json.
merge_how: list(append)+dict(no_replace,recurse_list)+str()
write_files:
"""


def user_data(
    origin: Origin,
    flags: Sequence[str],
    catalog: Catalog,
    *,
    reboot: bool = True,
    lock: Lock | None = None,
) -> str:
    """Write the cloud-config that runs `cudaup apply` with `flags`. It includes the lock."""
    builds = catalog.packages.micromamba
    wanted = {
        "from": origin.url,
        "sha256": origin.sha256,
        "flags": [*flags, *([f"--lock={FOLDER}/cudaup.lock"] if lock else [])],
        "reboot": reboot,
        "channel": Channel("conda-forge").base_url,
        "micromamba": {arch: [build.path, build.sha256] for arch, build in builds.items()},
    }
    remote = files("cudaup.remote")
    # As JSON a setting is one line of ASCII, which neither YAML nor a shell can take for more.
    text = HEADER + _file(f"{FOLDER}/wanted.json", json.dumps(wanted) + "\n")
    text += _file(f"{FOLDER}/result.json", '{"state": "pending", "boots": 0}\n')
    text += _file(HOOK, remote.joinpath("sh/per-boot.sh").read_text(), mode="0755")
    # The script stays readable, unless a lock needs the room.
    script = remote.joinpath("py/first_boot.py").read_text()
    text += _file(f"{FOLDER}/first_boot.py", script, packed=bool(lock))
    if lock:
        text += _file(f"{FOLDER}/cudaup.lock", _public(lock), packed=True)
    if len(text) > MAX_BYTES:
        message = f"The user-data would be {len(text):,} bytes, and EC2 allows {MAX_BYTES:,}."
        if lock:
            message += (
                " The lock file does not fit, even gzipped. Lock one kind of host and one "
                "framework, or start the VM bare and run `cudaup apply --lock` over SSH."
            )
        raise BadInput(message)
    return text


def _file(path: str, content: str, mode: str = "0644", packed: bool = False) -> str:
    lines = [f"- path: {path}", f"  permissions: '{mode}'"]
    if packed:
        lines.append("  encoding: gz+b64")
        content = base64.b64encode(gzip.compress(content.encode(), mtime=0)).decode() + "\n"
    return "\n".join([*lines, "  content: |", textwrap.indent(content, "   ")])


def _public(lock: Lock) -> str:
    text = lockfile.text(lock)
    if re.search(r"://[^/\s]{1,1000}@", text):
        raise BadInput(
            "The lock file has a URL with a login in it, and any program on the VM can read its "
            "user-data. Lock against a source that needs none."
        )
    return text
