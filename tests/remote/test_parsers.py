"""The helpers that read other tools' formats, against those tools where they are at hand."""

import base64
import io
import json
import shutil
import subprocess
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lab.repos import keys
from lab.repos.deb import archive
from lab.repos.package import Package

from cudaup.remote.py import apt_sources, deb, docker_settings, lock_lists, openpgp, repo_files

seeded = settings(derandomize=True, deadline=None, max_examples=100)
URL = "https://mirror.test/compute/cuda/repos/rhel9/x86_64"
# Hosts run these with a Python as old as 3.6, in the C locale.
OLDEST = next(Path.home().glob(".pyenv/versions/3.6*/bin/python"), sys.executable)


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


def run(module, *arguments, given=b""):
    command = [OLDEST, "-IBS", module.__file__, *arguments]
    return subprocess.run(command, input=given, capture_output=True, env={"LC_ALL": "C"})


def armour(data):
    lines = ("-----BEGIN PGP PUBLIC KEY BLOCK-----", "Version: 1", "")
    end = "-----END PGP PUBLIC KEY BLOCK-----\n"
    return "\n".join([*lines, base64.encodebytes(data).decode() + end]).encode()


@needs("gpg")
def test_a_key_is_accepted_only_if_it_has_nothing_but_pinned_keys(tmp_path):
    ours, stranger = keys.key("NVIDIA"), keys.key("a stranger")

    def check(text):
        (tmp_path / "key.gpg").unlink(missing_ok=True)
        (tmp_path / "key.asc").write_bytes(text)
        found = run(openpgp, tmp_path / "key", "0" * 40, ours.fingerprint).stdout.decode()
        return found.strip(), (tmp_path / "key.gpg").exists()

    for text in (armour(ours.binary), b"About it\n" + ours.armoured.replace(b"\n", b"\r\n")):
        assert check(text) == (ours.fingerprint, True)
        assert (tmp_path / "key.gpg").read_bytes() == ours.binary
    both = f"{ours.fingerprint} {stranger.fingerprint}"
    assert check(armour(ours.binary + stranger.binary)) == (both, False)
    assert check(stranger.armoured) == (stranger.fingerprint, False)
    secret = (stranger.folder / "secret.gpg").read_bytes()
    for text in (
        ours.armoured + stranger.armoured,
        armour(ours.binary + secret),
        armour(ours.binary[:-1]),
        b"<html>Sign in</html>",
    ):
        found, accepted = check(text)
        assert found.startswith("none") and not accepted


@pytest.mark.parametrize(
    ("header", "size"),
    [("c6 64", 100), ("c6 c5 fb", 1723), ("c6 ff 00 01 86 a0", 100000), ("98 07", 7)],
)
def test_packet_lengths_are_those_of_the_rfcs_examples(header, size):
    packet = bytes.fromhex(header) + b"x" * size
    assert list(openpgp.packets(packet * 2)) == [(6, b"x" * size)] * 2


versions = st.from_regex(r"([0-2]:)?[0-2][0-2a.+~]{0,4}(-[0-2a.+~]{1,3})?", fullmatch=True)


@needs("dpkg")
@seeded
@given(versions, versions)
def test_versions_are_ordered_as_dpkg_orders_them(left, right):
    relation = ("eq", "gt", "lt")[deb.compare(left, right)]
    assert subprocess.run(["dpkg", "--compare-versions", left, relation, right]).returncode == 0


def test_the_newest_matching_package_of_an_index_is_found():
    offers = [("a", "6.9-1"), ("a", "6.10-1"), ("a", "6.10~rc1-1"), ("a", "7.0-1"), ("ab", "6.11")]
    index = "\n".join(
        f"Package: {name}\nVersion: {version}\nDescription: Zoë's\n Version: 6.99\n"
        f"Filename: ./{name}_{version}.deb\nSHA256: f00\n"
        for name, version in offers
    ).encode()
    assert run(deb, "newest", "a", "6.*", given=index).stdout == b"f00 ./a_6.10-1.deb\n"
    assert run(deb, "newest", "a", "8.*", given=index).stdout == b""


def test_a_packages_files_are_read_and_a_cut_package_is_refused(tmp_path):
    path = tmp_path / "a.deb"
    path.write_bytes(archive(Package("a", "1-1", files={"/usr/share/a": "hello"})))
    with tarfile.open(fileobj=io.BytesIO(run(deb, "data", path).stdout)) as tar:
        assert tar.extractfile("./usr/share/a").read() == b"hello"
    path.write_bytes(path.read_bytes()[:-10])
    assert b"is not a Debian package: it is cut short" in run(deb, "data", path).stderr


def test_apt_entries_for_a_url_are_found_and_switched_off_and_no_other(tmp_path):
    plain, other = URL.replace("https", "http"), "https://other.test/apt"
    kept = f"# Gr\xfc\xdfe\n# deb {URL} /\ndeb {URL}-old /\ndeb {other} / # not {URL}\n"
    stanza = "Types: deb\nURIs: {}\nSuites: /\n".format
    files = {
        "sources.list": f"{kept}deb [arch=amd64 signed-by=/k] {plain}/ /\n",
        "sources.list.d/a.sources": f"{stanza(other)}\n{stanza(f'{URL}/ {other}2')}",
        "sources.list.d/off.sources": f"{stanza(URL)}Enabled: no\n",
        "sources.list.d/b.list": kept,
        "sources.list.d/c.list.save": f"deb {URL} /\n",
    }
    (tmp_path / "sources.list.d").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text, "latin-1")

    names = run(apt_sources, "naming", URL, tmp_path).stdout.decode().split()
    assert names == ["sources.list", "sources.list.d/a.sources"]
    for path in (tmp_path / name for name in names):
        path.write_bytes(run(apt_sources, "disable", URL, path, given=path.read_bytes()).stdout)

    assert apt_sources.naming(URL, tmp_path) == []
    assert (tmp_path / names[0]).read_text("latin-1").startswith(f"{kept}# Replaced by cudaup: deb")
    assert (tmp_path / names[1]).read_text().startswith(f"{stanza(other)}\n{stanza(other + '2')}#")


def test_debians_entries_are_copied_with_their_options_for_the_missing_components(tmp_path):
    one_line, deb822 = tmp_path / "sources.list", tmp_path / "debian.sources"
    one_line.write_text("# Ours\ndeb [signed-by=/k] http://m.test/stable stable main contrib\n")
    key = "Signed-By:\n -----BEGIN\n .\n -----END"
    deb822.write_text(
        "# Only a comment\n\nTypes: deb\nURIs: http://other.test\n\n\n"
        f"Types: deb deb-src\n# Note\nURIs: http://m.test\nSuites: a\n b\nComponents: main\n{key}\n"
    )
    targets = (
        f"stable trixie main {one_line}:2\nstable trixie contrib {one_line}:2\n"
        f"trixie-updates trixie-updates main {deb822}:2\n"
        f"stable trixie non-free {tmp_path}/cudaup-debian.list:1\n"
    ).encode()

    def entries(suffix, *wanted):
        ran = run(apt_sources, "components", suffix, "trixie", *wanted, given=targets)
        assert not ran.stderr
        return ran.stdout.decode()

    assert entries(".list", "contrib") == ""
    assert entries(".list", "contrib", "non-free") == (
        "deb [signed-by=/k] http://m.test/stable stable non-free\n"
    )
    assert entries(".sources", "non-free") == (
        f"Types: deb\nURIs: http://m.test\nSuites: trixie-updates\nComponents: non-free\n{key}\n\n"
    )


def test_the_hosts_own_enabled_repo_entry_is_found_first(tmp_path):
    def find():
        return run(repo_files, "find", tmp_path, "repos/rhel9/x86_64", "9", "x86_64").stdout

    (tmp_path / "a.repo").write_text(f"[off]\nbaseurl={URL}\nenabled = False\n#[x]\n")
    assert find() == b""
    (tmp_path / "cudaup-cuda.repo").write_text(f"[cudaup-cuda]\nbaseurl={URL}\n")
    assert find() == b"cudaup-cuda cudaup-cuda.repo"
    urls = "http://a.test/\r\n  http://b.test/repos/rhel$releasever/${basearch}/"
    (tmp_path / "z z.repo").write_text(f"[z]\r\nname=Zo\xeb\r\nbaseurl = {urls}\r\n", "latin-1")
    assert find() == b"z z z.repo"


def test_a_repo_entry_is_repaired_in_place_and_only_once():
    def repair(text, mirror=""):
        arguments = ("cuda", "D42.pub", "file:///ours.asc", URL, mirror)
        return run(repo_files, "repair", *arguments, given=text.encode()).stdout.decode()

    rest = "# Zoë's\n\n[other]\ngpgcheck=0\n"
    old = f"[cuda]\nbaseurl=http://old.test/\ngpgkey = http://a/7fa.pub\n  http://a/b.pub\n{rest}"
    new = f"[cuda]\ngpgcheck=1\nbaseurl={URL}\ngpgkey=file:///ours.asc\n{rest}"
    assert repair(old, "http://mirror.test/compute") == new
    assert repair(old) == new.replace(URL, "http://old.test/")
    assert repair(new, "http://mirror.test/compute") == ""
    assert repair("[cuda]\ngpgcheck = Yes\ngpgkey=http://a/b.pub,http://a/D42.pub\n") == ""


def test_dockers_settings_gain_only_what_they_lack(tmp_path):
    path = tmp_path / "daemon.json"
    assert json.loads(run(docker_settings, path).stdout)["features"] == {"cdi": True}
    path.write_text('\ufeff{"labels": ["Zoë"], "features": {"cdi": false}}', "utf-8")
    path.write_bytes(run(docker_settings, path).stdout)
    merged = json.loads(path.read_text())
    assert merged.pop("runtimes")["nvidia"]["path"] == "nvidia-container-runtime"
    assert merged == {"labels": ["Zoë"], "features": {"cdi": False}}
    assert run(docker_settings, path).stdout == b""
    for text in ("[]", '{"runtimes": 1}', '{"a": NaN}', "{,}", "[" * 100000):
        path.write_text(text)
        ran = run(docker_settings, path)
        assert ran.returncode and not ran.stdout and ran.stderr.startswith(b"cudaup: ")


PIECES = ("\n", "\r\n", " ", "#", "[", "]", "[a]", "=", ":", "deb ", "URIs: ", URL, "/", "gpgkey")


@seeded
@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join), st.binary(max_size=80))
def test_any_input_is_read_or_refused_and_a_second_edit_changes_nothing(text, data):
    for name in ("a.list", "a.sources"):
        once = apt_sources.disable(text, URL, name)
        assert apt_sources.disable(once, URL, name) == once
    arguments = ("a", "D42.pub", "file:///ours.asc", URL, "")
    once = repo_files.repair(text, *arguments)
    assert repo_files.repair(once, *arguments) == once
    assert deb.newest(text, "a", "*") is None
    with suppress(ValueError):
        assert all(len(each) == 40 for each in openpgp.fingerprints(data))
    with pytest.raises(ValueError):
        list(deb.data_member(io.BytesIO(deb.AR_MAGIC + data)))


LOCK_FORMATS = {
    "versionlock.list": "\n# Added lock\n{}-0:1.0-1.*\n",
    "versionlock.toml": '[[packages]]\nname = "{}"\n\n[[packages.conditions]]\nkey = "evr"\n\n',
    "locks": "type: package\nsolvable_name: {}\nversion: > 1.0\n\n",
}
locked_names = st.sets(st.sampled_from(["bash", "kernel", "libnccl", "nvidia-driver", "vim"]))


@seeded
@given(st.sampled_from(list(LOCK_FORMATS)), locked_names, locked_names, locked_names)
def test_a_copy_of_the_locks_gains_and_loses_what_someone_else_changed(name, base, edited, copy):
    texts = ("".join(map(LOCK_FORMATS[name].format, sorted(each))) for each in (base, edited, copy))
    merged = lock_lists.merge(*texts, name)
    found = {each for each in base | edited | copy if each in merged}
    assert found == (copy - (base - edited)) | (edited - base)
    assert all(merged.count(each) == 1 for each in found)
    if name.endswith(".toml") and base != edited:
        assert merged.startswith('version = "1.0"\n')


@seeded
@given(st.sampled_from(list(LOCK_FORMATS)), locked_names, locked_names)
def test_a_saved_drivers_copy_of_the_locks_follows_all_but_the_drivers(name, saved, now):
    old, new = ("".join(map(LOCK_FORMATS[name].format, sorted(each))) for each in (saved, now))
    merged = lock_lists.merge(old, new, old, name, "nvidia-|^vim", "^vim")
    wanted = (now - {"nvidia-driver"}) | (saved & {"nvidia-driver"})
    assert {each for each in saved | now if each in merged} == wanted
    assert merged == old or wanted != saved


def test_dnf5s_inline_locks_are_all_kept(tmp_path):
    edited = b'version = "1.0"\npackages = [{name = "caf\xc3\xa9"}]\n'
    (tmp_path / "versionlock.toml").write_bytes(edited)
    paths = (tmp_path / name for name in ("none", "versionlock.toml", "none"))
    assert run(lock_lists, *paths).stdout == edited
