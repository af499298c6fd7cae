import re
from dataclasses import replace

import pytest

from cudaup.model.machine import Driver, Os


@pytest.mark.parametrize(
    ("gpu", "os", "data", "expected"),
    [
        ("T4", "ubuntu-22.04", {}, (580, "open", "nvidia")),
        ("T4", "debian-13", {}, (620, "open", "nvidia")),
        ("T4", "ubuntu-26.04", {}, (620, "open", "nvidia")),
        ("T4", "rocky-9", {"cuda": "13.2"}, (620, "open", "nvidia")),
        ("T4", "rocky-9", {"cuda_module": "proprietary"}, (580, "proprietary", "nvidia")),
        ("T4", "debian-11", {"cuda_driver_source": "distro"}, (470, "proprietary", "distro")),
        ("T4", "debian-12", {"cuda_driver_source": "distro"}, (535, "proprietary", "distro")),
        ("T4", "debian-13", {"cuda_driver_source": "distro"}, (550, "proprietary", "distro")),
        ("K80", "debian-12", {}, (470, "proprietary", "distro")),
        ("V100", "debian-13", {}, (550, "proprietary", "distro")),
        ("V100", "rocky-9", {}, (580, "proprietary", "nvidia")),
        ("GTX 1080 Ti", "centos-7", {}, (550, "proprietary", "nvidia")),
        ("GH200", "debian-12", {"cuda_driver_source": "distro"}, (535, "open", "distro")),
    ],
)
def test_a_fresh_driver(gpu, os, data, expected, host, ask):
    driver = ask(host(gpu, os), **data).driver
    assert (driver.action, driver.branch, driver.module, driver.source) == ("install", *expected)


@pytest.mark.parametrize(
    ("gpus", "os", "data", "words"),
    [
        ("V100", "ubuntu-20.04", {"cuda_module": "open"}, "GSP.*Volta.*proprietary"),
        ("B200", "rocky-9", {"cuda_module": "proprietary"}, "only with the open"),
        ("T4", "rocky-9", {"cuda_driver": "620", "cuda_module": "proprietary"}, "no proprietary"),
        ("P100", "rocky-9", {"cuda_driver": "595"}, "last driver.*580"),
        ("RTX 5090", "rocky-9", {"cuda_driver": "550"}, "570 or newer"),
        ("RTX 3090", "rocky-9", {"cuda_driver": "535", "cuda_module": "open"}, "Before driver 545"),
        ("K80", "rocky-9", {}, "Kepler.*470.*515-620"),
        ("T4", "debian-13", {"cuda_driver": "580"}, "590-620.*550"),
        ("T4", "rocky-9", {"cuda_driver": "999"}, "not among"),
        ("K80+RTX 4090", "ubuntu-22.04", {}, "No one driver"),
        ("V100+RTX 5090", "ubuntu-22.04", {}, "proprietary.*open"),
    ],
)
def test_a_driver_that_cannot_be(gpus, os, data, words, host, refused):
    assert re.search(words, str(refused(host(gpus, os), **data)))


def test_a_driver_is_replaced_only_when_it_cannot_serve(host, ask):
    machine = host(installed="470.182.03")
    assert ask(machine, tensorflow="2.12").driver.action == "keep"
    assert ask(machine, tensorflow="2.15").driver.action == "install"
    latest = ask(machine, tensorflow="latest")
    assert (latest.driver.action, latest.frameworks[0].version) == ("keep", "2.14.1")
    assert "2.22.1 needs CUDA 12.5" in latest.reasons[0]


def test_a_driver_that_has_dropped_the_gpu_is_replaced(host, ask):
    driver = ask(host("GTX 1080", installed="590.48.01")).driver
    assert (driver.action, driver.branch) == ("install", 580)


def test_a_driver_older_than_the_model_is_kept_but_never_installed(host, ask, refused):
    assert ask(host("H200", installed="535.183.01")).driver.action == "keep"
    assert "550 or newer" in str(refused(host("H200"), cuda_driver="535"))


def test_an_exact_version_is_kept_or_installed_as_typed(host, ask):
    assert ask(host(installed="535.54.03"), cuda_driver="535.54.3").driver.action == "keep"
    driver = ask(host(installed="535.54.03"), cuda_driver="535.104.05").driver
    assert (driver.action, driver.version) == ("install", "535.104.05")


@pytest.mark.parametrize(
    "facts", [{"busy": True}, *({"origin": o} for o in ("runfile", "vgpu", "dgx", "outside"))]
)
def test_a_busy_or_foreign_driver_is_never_swapped(facts, host, ask, refused):
    machine = host(driver=Driver("470.182.03", "proprietary", **facts))
    assert ask(machine, torch="2.1").driver.action == "keep"
    assert "470.182.03 stays" in str(refused(machine, tensorflow="2.15"))
    assert "stays" in str(refused(machine, cuda_driver="580"))


@pytest.mark.parametrize("data", [{}, {"cuda_driver": "keep"}])
def test_a_half_installed_driver_is_installed_again(data, host, ask):
    machine = host(os="debian-12", driver=Driver("535.261.03", "open", "distro", complete=False))
    driver = ask(machine, **data).driver
    assert (driver.action, driver.branch, driver.source) == ("install", 535, "distro")
    assert driver.module == "open"


@pytest.mark.parametrize(
    ("facts", "data"),
    [({"os": "wsl2-ubuntu-22.04"}, {}), ({"kind": "container"}, {}), ({}, {"cuda_prefix": "/x"})],
)
def test_no_driver_goes_into_wsl_a_container_or_a_prefix(facts, data, host, ask, refused):
    bare = ask(host(**facts), tensorflow="2.15", **data)
    assert bare.driver.action == "none"
    assert "525.60.13 or newer" in " ".join(bare.warnings)
    assert ask(host(installed="551.23", **facts), tensorflow="2.15", **data).driver.action == "keep"
    assert "525.60.13" in str(refused(host(installed="516.94", **facts), tensorflow="2.15", **data))


def test_windows_numbers_its_last_pascal_drivers_past_580(host, ask):
    stack = ask(host("GTX 1080", "wsl2-ubuntu-22.04", "581.29"), tensorflow="2.12")
    assert (stack.driver.action, stack.cuda.version) == ("keep", "11.8")
    assert "/usr/lib/wsl/lib" in " ".join(stack.reasons)


def test_secure_boot_needs_signed_modules_or_an_enrolled_key(host, ask, refused):
    signed = ask(host(secure_boot=True)).driver
    assert (signed.source, signed.signed) == ("distro", True)
    assert "mokutil --import" in str(refused(host(os="debian-12", secure_boot=True)))
    enrolled = ask(host(os="debian-12", secure_boot=True, dkms_key_enrolled=True)).driver
    assert (enrolled.source, enrolled.signed) == ("nvidia", False)
    assert ask(host(os="debian-12", installed="550", secure_boot=True)).driver.action == "keep"


def test_nvswitch_needs_a_source_with_fabric_manager(host, refused):
    conflict = refused(host("A100", "debian-12", nvswitch=True), cuda_driver_source="distro")
    assert "Fabric Manager" in str(conflict)
    assert conflict.suggestions[0].settings == {"cuda_driver_source": "auto"}


def test_any_glibc_linux_with_a_driver_gets_the_rest(host, ask, refused):
    arch = Os("arch", "")
    stack = ask(replace(host(installed="580.95.05"), os=arch), tensorflow="2.15")
    assert (stack.driver.action, stack.cuda.source) == ("keep", "archive")
    assert "no driver packages for arch" in str(refused(replace(host(), os=arch)))


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"gpus": ""}, "cuda_gpu"),
        ({"vgpu": True}, "vGPU"),
        ({"kind": "wsl1"}, "WSL 1"),
        ({"kind": "jetson"}, "JetPack"),
        ({"glibc": None}, "glibc"),
    ],
)
def test_a_machine_that_cannot_be_served(facts, words, host, refused):
    assert words in str(refused(host(**facts), torch="latest"))
