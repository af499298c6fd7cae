"""cudaup's user-data beside the user's own, through the real cloud-init's stages."""

import subprocess
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText

import pytest
from cloudinit.test_user_data import cloud_init, lock_file
from lab import roots
from lab.cache import write

pytestmark = pytest.mark.slow

CONFIG = """\
datasource_list: [NoCloud, None]
network: {config: disabled}
cloud_init_modules: [bootcmd, write_files]
"""
FILES = "write_files: [{path: /srv/theirs, content: kept}]\nruncmd: ['true']\n"
BOOTCMD = "bootcmd: [printf kept >/srv/theirs]\n"
# Unpacked and never booted, with no network. The second run is a second boot.
BOOT_TWICE = """
mount -t overlay overlay -o "lowerdir=$1,upperdir=$2/upper,workdir=$2/work" "$2/root"
cd "$2/root"
boot() { chroot . cloud-init init --local; chroot . cloud-init init; }
mount -t proc proc proc && mount --bind /dev/null dev/null
boot
chroot . test -x /var/lib/cloud/scripts/per-boot/cudaup
echo done >var/lib/cudaup/result.json
rm -rf run/cloud-init
boot
"""


@pytest.mark.parametrize("release", ["11", "13"])
@pytest.mark.parametrize(
    ("kind", "theirs", "ours_first"),
    [
        ("cloud-config", FILES + BOOTCMD, False),
        ("cloud-config", FILES, True),
        ("cloud-config", BOOTCMD, True),
        ("cloud-boothook", FILES + BOOTCMD, False),
        ("cloud-boothook", FILES + BOOTCMD, True),
    ],
)
def test_both_parts_take_effect_once(lab, tmp_path, release, kind, theirs, ours_first):
    flags = [
        "--lock",
        lock_file(tmp_path, 9),
        "--packages=it's",
        *["--boothook"] * ("hook" in kind),
    ]
    parts = [
        MIMEText(f"#cloud-config\n{theirs}", "cloud-config"),
        MIMEText(cloud_init(*flags).stdout, kind),
    ]
    upper = tmp_path / "upper"
    write(upper / "etc/cloud/cloud.cfg.d/99-lab.cfg", CONFIG)
    write(upper / "var/lib/cloud/seed/nocloud/meta-data", "instance-id: lab\n")
    joined = MIMEMultipart(_subparts=parts[:: -1 if ours_first else 1]).as_string()
    write(upper / "var/lib/cloud/seed/nocloud/user-data", joined)
    (tmp_path / "work").mkdir(), (tmp_path / "root").mkdir()

    lower = ":".join(map(str, roots.layers(release, ["cloud-init"])))
    isolated = ["unshare", "--mount", "--net", "--uts", "--pid", "--fork"]
    command = [*isolated, "sh", "-ec", BOOT_TWICE, "-", lower, tmp_path]
    ran = subprocess.run(command, env=roots.ENVIRONMENT, capture_output=True, text=True)

    assert ran.returncode == 0, ran.stderr[-3000:]
    ours = upper / "var/lib/cudaup"
    assert (upper / "srv/theirs").read_text() == "kept"
    assert (ours / "result.json").read_text() == "done\n"
    assert "--packages=it's" in (ours / "wanted.json").read_text()
    assert "wheel8 1.8" in (ours / "cudaup.lock").read_text()
    compile((ours / "first_boot.py").read_text(), "first_boot.py", "exec")
