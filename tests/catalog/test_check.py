"""`catalog --check`, against the lab's mirror alone."""

import json
import re

import driving
import pytest
from lab.repos.keys import key

from cudaup import crosscheck
from cudaup.catalog import Catalog, read

pytestmark = pytest.mark.usefixtures("lab")  # For the tools that build its repositories.
CONDA = {"cudatoolkit": ("11.2.2", []), "cudnn": ("8.1.0.77", ["cudatoolkit 11.*"])}


@pytest.fixture
def check(mirror, folder):
    packages = {
        f"{name}-{version}-0.tar.bz2": {"name": name, "version": version, "depends": depends}
        | {"build": "0", "build_number": 0}
        for name, (version, depends) in CONDA.items()
    }
    for subdir, listed in (("linux-64", packages), ("noarch", {})):
        repodata = {"info": {"subdir": subdir}, "packages": listed}
        mirror.add_file(f"conda-forge/{subdir}/repodata.json", json.dumps(repodata))
    env = {"CONDA_CHANNEL_ALIAS": mirror.url, "XDG_CACHE_HOME": str(folder / "cache")}
    env |= driving.trusting(mirror, folder)
    return lambda *flags: driving.cudaup(
        "catalog", "--check", "--mirror", mirror.url, *flags, env=env
    )


@pytest.mark.slow
def test_each_kind_of_difference_is_found_and_only_indexes_are_read(check, mirror, catalog):
    good, resized, rehashed, absent = catalog.archives.cuda("12.4", "x86_64")[:4]
    for file in (good, resized, rehashed):
        mirror.add_file(file.location, bytes((file.mb + 5 * (file is resized)) * 10**6))
    listed = [
        {"relative_path": file.location.removeprefix("cuda/redist/"), "sha256": digest}
        for file, digest in ((good, good.digest), (rehashed, "0" * 64))
    ]
    mirror.add_file("cuda/redist/", '<a href="redistrib_12.4.1.json">')
    mirror.add_file("cuda/redist/redistrib_12.4.1.json", json.dumps(listed, indent=4))
    mirror.add_file("cuda/repos/debian12/x86_64/3bf863cc.pub", key("a stranger").armoured)
    mirror.withdraw("ubuntu2404", "^cuda-nvtx-12-8|^nvidia-fabricmanager_580|^libnccl-dev_2.28.3")

    ran = check("--json")

    findings = json.loads(ran.stdout)["findings"]
    status = {(each["where"], each["what"]): each["status"] for each in findings}
    noble, rocky = "ubuntu-24.04 x86_64", "rhel-9 x86_64"
    expected = {
        (noble, "key 3bf863cc.pub"): "ok",
        (noble, "CUDA 12.6"): "ok",
        (noble, "CUDA 12.8"): "missing",
        (noble, "cuDNN 9.24.0.43+cuda13"): "missing",
        (noble, "cuDNN 9.25.0.15+cuda13"): "extra",
        (noble, "component nccl 2.28.3 cuda13.0"): "missing",
        (noble, "package nvidia-driver-580-open"): "ok",
        (rocky, "component nccl 2.28.3 cuda13.0"): "ok",
        (rocky, "driver 580 proprietary"): "ok",
        (rocky, "driver 610 open"): "missing",
        (rocky, "package nvidia-fabricmanager-direct"): "ok",
        ("ubuntu2204", "package libnccl2=2.28.3-*cuda13.0"): "ok",
        ("cuda/redist/", good.location.rpartition("/")[2]): "ok",
        ("cuda/redist/", absent.location.rpartition("/")[2]): "missing",
        ("conda-forge", "cuDNN 8.1.0.77+cuda11.2"): "ok",
        ("conda-forge", "CUDA 11.8"): "missing",
    }
    assert ran.status == 1 and {each: status.get(each) for each in expected} == expected
    differing = " ".join(each["what"] for each in findings if each["status"] == "differs")
    assert len(re.findall("has another hash|MB, not|has the fingerprint", differing)) == 3
    assert not [each for each in mirror.requests if each.path.endswith((".deb", ".rpm"))]
    assert "unreachable" not in status.values()
    assert re.search(r"missing +ubuntu-24.04 x86_64 +driver 560", check().stdout)


@pytest.mark.slow
def test_a_server_that_does_not_answer_is_not_asked_for_every_file(check, mirror):
    mirror.down = True
    ran = check("--json")
    statuses = {each["status"] for each in json.loads(ran.stdout)["findings"]}
    assert ran.status == 1 and statuses == {"unreachable", "skipped"}
    assert len({each.path for each in mirror.requests}) < 70


def test_epels_keys_are_compared_at_their_own_address(mirror, folder):
    mirror.add_file("epel/RPM-GPG-KEY-EPEL-9", key("NVIDIA").armoured)
    epel = f'[epel]\nurl = "{mirror.url}/epel"\nkeys.9 = "{mirror.fingerprint}"\n'
    driving.trusting(mirror, folder, packages=epel)
    found = {each.what: each.status for each in crosscheck._Check(Catalog(read), None).epel()}
    assert (found["key RPM-GPG-KEY-EPEL-9"], found["key RPM-GPG-KEY-EPEL-8"]) == ("ok", "missing")


@pytest.mark.parametrize("flags", [("torch",), ("--refresh",)])
def test_a_check_is_of_the_whole_catalog(check, mirror, flags):
    assert check(*flags).status == 2 and mirror.requests == []
