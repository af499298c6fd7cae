"""The script that the user-data carries, on a lab host, with a stand-in for all that it starts."""

import hashlib
import io
import json
import tarfile

import driving
import yaml
from lab.cache import write

HOOK = "/var/lib/cloud/scripts/per-boot/cudaup"
WHEEL = "cudaup-0.1.0-py3-none-any.whl"
# One program plays micromamba, uv and cudaup. As the last, it exits with the status in /srv/status.
PROGRAM = b"""#!/bin/sh
printf '%s\\n' "${0##*/}" >>/srv/ran
case $0 in
*/micromamba) for name in uv cudaup; do install -D "$0" /var/lib/cudaup/tool/bin/$name; done ;;
*/cudaup)
    printf '%s\\n' "$HOME" "$https_proxy" "$@" >/srv/given
    echo '{"hosts": [{"stack": null, "error": "No way to https://me:hunter2@mirror.example"}]}'
    exit "$(cat /srv/status)"
esac
"""


def micromamba():
    content, member = io.BytesIO(), tarfile.TarInfo("bin/micromamba")
    member.size, member.mode = len(PROGRAM), 0o755
    with tarfile.open(fileobj=content, mode="w:bz2") as archive:
        archive.addfile(member, io.BytesIO(PROGRAM))
    return content.getvalue()


def test_from_a_wrong_hash_through_bounded_reboots_to_done(lab, mirror, tmp_path):
    host, archive = lab.host(distro="ubuntu-24.04"), micromamba()
    mirror.add_file("conda-forge/m.tar.bz2", archive)
    pin = f'x86_64 = {{ path = "m.tar.bz2", sha256 = "{hashlib.sha256(archive).hexdigest()}" }}'
    write(tmp_path / "packages.toml", f"format = 1\n[micromamba]\n{pin}\n")
    write(
        host.root / "etc/environment",
        f'CONDA_CHANNEL_ALIAS="{mirror.url}"\nexport https_proxy={mirror.url}\n',
    )

    def new_instance(*flags):
        url = f"{mirror.url}/{WHEEL}#sha256={hashlib.sha256(b'wheel').hexdigest()}"
        env = {"CUDAUP_CATALOG": str(tmp_path)}
        ran = driving.cudaup("cloud-init", "--from", url, *flags, env=env)
        for file in yaml.safe_load(ran.stdout)["write_files"]:
            write(host.root / file["path"][1:], file["content"], int(file["permissions"], 8))

    def boot(status, *flags):
        """Returns whether the hook succeeded, the result, and the programs that it ran."""
        write(host.root / "srv/status", str(status))
        write(host.root / "srv/ran", "")
        done = host.run(f"env -i PATH=/usr/bin {HOOK} {' '.join(flags)}", "root", check=False)
        assert "Traceback" not in done.stderr, done.stderr
        result = json.loads((host.root / "var/lib/cudaup/result.json").read_text())
        return done.returncode == 0, result, (host.root / "srv/ran").read_text().split()

    new_instance("--torch", ">=2.6, <3")
    mirror.add_file(WHEEL, "another wheel")
    ok, result, ran = boot(0)
    assert (ok, result["state"], ran) == (False, "failed", [])
    assert "expected hash" in result["error"]

    mirror.add_file(WHEEL, "wheel")
    assert boot(0) == (False, result, [])  # Nothing is tried again unasked.

    mirror.cut(WHEEL)
    ok, result, ran = boot(1, "--again")
    assert (ok, result["error"]) == (False, "No way to https://***@mirror.example")
    assert ran == ["micromamba", "uv", "cudaup"]
    given = (host.root / "srv/given").read_text().splitlines()
    assert given == ["/root", mirror.url, "apply", "-y", "--json", "--torch=>=2.6, <3"]

    for flags in (["--again"], []):
        before = host.boot_id()
        ok, result, _ = boot(3, *flags)
        assert (ok, result["state"]) == (False, "rebooting")
        host.wait(after=before)
    ok, result, ran = boot(3)
    assert (ok, result["state"], result["boots"], ran) == (False, "failed", 3, ["cudaup"])

    lock = b"a lock of any size"
    new_instance(f"--lock={mirror.url}/gpu.lock#sha256={hashlib.sha256(lock).hexdigest()}")
    mirror.add_file("gpu.lock", "another lock")
    ok, result, ran = boot(0)
    assert (ok, ran) == (False, []) and "gpu.lock does not have the expected hash" in result[
        "error"
    ]
    mirror.add_file("gpu.lock", lock)
    assert boot(0, "--again")[0]
    path = (host.root / "srv/given").read_text().split("--lock=/")[1].strip()
    assert (host.root / path).read_bytes() == lock

    new_instance("--no-reboot")
    before = host.boot_id()
    ok, result, _ = boot(3)
    assert (ok, result["state"], host.boot_id()) == (False, "reboot-needed", before)
    ok, result, ran = boot(0)
    assert (ok, result["state"], ran) == (True, "done", ["cudaup"])
    assert boot(1) == (True, result, [])
