"""Drivers that a runfile installed, that are held or tied down, or that no repository still has."""

import pytest
from repair.inherited import APT, NEW, OLD
from stage import changes, eventually, wait_for

UBUNTU, ROCKY = "ubuntu-24.04", "rocky-9"
slow = pytest.mark.slow
on_both = pytest.mark.parametrize("distro", [UBUNTU, ROCKY])
BROKEN = "580.196.07"
DRIVER_FILES = ("/usr/bin", "/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/var/lib/nvidia")


def driver_files(machine):
    files = machine.host.snapshot([p for p in DRIVER_FILES if (machine.host.root / p[1:]).exists()])
    return {path: state for path, state in files.items() if "nvidia" in path or "libcuda" in path}


@pytest.mark.parametrize("distro", [UBUNTU, pytest.param(ROCKY, marks=slow)])
def test_a_runfile_is_named_survives_a_failed_adoption_and_is_replaced(inherited, mirror, distro):
    machine = inherited(distro)
    machine.install_runfile()
    machine.load()
    files = driver_files(machine)
    assert "cuda_adopt=true" in machine.error("--driver", NEW)

    mirror.publish(machine.repository.split("/")[-2], driver=BROKEN, broken=True)
    assert machine.error("--driver", BROKEN, "--adopt").endswith("Rolled back.")
    assert changes(files, driver_files(machine)) == [] and machine.on.loaded == OLD

    machine.apply("--driver", NEW, "--adopt")
    assert machine.on.loaded == NEW
    assert not [path for path in driver_files(machine) if OLD in path or "uninstall" in path]


@slow
@on_both
def test_an_adoption_is_rolled_back_and_removal_keeps_its_driver(inherited, distro):
    machine = inherited(distro)
    machine.install_runfile(NEW)
    machine.load()
    files = driver_files(machine)
    assert machine.on.steps("--cuda", "none", "--adopt") == []
    machine.apply("--adopt", "--update")
    machine.on.succeeds("rollback")
    assert changes(files, driver_files(machine)) == []
    machine.assert_sound(NEW)
    machine.apply("--adopt", "--driver-source", "nvidia")
    machine.on.succeeds("remove")
    machine.assert_sound(NEW)


@slow
@on_both
@pytest.mark.parametrize("beside_packages", [False, True])
def test_a_broken_runfile_takes_adoption(inherited, distro, beside_packages):
    machine = inherited(distro)
    if beside_packages:
        machine.install("570.211.01")
    machine.install_runfile()
    if not beside_packages:
        machine.new_kernel_without_headers()
    machine.host.reboot()
    assert "cuda_adopt=true" in machine.error("--reboot")
    machine.apply("--reboot", "--adopt")
    machine.assert_sound("570.211.01" if beside_packages else NEW)


@slow
@on_both
def test_a_hold_is_named_released_and_put_back(inherited, distro):
    machine = inherited(distro)
    machine.install()
    machine.load()
    name = "libnvidia-compute-580" if machine.apt else "nvidia-driver-cuda"
    plugin = "dnf -qy install python3-dnf-plugin-versionlock"
    machine.sh(f"apt-mark hold {name}" if machine.apt else f"{plugin}; dnf versionlock add {name}")
    error = machine.error("--update")
    assert name in error and "cuda_adopt=true" in error

    machine.sh("rm /usr/bin/nvidia-smi")
    machine.apply()
    assert machine.sh("nvidia-smi -L") and name in machine.error("--update")

    machine.apply("--update", "--adopt")
    machine.assert_sound(NEW)
    machine.on.succeeds("rollback")
    assert machine.on.loaded == OLD and name in machine.error("--update")


@slow
@on_both
def test_a_meta_package_goes_and_its_toolkit_stays(inherited, distro):
    distro = "ubuntu-22.04" if distro == UBUNTU else distro
    machine = inherited(distro)
    machine.install("570.211.01", "cuda-11-8", module="proprietary")
    machine.load()
    flags = ("--driver", "580", "--module", "open")
    error = machine.error(*flags)
    assert "cuda-11-8" in error and "cuda_adopt=true" in error
    machine.apply(*flags, "--adopt")
    machine.sh(f"{APT if machine.apt else 'dnf -qy'} autoremove")
    packages = machine.host.packages()
    assert "cuda-nvcc-11-8" in packages and "cuda-11-8" not in packages
    machine.assert_sound(NEW)
    machine.on.succeeds("rollback")
    assert "cuda-11-8" in machine.host.packages() and machine.on.loaded == "570.211.01"


@slow
@on_both
def test_a_driver_that_no_repository_has_is_replaced_and_comes_back(inherited, mirror, distro):
    machine, gone = inherited(distro), "580.82.07"
    repository = machine.repository.split("/")[-2]
    mirror.publish(repository, driver=gone)
    machine.sh("apt-get update" if machine.apt else "dnf clean all")
    machine.install(gone)
    machine.load()
    mirror.corrupt(f"*{gone}*")
    packages, files = machine.host.packages(), driver_files(machine)
    machine.apply("--update")
    assert machine.on.loaded == NEW
    machine.on.succeeds("rollback")
    assert packages.items() <= machine.host.packages().items()
    assert changes(files, driver_files(machine)) == []
    machine.assert_sound(gone)


@slow
@on_both
@pytest.mark.parametrize("moment", ["uninstaller", "transaction", "repair"])
def test_a_power_cut_is_finished_by_the_next_run(inherited, distro, moment):
    machine = inherited(distro)
    stall = "#!/bin/sh\n{}\ntouch /var/stalled; sleep 600\n"
    if moment == "repair":
        machine.install()
        machine.load()
        machine.interrupted_upgrade()
    else:
        machine.install_runfile()
        machine.load()
    if moment == "uninstaller":
        half = f"rm $0 /usr/bin/nvidia-smi {machine.library_folder}/libnvidia-ml*"
        machine.host.put("/usr/bin/nvidia-uninstall", stall.format(half), 0o755)
    else:
        machine.sh("mv /usr/lib/lab/dkms /usr/lib/lab/dkms.real")
        restore = "mv /usr/lib/lab/dkms.real /usr/lib/lab/dkms"
        machine.host.put("/usr/lib/lab/dkms", stall.format(restore), 0o755)
    flags = () if moment == "repair" else ("--adopt", "--update")
    with machine.on.start("--cuda", "none", *flags) as process:
        wait_for(process, "Checking sources")
        eventually((machine.host.root / "var/stalled").exists, 600)
        machine.host.reboot(power_cut=True)
        process.communicate()
    machine.apply("--reboot", *flags)
    machine.assert_sound(NEW)
    assert not [path for path in driver_files(machine) if OLD in path]
