"""A driver-only node starts containers: Debian's Docker and Podman, and NVIDIA's real toolkit."""

import json
import shutil
from pathlib import Path

import pytest
import standin
from lab.cache import call

from vm.lab_host import emulated

pytestmark = pytest.mark.slow

TOOLKIT = ("nvidia-ctk", "nvidia-cdi-hook", "nvidia-container-runtime")
DRIVER, LIBRARIES = "580.178.04", "usr/lib/x86_64-linux-gnu"
SOURCE = Path(__file__).with_name("driver.c")
# A lab host shares this machine's network, so Docker must leave that alone.
DOCKER = {"iptables": False, "ip-forward": False, "ip-masq": False, "bridge": "none"}
IMAGE = "tar -hc /bin/sh /lib64 /lib/x86_64-linux-gnu/libc.so.6 /etc/ld.so.conf* | {} import - bare"


def use_real_toolkit(root, folder):
    """The lab's driver leads to files that no container has, so it is built again in one piece."""
    for name in TOOLKIT:
        shutil.copy(shutil.which(name), root / "usr/bin")
    standin.build(folder, driver=DRIVER, computes=True)
    nvml = ("-shared", "-fPIC", f'-DDRIVER="{DRIVER}"', "-Wl,-soname,libnvidia-ml.so.1")
    call("gcc", *nvml, "-o", folder / f"libnvidia-ml.so.{DRIVER}", SOURCE)
    libraries = list(folder.glob(f"*.so.{DRIVER}"))
    for library in libraries:
        shutil.copy(library, root / LIBRARIES)
    call("gcc", "-o", root / "usr/bin/nvidia-smi", SOURCE, *libraries)


def test_a_container_gets_the_driver_through_cdi(stage, tmp_path):
    if not all(map(shutil.which, TOOLKIT)):
        pytest.skip("needs NVIDIA's container toolkit (see docs/lab.md)")
    on = stage(distro=None)
    host = on.host
    host.put("/etc/docker/daemon.json", json.dumps(DOCKER | {"storage-driver": "vfs"}))
    on.apply("--cuda", "none", "--driver", DRIVER, "--components", "containers")
    assert not [name for name in host.packages() if "cudart" in name or "cudnn" in name]
    host.run("apt-get update && apt-get install -y --no-install-recommends podman iproute2", "root")
    use_real_toolkit(host.root, tmp_path / "driver")

    with emulated(host, tmp_path):
        assert on.steps() == []
        checks = on.succeeds("verify", "--timeout", "900")["checks"]  # Emulation is slow.
        [check] = [each for each in checks if each["name"] == "containers-run"]
        assert f"on driver {DRIVER}" in check["detail"]

        host.run(IMAGE.format("podman"), "root")
        run = "podman run --rm --network=none --pull=never {} bare /bin/sh -c 'nvidia-smi -L'"
        assert (
            f"on driver {DRIVER}"
            in host.run(run.format("--device nvidia.com/gpu=all"), "root").stdout
        )
        assert "not found" in host.run(run.format(""), "root", check=False).stderr
