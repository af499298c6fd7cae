"""Real apt against the stand-ins of NVIDIA's repositories, among their decoys."""

from dataclasses import replace

import driving
import pytest
from lab.repos import nvidia
from stage import SETTINGS, changes

UPGRADE = "apt-get update && DEBIAN_FRONTEND=noninteractive apt-get -y full-upgrade"
KEYRING = "/usr/share/keyrings/theirs.gpg"


def nvidias(packages):
    words = ("nvidia", "cuda", "cudnn")
    return {name: v for name, v in packages.items() if any(word in name for word in words)}


@pytest.mark.parametrize(
    "distro", ["ubuntu-24.04", pytest.param("ubuntu-22.04", marks=pytest.mark.slow)]
)
def test_versions_land_hold_and_change(stage, mirror, distro):
    on = stage(distro=distro)
    request = ("--cuda", "12.6", "--cudnn", "9.3")
    on.succeeds("apply", "--driver", "570", *request)
    installed = nvidias(on.host.packages())
    assert on.driver_versions() == {on.loaded} == {"570.211.01"}
    assert installed["libcudnn9-cuda-12"] == "9.3.0.75-1"
    assert {name[-4:] for name in installed if name.startswith("cuda-nvcc")} == {"12-6"}
    assert not (on.host.root / "usr/share/nvidia-desktop").exists()
    assert "release 12.6" in on.host.run("nvcc --version", user="guest").stdout

    before = on.host.snapshot()
    assert on.succeeds("apply", "--driver", "570", *request)["steps"] == []
    assert on.host.snapshot() == before

    mirror.publish(distro.replace("-", "").replace(".", ""), driver="570.300.01")
    on.host.run(UPGRADE, user="root")
    upgraded = nvidias(on.host.packages())
    assert all(upgraded[name] == v for name, v in installed.items() if "config-common" not in name)

    # Across the rename: from 590 on, the branch is no longer in the packages' names.
    on.succeeds("apply", "--driver", "595", *request)
    assert on.driver_versions() == {on.loaded} == {"595.91.07"}
    on.host.run(UPGRADE, user="root")
    assert on.driver_versions() == {"595.91.07"}
    on.succeeds("apply", "--driver", "580", *request)
    assert on.driver_versions() == {on.loaded} and on.loaded.startswith("580.")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "first", "second"), [("12", "580", "620"), ("13", "595", "590")]
)
def test_nvidias_packages_for_debian(stage, release, first, second):
    on = stage(distro=None, release=release)
    # The catalog knows no cuDNN packages for Debian 13.
    request = {"12": "--cuda 13.1 --cudnn 9.14", "13": "--torch 2.7 --source wheels"}[
        release
    ].split()
    for branch in (first, second):
        answer = on.succeeds("apply", "--driver", branch, *request)
        # These hosts have no Python of their own to verify with.
        assert any(c["name"] == "kernel" and c["status"] == "passed" for c in answer["checks"])
        on.host.run(UPGRADE, user="root")
        assert on.driver_versions() == {on.loaded} and on.loaded.startswith(branch)


@pytest.mark.slow
def test_cudnn_8_is_the_build_for_this_cuda(stage):
    on = stage(distro="ubuntu-22.04")
    request = ("--cuda", "11.8", "--cudnn", "8.9")
    checks = on.succeeds("apply", *request)["checks"]
    assert "cuDNN 8.9.7 loads" in [check["detail"] for check in checks]
    on.host.run(UPGRADE, user="root")
    assert on.host.packages()["libcudnn8"] == "8.9.7.29-1+cuda11.8"
    assert on.steps(*request) == []


def test_a_branch_that_ubuntu_has_retired_does_not_install_its_successor(stage, mirror, tmp_path):
    on = stage()
    driving.trusting(mirror, tmp_path, platforms='platform."ubuntu-24.04".distro.drivers = [550]')
    before = on.host.packages()
    error = on.error("apply", "--driver", "550", "--driver-source", "distro")
    assert "Set cuda_driver=580" in error and on.host.packages() == before


def test_the_initramfs_is_built_once_however_often_packages_ask(stage, mirror):
    on, repo = stage(), nvidia.REPOS["ubuntu2404"]
    on.host.put("/usr/sbin/update-initramfs", '#!/bin/sh\necho "$@" >>/calls\n', 0o755)
    asking = [
        replace(package, after_install=f"{package.after_install}\nupdate-initramfs -u")
        for package in nvidia.driver(repo, "580.200.01")
    ]
    mirror.publish("ubuntu2404", *asking)
    on.succeeds("apply", "--cuda", "12.6", "--cudnn", "9.3")
    assert on.loaded == "580.200.01" and on.host.run("cat /calls").stdout == "-u\n"


def test_a_wrong_key_or_hash_stops_the_host_untouched(stage, mirror):
    on = stage()
    before = on.host.snapshot(SETTINGS), on.host.packages()
    mirror.wrong_key = True
    assert "wrong fingerprint" in on.error("apply", "--cuda", "12.6")
    mirror.wrong_key = False
    mirror.corrupt("*libcudnn9-cuda-12*")
    assert "Nothing was changed" in on.error("apply", "--cuda", "12.6", "--cudnn", "9.3")
    assert (on.host.snapshot(SETTINGS), on.host.packages()) == before


@pytest.mark.parametrize("sound", [True, False], ids=["reused", "repaired"])
def test_an_entry_of_the_users_is_never_doubled(stage, mirror, sound):
    on = stage()
    url, path = mirror.repository("ubuntu2404"), "/etc/apt/sources.list.d/theirs.list"
    key = KEYRING.replace(".gpg", ".asc") if sound else KEYRING
    on.host.run(f"curl -fo {key} {url}/3bf863cc.pub" if sound else f"touch {key}", user="root")
    on.host.put(path, f"deb [signed-by={key}] {url}/ /\n")
    before = on.host.snapshot(["/etc/apt/sources.list.d"])

    on.succeeds("apply", "--cuda", "12.6", "--cudnn", "9.3")
    active = on.host.run(f"grep -rh '^deb .*{url}' /etc/apt").stdout.splitlines()
    assert len(active) == 1 and (key in active[0]) == sound
    assert not on.host.run("apt-get update", user="root").stderr

    on.succeeds("remove")
    assert changes(before, on.host.snapshot(["/etc/apt/sources.list.d"])) == []


def test_secure_boot_takes_ubuntus_signed_modules(stage):
    on = stage(secure_boot=True)
    on.succeeds("apply", "--cuda", "12.6", "--cudnn", "9.3")
    packages = on.host.packages()
    assert on.loaded and "dkms" not in packages
    assert any(name.startswith("linux-modules-nvidia") for name in packages)
    on.host.run(UPGRADE, user="root")
    on.host.reboot()
    assert on.driver_versions() >= {on.loaded} and on.driver_computes()


def test_secure_boot_with_no_signed_module_stops_with_the_steps(stage):
    on = stage(distro=None, secure_boot=True)
    assert "mokutil" in on.error("apply")
    assert not (on.host.root / "opt/cudaup").exists()


def test_fabric_manager_has_the_drivers_version(stage):
    on = stage(gpus=["20b0"] * 8, nvswitch=True)
    on.apply("--driver", "580", "--cuda", "12.6", "--cudnn", "9.3")
    assert on.host.packages()["nvidia-fabricmanager"].startswith(on.loaded + "-")
    assert on.host.run("systemctl is-active nvidia-fabricmanager").stdout == "active\n"
