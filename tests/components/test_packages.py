"""Every component that comes as packages or an archive, from install to removal."""

import runpy
import shutil
from pathlib import Path

import pytest
from components import standins
from driving import ROOT
from lab.repos import nvidia
from stage import SETTINGS, changes

ALL = "nccl,tensorrt,cutensor,cusparselt,nsight,compat,rdma,gdrcopy,hpcx,efa,containers"
A100 = ["20b0"]


def statuses(answer):
    return {check["name"]: check["status"] for check in answer["checks"]}


@pytest.mark.parametrize(
    ("distro", "repository"),
    [("ubuntu-24.04", "ubuntu2404"), pytest.param("rocky-9", "rhel9", marks=pytest.mark.slow)],
)
def test_all_install_converge_stay_pinned_and_go(stage, mirror, tmp_path, distro, repository):
    repo = nvidia.REPOS[repository]
    mirror.publish(repository, *standins.of_the_distro(repo), *standins.gdrcopy(repo))
    on = stage(distro=distro, gpus=A100)
    host = on.host
    standins.catalog(mirror, tmp_path, {"hpcx": standins.hpcx(), "efa": standins.efa(repo)})
    host.put("/usr/bin/bzip2", Path(shutil.which("bzip2")), 0o755)
    before, packages = host.snapshot(SETTINGS), host.packages()
    flags = ("--cuda", "13.0", "--cudnn", "9.14", "--components", ALL)

    on.succeeds("apply", *flags)

    # The repository also has these for CUDA 12.9, and newer ones for 13.1 to 13.5.
    def libraries():
        return {n: v for n, v in host.packages().items() if n.startswith(("libnccl", "libnvinfer"))}

    chosen = libraries()
    assert "libnvinfer10" in chosen
    assert {version.replace(".cuda", "+cuda") for version in chosen.values()} == {
        "2.28.3-1+cuda13.0",
        "10.13.3.9-1+cuda13.0",
        "1.18.0-1",
    }
    assert "openmpi40-aws" not in host.packages()
    assert on.steps(*flags) == []

    host.run("apt-get update && apt-get -y dist-upgrade" if repo.apt else "dnf -y upgrade", "root")
    assert libraries() == chosen
    host.reboot()
    found = statuses(on.succeeds("verify"))
    ran = ["nccl-run", "gdrcopy-run", "hpcx-run", "containers-run", "nvidia-peermem"]
    idle = {"compat", "rdma-run", "efa-run"}
    assert {name: found[name] for name in [*ALL.split(","), *ran, *idle]} == {
        name: "skipped" if name in idle else "passed" for name in [*ALL.split(","), *ran, *idle]
    }
    shell = host.run("mpirun --version && nsys --version && env", login=True).stdout
    assert "OPAL_PREFIX=/opt/cudaup/hpcx/ompi" in shell and "LD_LIBRARY_PATH" not in shell
    cache = host.run("/sbin/ldconfig -p").stdout
    assert "/opt/cudaup/hpcx/ompi/lib/libmpi.so.40" in cache and "/compat/" not in cache

    on.succeeds("remove")

    def without_kernels(names):
        return {name for name in names if not name.startswith(("linux-", "kernel"))}

    assert without_kernels(host.packages()) == without_kernels(packages)
    after = host.snapshot(SETTINGS)
    # The stand-in rpms do not own their folders.
    left = {
        path for path, kind in after.items() if path.startswith("/opt/amazon") and kind[0] == "d"
    }
    assert set(changes(before, after)) <= {*left, "/etc/ld.so.cache"}
    assert "libnccl" not in host.run("/sbin/ldconfig -p").stdout
    assert host.run("systemctl is-active cudaup-containers", check=False).stdout.strip() != "active"
    assert not host.run("ls /run/cdi").stdout


@pytest.mark.slow
def test_the_base_images_inventory_installs_as_shipped(stage, mirror, tmp_path):
    repo = nvidia.REPOS["ubuntu2404"]
    mirror.publish("ubuntu2404", *standins.of_the_distro(repo))
    _, shipped = runpy.run_path(str(ROOT / "inventories/base_image.py"))["base_image"]
    on = stage(gpus=A100, data={key: shipped[key] for key in ("cuda", "cuda_components")})
    standins.catalog(mirror, tmp_path, {"hpcx": standins.hpcx(), "efa": standins.efa(repo)})
    on.host.put("/usr/bin/bzip2", Path(shutil.which("bzip2")), 0o755)
    assert set(shipped["cuda_components"]) <= set(statuses(on.succeeds("apply")))
    assert on.steps() == []


@pytest.mark.slow
def test_compat_carries_a_kept_driver_until_the_driver_catches_up(stage, mirror):
    mirror.publish("ubuntu2404", standins.compat(nvidia.REPOS["ubuntu2404"]))
    on = stage(gpus=A100)
    on.host.run(
        f"cd /tmp && curl -sO {mirror.repository('ubuntu2404')}/cuda-keyring_1.1-1_all.deb && "
        "dpkg -i cuda-keyring*.deb && apt-get update && apt-get install -y --no-install-recommends "
        "linux-headers-$(uname -r) nvidia-dkms-570-open libnvidia-compute-570 && modprobe nvidia",
        "root",
    )
    flags = ("--cuda", "13.0", "--cudnn", "9.14", "--driver", "keep")
    assert "cuda_components=compat" in on.cudaup("plan", *flags).stdout

    checks = {
        c["name"]: c for c in on.succeeds("apply", *flags, "--components", "compat")["checks"]
    }

    assert on.loaded.startswith("570.")
    assert (checks["compat"]["status"], checks["driver"]["cuda"]) == ("passed", "13.0")
    assert "LD_LIBRARY_PATH" not in on.host.run("env", login=True).stdout

    on.succeeds("apply", "--cuda", "13.0", "--cudnn", "9.14", "--driver", "595")

    assert "/compat/" not in on.host.run("/sbin/ldconfig -p").stdout
    assert statuses(on.succeeds("verify"))["compat"] == "skipped"
