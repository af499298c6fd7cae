"""Debian's real driver and real DKMS. Each build takes minutes."""

import re

import pytest
from repair.inherited import APT
from stage import eventually

pytestmark = pytest.mark.slow
DRIVER = "nvidia-kernel-dkms libcuda1 nvidia-smi"


def test_an_interrupted_install_and_a_kernel_without_a_module_are_repaired(stage):
    on = stage(distro=None)

    def sh(command):
        return on.host.run(f"set -e; {command}", user="root").stdout

    def repair():
        answer = on.cudaup("apply", "--cuda", "none", "--reboot").hosts[on.host.name]
        passed = {
            check["name"] for check in answer.get("checks", ()) if check["status"] == "passed"
        }
        assert {"module", "next-boot"} <= passed, answer
        assert on.succeeds("plan")["faults"] == [] and sh("dpkg --audit") == ""
        return answer["faults"]

    sh("sed -i 's/ main$/ main contrib non-free non-free-firmware/' /etc/apt/sources.list")
    # From the index, since Debian may have published a kernel after the lab's image was made.
    kernels = r"sed -n 's/^linux-headers-\(6.1.0-[0-9]*-cloud-amd64\)$/\1/p'"
    *_, older, newest = sh(f"apt-get -qq update; apt-cache pkgnames | {kernels} | sort -V").split()
    sh(f"{APT} install linux-headers-{older} linux-image-{older}")
    sh(f"find /boot -name 'vmlinuz-*' ! -name vmlinuz-{older} -delete")
    on.host.reboot()
    sh(f"{APT} purge '?installed ?name(^linux-image) !?name({older})'")
    sh(f"{APT} --download-only install {DRIVER}")
    sh(f"setsid sh -c '{APT} install {DRIVER}' >/dev/null 2>&1 </dev/null &")
    eventually(lambda: list(on.host.root.glob("var/lib/dkms/nvidia*/*/build/make.log")), 1200)
    on.host.reboot(power_cut=True)
    assert any("was not finished" in fault for fault in repair())

    sh(f"{APT} install linux-image-{newest}")
    assert any(f"{newest}, which boots next" in fault for fault in repair())
    assert re.search(rf"{re.escape(newest)}, x86_64: installed", sh("dkms status"))
