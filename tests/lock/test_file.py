"""Reading lock files. format-1.lock is as that format's first release wrote it: never edit it."""

import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from driving import unwrapped
from hypothesis import given, settings
from hypothesis import strategies as st

from cudaup import lockfile
from cudaup.cli import main
from cudaup.errors import BadInput

STORED = Path(__file__).with_name("format-1.lock")
TEXT = STORED.read_text()
MACHINE = ("--gpu", "T4", "--os", "debian-12")


def plan(path, *flags):
    return CliRunner().invoke(main, ["plan", "--lock", str(path), *flags])


def test_format_1_opens_whole_and_plans_every_pin():
    assert lockfile.text(lockfile.read(str(STORED))) == TEXT
    ran = plan(STORED, *MACHINE, "--json")
    steps = json.dumps(json.loads(ran.stdout)["hosts"][0]["steps"])
    [entry] = lockfile.read(str(STORED)).entries
    assert all(digest in steps for pins in entry.pins.values() for p in pins for digest in p.hashes)
    assert "535.309.01" in steps


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.replace("  ", "\t").rstrip().encode(),
    ],
    ids=["crlf", "bom", "powershell", "tabs"],
)
def test_it_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "saved.lock").write_bytes(saved)
    assert lockfile.text(lockfile.read(str(tmp_path / "saved.lock"))) == TEXT


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(0, len(TEXT.rstrip()) - 1))
def test_a_file_cut_anywhere_says_so(tmp_path_factory, length):
    path = tmp_path_factory.mktemp("cut") / "cut.lock"
    path.write_text(TEXT[:length])
    with pytest.raises(BadInput, match="is cut off"):
        lockfile.read(str(path))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (
            TEXT.replace('"format": 1', '"format": 3'),
            "has format 3, and this cudaup reads format 2",
        ),
        (
            TEXT.replace('"pins"', '"pin"'),
            "unknown key hosts[0].pin. The nearest valid key is pins",
        ),
        (TEXT.replace('"format": 1', '"format": "1"'), 'format should be the number 1, not "1"'),
        (TEXT.replace('"hosts": [', '<<<<<<< HEAD\n"hosts": ['), "damaged at line 3"),
        (TEXT.replace("numpy 1.26.4", "numpy $(reboot)"), "should be a name, a version and hashes"),
        (TEXT.replace('"2.15.1"', '"2.15; reboot"'), "bad.lock is damaged: tensorflow="),
        ("[]", "should be a table, not a list"),
        ("[" * 100_000, "is damaged"),
        (" " * (5 << 20), "larger than 4 MB"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_file_gets_its_cause(tmp_path, content, words):
    (tmp_path / "bad.lock").write_text(content)
    ran = plan(tmp_path / "bad.lock", *MACHINE)
    assert ran.exit_code == 2 and words in unwrapped(ran.output)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--gpu", "T4", "--os", "rocky-9"), "This is rhel-9 x86_64 sm_75, and it has debian-12"),
        (("--gpu", "H100", "--os", "debian-12"), "another kind of host"),
        ((*MACHINE, "--tensorflow", "2.16"), "does not have tensorflow=2.16"),
        ((*MACHINE, "--torch", "latest"), "does not have torch=latest"),
        ((*MACHINE, "--toolkits", "11.8"), "does not have cuda_toolkits"),
        ((*MACHINE, "--driver", "470"), "does not have cuda_driver=470"),
    ],
)
def test_another_host_or_request_is_refused(flags, words):
    ran = plan(STORED, *flags)
    assert ran.exit_code == 1 and words in unwrapped(ran.output)


def test_the_settings_that_made_it_may_stay():
    flags = ("--tensorflow", "2.15", "--source", "conda", "--driver-source", "distro")
    assert plan(STORED, *MACHINE, *flags).output == plan(STORED, *MACHINE).output


def test_a_lock_under_nobodys_home_is_a_missing_file():
    ran = plan("~nobody-here/x", *MACHINE)
    assert ran.exit_code == 2 and "No such file" in unwrapped(ran.output)


def test_only_a_lock_or_an_empty_file_is_overwritten(tmp_path):
    path = tmp_path / "uv.lock"
    path.write_text("version = 1\n")
    ran = CliRunner().invoke(main, ["lock", *MACHINE, "-o", str(path)])
    assert ran.exit_code == 2 and "is not overwritten" in unwrapped(ran.output)
    assert path.read_text() == "version = 1\n"
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BadInput, match="is not overwritten"):
        lockfile.check_replaceable(str(tmp_path / "pipe"))
    (tmp_path / "empty").touch()
    for replaceable in (STORED, tmp_path / "empty", tmp_path / "new"):
        lockfile.check_replaceable(str(replaceable))
