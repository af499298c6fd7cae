"""`remove` takes away what cudaup added, and nothing else."""

import driving
from stage import SETTINGS, changes
from standin import wheels

SMALL = ("--cuda", "12.6", "--cudnn", "9.3")
THEIRS = {
    "/usr/local/cuda-11.4/bin/nvcc": "#!/bin/sh\n",
    "/etc/apt/sources.list.d/theirs.list": "# deb http://127.0.0.1:9/ ./\n",
    "/etc/profile.d/theirs.sh": "export EDITOR=ed\n",
    "/etc/environment": "LANG=C.UTF-8\n",
    "/home/admin/.bashrc": "alias ll='ls -l'\n",
}


def test_install_then_remove_leaves_the_host_as_it_was(stage):
    on = stage()
    for path, content in THEIRS.items():
        on.host.put(path, content)
    on.host.run("sudo ln -s cuda-11.4 /usr/local/cuda")
    paths = (*SETTINGS, "/home", "/root", "/boot")
    files, packages = on.host.snapshot(paths), on.host.packages()

    on.succeeds("apply", "--torch", "2.7", "--driver", "570")
    assert on.host.run("readlink -f /usr/local/cuda").stdout == "/usr/local/cuda-11.4\n"
    on.succeeds("apply", "--torch", "2.7", "--driver", "595")
    on.succeeds("rollback")
    assert on.driver_versions() == {on.loaded} == {"570.211.01"}

    removed = driving.pyinfra(on.inventory, "deploy/remove.py", "-y", env=on.env)
    assert removed.status == 0, removed
    assert on.host.packages() == packages
    assert changes(files, on.host.snapshot(paths)) == []
    assert on.succeeds("remove")["steps"] == []


def test_what_someone_has_since_changed_or_asked_for_stays(stage):
    on = stage()
    on.succeeds("apply", *SMALL)
    on.host.run("echo 'options nvidia NVreg_X=1' >> /etc/modprobe.d/cudaup.conf", user="root")
    on.host.run("echo TZ=UTC >> /etc/environment; apt-mark manual make", user="root")
    on.succeeds("remove")
    assert "NVreg_X" in on.host.run("cat /etc/modprobe.d/cudaup.conf").stdout
    assert on.host.run("cat /etc/environment").stdout == "TZ=UTC\n"
    assert "make" in on.host.packages() and not on.driver_versions()


def test_a_host_that_came_with_a_driver_keeps_one(stage):
    on = stage()
    theirs = "nvidia-headless-535-server nvidia-utils-535-server linux-headers-$(uname -r)"
    on.host.run(f"modprobe -q nvidia; apt-get update; apt-get install -y {theirs}", user="root")
    on.succeeds("apply", "--driver", "595", "--driver-source", "nvidia", *SMALL)
    assert on.succeeds("remove")["kept"]
    on.host.reboot()
    assert on.driver_versions() == {on.loaded} == {"595.91.07"}
    assert on.driver_computes()
    assert not any("cuda" in name for name in on.host.packages())


def test_a_home_folder_as_the_prefix_loses_nothing(stage):
    on = stage(user="guest", data={"cuda_prefix": "~"}, gpus=())
    for path in ("envs/mine/bin/python", "share/jupyter/kernels/mine/kernel.json", "cuda/x.cu"):
        on.host.put(f"/home/guest/{path}", "mine", user="guest")
    before = on.host.snapshot(["/home"])
    on.succeeds("apply", "--torch", "2.7", "--gpu", "T4")
    on.host.put("/home/guest/envs/later.txt", "mine", user="guest")
    on.succeeds("remove")
    assert changes(before, on.host.snapshot(["/home"])) == ["/home/guest/envs/later.txt"]

    on.host.put("/home/guest/env.sh", "mine", user="guest")
    before = on.host.snapshot(["/home"])
    assert "env.sh is in the way" in on.error("apply", "--torch", "2.7", "--gpu", "T4")
    assert on.host.snapshot(["/home"]) == before


def test_an_environment_is_replaced_only_by_one_that_verifies(stage):
    on = stage(user="guest", data={"cuda_prefix": "~/gpu", "cuda_gpu": "T4"}, gpus=())
    index, python = on.host.root / "srv/wheels", "gpu/envs/torch/bin/python"
    site = "gpu/envs/torch/lib/python3*/site-packages"
    wheels.wheel(index, "theirs", "1.0")

    def versions():
        code = "import theirs, torch; print(torch.__version__)"
        return on.host.run(f"env -i {python} -c '{code}'", user="guest").stdout.strip()

    on.succeeds("apply", "--torch", "2.6.0+cu124")
    on.host.run(f"python3 -m zipfile -e /srv/wheels/theirs* {site}", user="guest")

    wheels.torch(index, "2.7.0", "raise ImportError('libcudnn.so.9: cannot open shared object')")
    assert "stays in use" in on.error("apply", "--torch", "2.7.0")
    assert versions() == "2.6.0"
    on.succeeds("apply", "--torch", "2.7.1")
    assert versions() == "2.7.1"
    on.succeeds("rollback")
    assert versions() == "2.6.0"
