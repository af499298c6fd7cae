"""What the facts of real kinds of host lead to. The lines follow each distro's package names."""

import random
from contextlib import nullcontext
from dataclasses import replace

import pytest

from cudaup import catalog, facts, plan, settings
from cudaup.errors import Conflict
from cudaup.model.generation import Generation, Run
from cudaup.plan import repair

CATALOG = catalog.load()
V, K, NEXT = "580.95.05", "6.8.0-85-generic", "6.8.0-87-generic"
UBUNTU = 'os ID=ubuntu\nos VERSION_ID="24.04"\n'
RHEL = 'os ID=rhel\nos VERSION_ID="9.6"\n'
BASE = f"""arch x86_64\nrunning {K}\nuid 0\nglibc 2.39\nis avx\nis python\nprefix /opt/cudaup
python 3.12 /usr/bin/python3.12\npackage ok gcc 13 x\nkernel {K} yes no\n"""
GPU = "pci 0x030200 0x1eb8 0x12a2 "
LIBRARIES = f"library /usr/lib/libcuda.so.{V}\nlibrary /usr/lib/libnvidia-ml.so.{V}\n"
MODULE = f"module {K} {V}\n"
SOURCE = f"module-source /usr/src/nvidia-{V}/dkms.conf\nprogram dkms\n"
LOADED = f"{GPU}nvidia\nloaded {V}\nnvrm NVRM version: NVIDIA UNIX Open Kernel Module  {V}  R\n"
WORKING = LIBRARIES + MODULE + LOADED


def packages(*names, version=V, maker="distro", status="ok"):
    lines = (f"package {status} {n} {version}-1 {maker}\ndriver-package {n}\n" for n in names)
    return "".join(lines)


DESKTOP = packages("nvidia-driver-580", "nvidia-dkms-580", "libnvidia-compute-580") + SOURCE
FUSION = packages("akmod-nvidia", "xorg-x11-drv-nvidia-cuda-libs")
PRECOMPILED = packages(f"kmod-nvidia-{V}-5.14.0-570", "nvidia-driver-cuda-libs", maker="NVIDIA")
HEALTHY = {
    "a desktop with packages of other releases": UBUNTU
    + WORKING
    + DESKTOP
    + packages("nvidia-settings", version="510.47.03")
    + packages("nvidia-dkms-535", "libnvidia-compute-535", version="535.309.01"),
    "akmods, with a kernel that it has not built for": RHEL
    + WORKING.replace("0x1eb8", "0x2b85")
    + FUSION
    + f"kernel {NEXT} yes no\n",
    "Ubuntu's signed modules": f"{UBUNTU}{WORKING}is secure-boot\n"
    + packages("nvidia-headless-no-dkms-580-server", "libnvidia-compute-580-server")
    + packages(f"linux-modules-nvidia-580-server-{K}", version="6.8.0"),
    "precompiled modules": RHEL + WORKING + PRECOMPILED + "is secure-boot\n",
    "a runfile that moved a package's file away": UBUNTU
    + WORKING
    + "is runfile\nlost-driver-file libnvidia-egl-wayland1 /usr/lib/libnvidia-egl-wayland.so.1\n",
    "the GPU Operator, and a stray library": UBUNTU
    + LOADED
    + "is driver-container\nlibrary /usr/lib/libcuda.so.535.309.01\n"
    + packages("libnvidia-compute-535", version="535.309.01"),
    "GPUs for virtual machines": f"{UBUNTU}{LIBRARIES}{MODULE}{DESKTOP}{GPU}vfio-pci\n",
    "WSL with the distro's toolkit": UBUNTU
    + "running 6.6.87.2-microsoft-standard-WSL2\nsmi 0x1EB810DE, 581.15\n"
    + "library /usr/lib/wsl/lib/libcuda.so.1\npackage ok nvidia-cuda-dev 12.0 x\n"
    + LIBRARIES
    + packages("libnvidia-compute-580"),
}
LEFT_ALONE = {
    "nouveau, where Secure Boot may refuse akmods": f"{RHEL}{LIBRARIES}{MODULE}{FUSION}"
    f"{GPU}nouveau\nis secure-boot\n",
    "a laptop on its other GPU": f"{UBUNTU}{LIBRARIES}{MODULE}{DESKTOP}{GPU}\n"
    "is desktop\nis blacklisted\n",
    "nouveau, where the nvidia module is disabled": f"{UBUNTU}{LIBRARIES}{MODULE}{DESKTOP}"
    f"{GPU}nouveau\ndisabled-by /etc/modprobe.d/off.conf\n",
    "precompiled modules and a kernel without one": f"{RHEL}{WORKING}{PRECOMPILED}"
    f"kernel {NEXT} no no\n",
}


def read(lines):
    return facts.parse(f"{lines}{BASE}end of facts", CATALOG)


def planned(host, **given):
    return plan.install(settings.parse({"cuda": "none", **given}, CATALOG), host, CATALOG)


@pytest.mark.parametrize("kind", HEALTHY)
def test_a_healthy_host_has_no_fault_and_no_step(kind):
    host = read(HEALTHY[kind])
    assert (facts.faults(host), planned(host).steps) == ((), ())


@pytest.mark.parametrize("kind", LEFT_ALONE)
def test_a_fault_whose_repair_could_do_harm_is_only_named(kind):
    made = planned(read(LEFT_ALONE[kind]))
    assert len(made.faults) == 1 and made.steps == ()


def test_nouveau_stays_where_secure_boot_would_refuse_its_successor():
    debian = packages("libcuda1", "nvidia-kernel-dkms") + 'os ID=debian\nos VERSION_ID="12"\n'
    with pytest.raises(Conflict, match="mokutil --import"):
        planned(read(f"{debian}{LIBRARIES}{MODULE}{SOURCE}{GPU}nouveau\nis secure-boot\n"))


def test_an_update_and_an_end_of_life_are_said():
    offers = "is asked-for-offers\noffer distro 580.178.04\noffer distro 595.91.07\n"
    host = read(f"{UBUNTU}{WORKING}{DESKTOP}{offers}offer nvidia 580.196.07\n")
    assert "Driver 580.178.04 is available" in planned(host).advisories[0]
    assert planned(host, cuda_update=True).after.driver.version == "580.178.04"
    old = read(f"{UBUNTU}{WORKING}{DESKTOP}".replace("580", "570"))
    assert "no longer makes security fixes" in planned(old).advisories[0]


def test_an_update_of_an_inherited_driver_brings_no_toolkit():
    host = read(f"{UBUNTU}{WORKING}{DESKTOP}is asked-for-offers\noffer distro 580.178.04\n")
    after = plan.install(settings.parse({"cuda_update": True}, CATALOG), host, CATALOG).after
    assert (after.driver.version, after.parts) == ("580.178.04", ())


@pytest.mark.parametrize("module", [MODULE, ""])
def test_only_a_named_rollback_brings_a_broken_driver_back(module):
    before = read(f"{UBUNTU}{LIBRARIES}{module}{GPU}\nis runfile\n")
    host = read(f"{UBUNTU}{WORKING}{DESKTOP}".replace(V, "580.178.04"))
    made = Generation(1, Run("ab12", "2027", "root"), "apply", before.installed, host.installed)
    host = replace(host, generations=(repair.with_faults(made, before),))
    assert plan.choose_run([host], "ab") == "ab12"
    with nullcontext() if module else pytest.raises(Conflict, match=r"has no module.*--run ab12"):
        assert plan.choose_run([host], None) == "ab12"


def test_any_mix_of_faults_gets_steps_or_a_refusal_that_names_what_is_in_the_way():
    faults = [
        "loaded 570.211.01\n",
        f"kernel {NEXT} no no\n",
        "lost-driver-file libnvidia-compute-580 /usr/lib/libcuda.so.1\n",
        "library /usr/lib/libnvidia-ml.so.570.211.01\n",
        "is without-device-nodes\n",
        "cdi /etc/cdi/nvidia.yaml 570.211.01\nprogram nvidia-ctk\n",
        "pci 0x068000 0x1af1 0x12a2 nvidia\n",
        packages("libnvidia-compute-580", version="580.178.04", status="broken"),
        "package broken linux-image-generic 6.8.0-87 x\n",
    ]
    obstacles = ["is runfile\n", "held libnvidia-compute-580\n", "is busy\n", "", "", ""]
    for seed in range(150):
        rng = random.Random(seed)
        obstacle = rng.choice(obstacles)
        mix = "".join(rng.sample(faults, rng.randint(1, 4)))
        host, adopt = read(mix + obstacle + UBUNTU + WORKING + DESKTOP), rng.random() < 0.5
        repairable = [each for each in facts.faults(host) if each.repair]
        try:
            assert bool(planned(host, cuda_adopt=adopt).steps) == bool(repairable), seed
        except Conflict as refusal:
            words = "GPU jobs" if "busy" in obstacle else "cuda_adopt"
            assert obstacle and words in str(refusal) and (not adopt or "busy" in obstacle), seed
            if "installed again" in str(refusal):
                assert any(each.text in str(refusal) for each in repairable), seed
