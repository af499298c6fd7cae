"""Debian's real drivers, built by real DKMS. Each takes minutes."""

import re

import driving
import pytest
import standin
from stage import SETTINGS, changes
from standin import wheels

pytestmark = pytest.mark.slow
KERNEL = "__global__ void k(float *x) { x[threadIdx.x] *= 2; }"
LIST_GPUS = "import tensorflow as tf; print(tf.config.list_physical_devices('GPU'))"
# Debian keeps a package's system account when it is purged: here nvidia-persistenced's.
ACCOUNTS = {
    f"/etc/{name}{old}" for name in ("passwd", "shadow", "group", "gshadow") for old in ("", "-")
}


def built(host):
    pattern = rf"(?m)^nvidia\S*[/,] ?([\d.]+), {re.escape(host.kernel)}, x86_64: installed"
    return re.findall(pattern, host.run("dkms status", user="root").stdout)


def test_a_bare_host_becomes_a_tensorflow_host_and_is_put_back(lab):
    host = lab.host("12")
    inventory = lab.inventory(host)
    settings = ("tensorflow=2.15", "cuda_driver_source=distro", "cuda_source=conda")

    def deploy(flag):
        data = (word for setting in settings for word in ("--data", setting))
        return driving.pyinfra(inventory, "deploy/cuda.py", flag, *data)

    everything, files, packages = host.snapshot(), host.snapshot(SETTINGS), host.packages()
    planned = re.findall(r"(?m)^ +\d+\. (.*?)(?:, once it verifies)?$", deploy("--dry").stderr)
    assert host.snapshot() == everything

    ran = deploy("-y")
    assert [s for s in re.findall(r"(?m)^\[host1\] +(.*)", ran.stderr) if s in planned] == planned
    assert "Reboot needed" in ran.text and "The GPU computes" not in ran.text, ran
    assert "FAILED" not in ran.text and built(host)[0].startswith("535.")
    host.run(f"echo '{KERNEL}' > /tmp/k.cu && nvcc -c -o /tmp/k.o /tmp/k.cu", user="guest")

    everything = host.snapshot()
    assert "Nothing changed." in deploy("-y").text
    assert host.snapshot() == everything

    standin.build(host.root / "srv/driver", driver=built(host)[0], cuda="12.2")
    host.run("echo /srv/driver > /etc/ld.so.conf.d/0.conf; ldconfig", user="root")
    listed = host.run(f'env -i /opt/cudaup/envs/tensorflow/bin/python -c "{LIST_GPUS}"', "guest")
    assert "GPU:0" in listed.stdout, listed.stderr
    host.run("rm /etc/ld.so.conf.d/0.conf; ldconfig", user="root")

    assert driving.pyinfra(inventory, "deploy/remove.py", "-y").status == 0
    assert host.packages().keys() == packages.keys()
    assert set(changes(files, host.snapshot(SETTINGS))) - ACCOUNTS == set()


@pytest.mark.parametrize(
    ("release", "gpu", "branch"),
    [("11", "1eb8", "470."), ("13", "1eb8", "550."), ("12", "102d", "470.")],
    ids=["11", "13", "12-k80"],
)
def test_each_release_builds_its_own_driver(stage, release, gpu, branch):
    on = stage(distro=None, release=release, gpus=[gpu])
    # A stand-in framework, of a release that still serves the K80, keeps this to the driver.
    wheels.torch(on.host.root / "srv/wheels", "2.0.1")
    flags = ("--driver-source", "distro", "--source", "wheels", "--torch", "2.0.1")
    files = on.host.snapshot(SETTINGS)
    on.apply(*flags)
    [version] = built(on.host)
    assert version.startswith(branch) and on.loaded == version
    assert on.steps(*flags) == []
    on.succeeds("remove")
    assert set(changes(files, on.host.snapshot(SETTINGS))) - ACCOUNTS == set()
