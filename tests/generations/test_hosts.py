"""Generations on whole hosts: drivers, packaged toolkits, components and fleets."""

import subprocess

import driving
import pytest
from distros.archives import Archives
from stage import SETTINGS, WHEELS, Stage, changes, eventually
from standin import wheels

SMALL = ("--cuda", "12.6", "--cudnn", "9.3")
TORCH = "import torch; print(torch.__version__)"


@pytest.mark.parametrize("by", ["cudaup", pytest.param("pyinfra", marks=pytest.mark.slow)])
def test_a_fleets_rollback_touches_only_the_hosts_that_the_run_changed(stage, lab, mirror, by):
    idle, busy = stage(name="idle"), stage(name="busy")
    data = {"cuda_mirror": mirror.url, "_env": wheels.use(WHEELS)}
    fleet = Stage(idle.host, lab.inventory(idle.host, busy.host, data=data), idle.env)
    fleet.succeeds("apply", "--source", "wheels", "--torch", "2.7", "--driver", "580.95.05")
    busy.host.use_module("nvidia_uvm")
    assert fleet.cudaup("apply", "--driver", "580.178.04").status == 1
    busy.host.use_module("nvidia_uvm", -1)
    untouched = busy.host.snapshot()

    if by == "cudaup":
        ran = fleet.cudaup("rollback")
        assert "580.178.04 (open) -> 580.95.05 (open)" in ran.text
        assert ran.hosts["idle"]["computes"] and ran.hosts["busy"]["steps"] == []
    else:
        ran = driving.pyinfra(fleet.inventory, "cudaup.rollback", "-y", env=idle.env)
    assert ran.status == 0 and idle.loaded == busy.loaded == "580.95.05", ran
    assert busy.host.snapshot() == untouched

    rollback = idle.succeeds("history")["generations"][-1]["run"]["id"]
    assert "Put driver" in idle.succeeds("history", "--run", rollback)["log"]
    fleet.succeeds("rollback", "--run", rollback)
    assert (idle.loaded, busy.loaded) == ("580.178.04", "580.95.05")
    assert idle.steps() == []


@pytest.mark.slow
def test_toolkits_stand_side_by_side_are_repaired_and_go_one_at_a_time(stage, mirror, tmp_path):
    on = stage()
    Archives(mirror, tmp_path).cudnn("9.10.2.21", "12")
    on.succeeds("apply", *SMALL)

    def default():
        return on.host.run("nvcc --version; echo $CUDA_HOME", user="guest").stdout

    on.succeeds("apply", "--cuda", "12.8", "--cudnn", "9.3")
    assert "release 12.8" in default()
    assert "release 12.6" in on.host.run("/opt/cudaup/toolkits/12.6/bin/nvcc --version").stdout
    assert on.steps() == on.steps("--toolkits", "12.6,12.8") == []

    on.host.run("rm /usr/local/cuda-12.8/lib64/libcu{fft,solver}*", user="root")
    assert "libcu" in on.error("verify") and "libcu" in on.succeeds("plan")["faults"][-1]
    on.succeeds("apply")
    on.host.run("ls /usr/local/cuda-12.8/lib64/libcufft.so.*")

    on.succeeds("remove", "--toolkits", "12.8")
    assert "release 12.6" in default() and not [n for n in on.host.packages() if "12-8" in n]
    checks = {each["name"]: each["status"] for each in on.succeeds("verify")["checks"]}
    assert checks["cudnn-run"] == checks["integrity"] == "passed"

    # What a refused change leaves to roll back is the run before it, and never the only driver.
    on.host.run("apt-mark hold $(dpkg-query -Wf '${Package} ' '*nvidia*580*')", user="root")
    assert "set cuda_adopt" in on.error("apply", "--driver", "595")
    first = on.succeeds("history")["generations"][0]["run"]["id"]
    assert "`cudaup remove` takes it away" in on.succeeds("rollback", "--run", first)["kept"][0]
    assert on.driver_versions() == {on.loaded} and on.driver_computes()


@pytest.mark.slow
def test_further_toolkits_each_have_their_cudnn(stage, mirror, tmp_path):
    on = stage(distro="ubuntu-22.04")
    archives = Archives(mirror, tmp_path)
    cudnn = on.succeeds("plan", *SMALL, "--toolkits", "11.8")["changes"][-1]["after"].split()[-1]
    archives.cudnn(cudnn, "11")
    checks = on.succeeds("apply", *SMALL, "--toolkits", "11.8")["checks"]
    assert {each["status"] for each in checks if each["name"].startswith("nvcc")} == {"passed"}
    assert "release 12.6" in on.host.run("nvcc --version").stdout
    assert "release 11.8" in on.host.run("/opt/cudaup/toolkits/11.8/bin/nvcc --version").stdout
    assert on.steps(*SMALL, "--toolkits", "11.8") == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("distro", "locks"),
    [("rocky-9", "etc/dnf/plugins/versionlock.list"), ("opensuse-leap-15.6", "etc/zypp/locks")],
)
def test_a_part_takes_its_version_locks_with_it(stage, distro, locks):
    on = stage(distro=distro)
    on.succeeds("apply", "--cuda", "13.0", "--cudnn", "9.14", "--components", "nccl")
    held = (on.host.root / locks).read_text
    assert "libcudnn" in held()
    assert "libnccl" in held() or "suse" in distro  # There it is unpacked, not installed.
    on.succeeds("remove", "--components", "nccl")
    assert "libnccl" not in held() and "libcudnn" in held()
    on.succeeds("remove", "--toolkits", "13.0")
    assert "libcudnn" not in held() and "nvidia-" in held()
    assert on.succeeds("status")["faults"] == on.steps("--cuda", "none") == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("distro", "add", "show"),
    [
        ("rocky-9", "dnf -q versionlock add", "dnf -q versionlock list"),
        ("opensuse-leap-15.6", "zypper -q addlock", "cat /etc/zypp/locks"),
    ],
)
def test_an_administrators_locks_outlive_a_rollback_and_a_removal(stage, distro, add, show):
    on = stage(distro=distro)

    def locks():
        return on.host.run(show, user="root").stdout

    on.succeeds("apply", "--cuda", "none", "--driver", "580.95.05")
    on.host.run(f"{add} libnccl", user="root")
    on.succeeds("apply", "--cuda", "none", "--driver", "580.178.04")
    on.host.run(f"{add} dkms", user="root")
    on.succeeds("rollback")
    assert "libnccl" in locks() and "dkms" in locks()
    assert "580.95.05" in locks() and "580.178.04" not in locks()
    on.succeeds("remove")
    assert "libnccl" in locks() and "dkms" in locks() and "580." not in locks()


@pytest.mark.slow
def test_a_drivers_rollback_leaves_the_locks_of_other_parts_as_they_are(stage):
    on = stage(distro="rocky-9")
    on.succeeds("apply", "--cuda", "13.0", "--cudnn", "9.14", "--driver", "580.95.05")
    on.succeeds("apply", "--driver", "580.178.04")
    update = on.succeeds("history")["generations"][-1]["run"]["id"]
    on.succeeds("apply", "--components", "nccl")
    on.succeeds("rollback", "--run", update)
    locks = (on.host.root / "etc/dnf/plugins/versionlock.list").read_text()
    assert "libnccl" in locks and "580.95.05" in locks and "580.178.04" not in locks
    assert on.succeeds("status")["faults"] == on.steps() == []


@pytest.mark.slow
def test_a_component_goes_by_itself_and_comes_back(stage):
    on = stage(gpus=["20b0"])
    on.succeeds("apply", "--cuda", "13.0", "--cudnn", "9.14")
    before, packages = on.host.snapshot(["/etc"]), on.host.packages()
    on.succeeds("apply", "--components", "nccl,nsight")
    on.succeeds("remove", "--components", "nsight")
    assert "libnccl2" in on.host.packages() and not [n for n in on.host.packages() if "nsight" in n]
    assert not (on.host.root / "etc/profile.d/cudaup-nsight.sh").exists()
    on.succeeds("rollback")
    on.host.run("nsys --version", login=True)
    on.succeeds("remove", "--components", "nccl,nsight")
    assert on.host.packages() == packages
    assert set(changes(before, on.host.snapshot(["/etc"]))) <= {"/etc/ld.so.cache"}


@pytest.mark.slow
def test_a_rollback_gives_the_next_kernel_its_module(stage):
    on = stage(distro="rocky-9")
    on.succeeds("apply", "--driver", "580.95.05", "--cuda", "12.8", "--cudnn", "9.14")
    on.host.run("dnf -y --refresh upgrade", user="root")
    on.succeeds("apply", "--driver", "580.178.04")
    checks = {each["name"]: each["status"] for each in on.succeeds("rollback")["checks"]}
    assert checks["next-boot"] == "passed"
    on.host.reboot()
    assert on.loaded == "580.95.05"

    on.host.run("rm /usr/local/cuda-12.8/lib64/libcufft*", user="root")
    assert on.succeeds("apply")["steps"][0]["name"].startswith("Reinstall libcufft")
    on.succeeds("verify")


@pytest.mark.slow
def test_a_job_on_another_node_keeps_its_build_in_a_shared_prefix(stage, lab):
    login = stage(user="guest", data={"cuda_prefix": "/srv/gpu", "cuda_gpu": "T4"}, gpus=())
    login.host.run("install -d -o guest /srv/gpu", user="root")
    node = lab.host(
        distro="ubuntu-24.04", gpus=(), shared={"/srv/gpu": login.host.root / "srv/gpu"}
    )
    login.succeeds("apply", "--torch", "2.6.0+cu124")
    code = "import torch; print(flush=True); input(); import importlib; importlib.reload(torch)"
    command = [*node.ssh("guest"), f"/srv/gpu/envs/torch/bin/python -c '{code}; {TORCH}'"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        job.stdout.readline()
        login.succeeds("apply", "--torch", "2.7.1")
        assert "on another node" in login.succeeds("clean")["kept"][0]
        assert "on another node" in login.error("remove")
        assert job.communicate("\n")[0] == "2.6.0\n"
    eventually(lambda: login.succeeds("clean")["frees"] > 0)


@pytest.mark.slow
def test_a_venv_keeps_the_python_that_it_was_made_from(stage):
    on = stage(user="guest", data={"cuda_prefix": "~/gpu", "cuda_gpu": "T4"}, gpus=())
    on.succeeds("apply", "--torch", "2.6.0+cu124", "--python", "3.10")
    on.host.run("gpu/envs/torch/bin/python -m venv --without-pip mine", user="guest")
    assert on.steps("--torch", "2.6") == []
    on.succeeds("apply", "--torch", "2.7.1", "--python", "3.11")
    on.succeeds("clean")
    assert "the venv /home/guest/mine needs it" in on.succeeds("remove")["kept"][0]
    assert on.host.run("mine/bin/python -V", user="guest").stdout.startswith("Python 3.10")
    on.host.run("rm -r mine", user="guest")
    on.succeeds("remove")
    assert not on.host.run("find gpu ! -type d", user="guest").stdout


@pytest.mark.slow
@pytest.mark.parametrize("command", ["install -d -o guest /opt/cudaup", "chown guest /opt"])
def test_a_system_wide_prefix_must_be_roots(stage, command):
    on = stage()
    on.host.run(command, user="root")
    before = on.host.snapshot(SETTINGS)
    assert "belongs to another user than root" in on.error("apply", *SMALL)
    assert on.host.snapshot(SETTINGS) == before
