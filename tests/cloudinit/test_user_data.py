import base64
import gzip
import json
import random
import subprocess

import pytest
import yaml
from click.testing import CliRunner
from driving import unwrapped
from hypothesis import given, settings
from hypothesis import strategies as st
from lab import roots
from lab.cache import call

from cudaup import catalog
from cudaup.cli import main
from cudaup.cli.apply import apply
from cudaup.cloudinit import source, user_data

WHEEL = "files.example/a/cudaup-0.1.0-py3-none-any.whl"
HASH, COMMIT = "ab" * 32, "cd" * 20
SOURCE = source.parse(f"https://{WHEEL}")


def cloud_init(*flags, url=f"https://{WHEEL}"):
    return CliRunner().invoke(main, ["cloud-init", "--from", url, *flags], catch_exceptions=False)


def files(text):
    entries = yaml.safe_load(text)["write_files"]
    return {entry["path"].rpartition("/")[2]: entry["content"] for entry in entries}


def wanted(text):
    return json.loads(files(text)["wanted.json"])


def applied(text):
    """The settings that `cudaup apply` reads from the user-data's flags."""
    parameters = apply.make_context("apply", wanted(text)["flags"]).params
    return {key: value for key, value in parameters.items() if isinstance(value, str)}


def test_the_vm_applies_the_same_settings():
    ran = cloud_init("--tensorflow", ">=2.10,<2.11", "--cuda=11.2", "--driver-source", "distro")
    assert applied(ran.stdout) == {
        "inventory": "@local",
        "tensorflow": ">=2.10,<2.11",
        "cuda": "11.2",
        "cuda_driver_source": "distro",
    }
    assert wanted(ran.stdout)["reboot"] is True
    assert "Nothing was resolved" in ran.stderr


def test_a_gpu_that_only_describes_does_not_excuse_a_missing_one():
    described = cloud_init("--torch", "latest", "--gpu", "T4", "--os", "ubuntu-24.04")
    assert applied(described.stdout) == {"inventory": "@local", "torch": "latest"}
    assert "Tesla T4" in described.stderr
    assert applied(cloud_init("--gpu", "T4").stdout)["cuda_gpu"] == "T4"


@pytest.mark.parametrize(
    ("status", "flags"),
    [
        (1, "--torch 2.7 --gpu K80 --os ubuntu-22.04"),
        (1, "--tensorflow 2.15 --cuda 11.2 --instance aws:g5.xlarge --os ubuntu-22.04"),
        (2, "--torch 2.7;reboot"),
        (2, "--mirror https://me:hunter2@mirror.example"),
    ],
)
def test_a_request_that_cannot_work_gives_no_user_data(status, flags):
    ran = cloud_init(*flags.split())
    assert (ran.exit_code, ran.stdout) == (status, "")
    assert ran.stderr and "hunter2" not in ran.stderr


@pytest.mark.parametrize(
    ("typed", "url", "sha256"),
    [
        (f" 'HTTPS://{WHEEL}'\r\n", f"https://{WHEEL}", None),
        (f"http://{WHEEL}#SHA256={HASH.upper()}", f"http://{WHEEL}", HASH),
        (f"file:///{WHEEL}", f"file:///{WHEEL}", None),
        ("https://git.example/cudaup.git", "git+https://git.example/cudaup.git", None),
        ("git+https://git.example/x@v1#egg=cudaup", "git+https://git.example/x@v1", None),
        (f"git+http://git.example/x@{COMMIT}", f"git+http://git.example/x@{COMMIT}", None),
    ],
)
def test_sources_as_people_type_them(typed, url, sha256):
    assert source.parse(typed) == source.Origin(url, sha256)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("cudaup", "takes the URL"),
        ("cudaup==0.1.0", "takes the URL"),
        ("https://files.example/other-1.0-py3-none-any.whl", "takes the URL"),
        (f"https://{WHEEL} --index-url https://x.example", "takes the URL"),
        (f"ftp://{WHEEL}", "takes the URL"),
        ("dist/cudaup-0.1.0-py3-none-any.whl", "does not fit"),
        (f"https://me:hunter2@{WHEEL}", "no login"),
        ("git+https://hunter2@git.example/cudaup.git", "no login"),
        (f"https://{WHEEL}?X-Amz-Signature=hunter2", "no login"),
        ("git@git.example:me/cudaup.git", "no login"),
        (f"http://{WHEEL}", "plain http"),
        ("git+http://git.example/cudaup.git@main", "plain http"),
        (f"https://{WHEEL}#sha256={HASH[1:]}", "64 hexadecimal"),
        (f"https://{WHEEL}#md5={HASH[:32]}", "64 hexadecimal"),
        (f"git+https://git.example/cudaup.git#sha256={HASH}", "@COMMIT"),
        pytest.param("https://" + "a" * 10**6, "longer than", id="huge"),
    ],
)
def test_sources_that_are_refused(url, cause):
    ran = cloud_init(url=url)
    assert (ran.exit_code, ran.stdout) == (2, "")
    assert cause in unwrapped(ran.stderr) and "hunter2" not in ran.stderr


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.text() | st.sampled_from(["\nruncmd: [id]", "$(id)", "'\"\\", "\u2028- x"])))
def test_text_stays_text(flags):
    text = user_data(SOURCE, flags, catalog.load())
    assert wanted(text)["flags"] == flags
    assert text.isascii() and set(yaml.safe_load(text)) == {"merge_how", "write_files", "bootcmd"}


def lock_file(folder, wheels, **settings):
    draw = random.Random(0)
    pins = [f"wheel{n} 1.{n} {draw.randbytes(32).hex()}" for n in range(wheels)]
    hosts = [{"kind": "a host", "settings": settings, "pins": {"torch": pins}}]
    (folder / "lock").write_text(json.dumps({"format": 1, "hosts": hosts}), "utf-16")
    return str(folder / "lock")


def test_a_lock_file_travels_along(tmp_path):
    lock = lock_file(tmp_path, 150)
    text = cloud_init("--lock", lock).stdout
    assert len(text.encode()) <= 16384
    carried = gzip.decompress(base64.b64decode(files(text)["cudaup.lock"]))
    assert json.loads(carried) == json.loads((tmp_path / "lock").read_bytes())
    assert applied(text)["cuda_lock"] == "/var/lib/cudaup/cudaup.lock"


@pytest.mark.parametrize(
    ("wheels", "mirror", "cause"),
    [(400, "", "does not fit, even gzipped"), (1, "https://me:hunter2@x.example", "with a login")],
)
def test_lock_files_that_cannot_travel(tmp_path, wheels, mirror, cause):
    ran = cloud_init("--lock", lock_file(tmp_path, wheels, cuda_mirror=mirror))
    assert (ran.exit_code, ran.stdout) == (2, "")
    assert cause in ran.stderr and "hunter2" not in ran.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["https://files.example/gpu.lock"], "#sha256="),
        ([f"https://me:hunter2@files.example/gpu.lock#sha256={HASH}"], "no login"),
        ([f"s3://bucket/gpu.lock#sha256={HASH}"], "takes a file, or a URL"),
        ([f"https://files.example/gpu.lock#sha256={HASH}", "--os=debian-12"], "cudaup plan"),
    ],
)
def test_lock_urls_that_are_refused(flags, cause):
    ran = cloud_init("--lock", *flags)
    assert (ran.exit_code, ran.stdout) == (2, "")
    assert cause in unwrapped(ran.stderr) and "hunter2" not in ran.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("release", "command"), [("11", "devel schema"), ("13", "schema")])
def test_old_and_new_cloud_inits_accept_it(lab, tmp_path, release, command):
    """Unpacked, never booted: these trees have not been told to leave metadata services alone."""
    text = cloud_init("--torch=latest", "--lock", lock_file(tmp_path, 9)).stdout
    lower = ":".join(map(str, [tmp_path, *roots.layers(release, ["cloud-init"])]))
    (tmp_path.parent / "root").mkdir(exist_ok=True)
    script = 'mount -t overlay overlay -o "lowerdir=$1" "$2"; chroot "$2" cloud-init $3 -c /data'
    check = ["unshare", "--mount", "--net", "sh", "-ec", script, "-"]
    check += [lower, tmp_path.parent / "root", command]
    (tmp_path / "data").write_text(text)
    assert "Valid" in call(*check, env=roots.ENVIRONMENT)
    (tmp_path / "data").write_text(text + "runcmd: 5\n")
    assert subprocess.run(check, env=roots.ENVIRONMENT, capture_output=True).returncode
