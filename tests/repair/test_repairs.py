"""Each fault is made by the system's own tools, and repaired by one `apply --reboot`."""

import pytest
from repair.inherited import APT, NEW, OLD
from stage import changes

UBUNTU, ROCKY = "ubuntu-24.04", "rocky-9"
slow = pytest.mark.slow
on_both = pytest.mark.parametrize("distro", [UBUNTU, ROCKY])
SPEC = f"kind: nvidia.com/gpu\nhostPath: /usr/lib/libcuda.so.{OLD}\n"


def of_driver(packages):
    return {name: build for name, build in packages.items() if "nvidia" in name}


def mismatch(machine):
    machine.install(NEW)
    return "the loaded module is 580.95.05", NEW, False


def next_kernel(machine):
    machine.new_kernel_without_headers()
    return "which boots next, has no module", OLD, False


def running_kernel(machine):
    machine.new_kernel_without_headers()
    machine.host.reboot()
    return "which is running, has no module", OLD, False


def interrupted(machine):
    machine.interrupted_upgrade()
    return "was not finished", NEW, True


def lost_files(machine):
    if not machine.apt:  # dnf took this helper's newest release, which a reinstall would align.
        machine.sh(f"dnf -qy downgrade nvidia-modprobe-{OLD}")
    machine.sh(f"rm {machine.library_folder}/libcuda.so.* /usr/bin/nvidia-smi; ldconfig")
    return "is missing from the driver", OLD, False


def lost_module(machine):
    machine.sh("rm /lib/modules/*/updates/dkms/nvidia.ko")
    return "has no module", OLD, False


def purged(machine):
    remove = "dpkg -r --force-depends" if machine.apt else "rpm -e --nodeps"
    name = "libnvidia-compute-580" if machine.apt else "nvidia-driver-cuda-libs"
    machine.sh(f"{remove} {name}; ldconfig")
    return "has no libcuda", NEW, True


def mixed(machine):
    if machine.apt:
        machine.sh(f"{APT} install libnvidia-compute-570")
    else:
        url = f"{machine.repository}/nvidia-driver-cuda-libs-570.211.01-1.el9.x86_64.rpm"
        machine.sh(f"rpm -U --oldpackage --nodeps {url}")
    return "are mixed", NEW, True


def device_nodes(machine):
    machine.sh("rm /dev/nvidia*")
    return "device nodes are missing", OLD, False


def stale_cdi(machine):
    machine.sh(f"{APT if machine.apt else 'dnf -qy'} install nvidia-container-toolkit")
    machine.host.put("/etc/cdi/nvidia.yaml", SPEC.replace(OLD, "570.211.01"))
    return "/etc/cdi/nvidia.yaml names driver 570.211.01", OLD, False


@slow
@on_both
@pytest.mark.parametrize(
    "fault",
    [
        *(mismatch, next_kernel, running_kernel, interrupted, lost_files, lost_module),
        *(purged, mixed, device_nodes, stale_cdi),
    ],
)
def test_a_fault_is_named_and_repaired(inherited, distro, fault):
    machine = inherited(distro)
    machine.install()
    machine.load()
    words, version, changes_packages = fault(machine)
    before = machine.host.packages()
    assert any(words in each for each in machine.apply("--reboot")["faults"])
    assert (of_driver(machine.host.packages()) != of_driver(before)) == changes_packages
    machine.assert_sound(version)


@slow
def test_a_reinstall_brings_a_newer_helper_to_the_drivers_release(inherited):
    machine = inherited(ROCKY)
    machine.install()
    machine.load()
    before = of_driver(machine.host.packages())
    assert NEW in before["nvidia-modprobe"]
    machine.sh("rm /usr/bin/nvidia-smi")
    machine.apply("--reboot")
    aligned = before["nvidia-modprobe"].replace(NEW, OLD)
    assert of_driver(machine.host.packages()) == before | {"nvidia-modprobe": aligned}
    machine.assert_sound(OLD)


@slow
@on_both
def test_nouveau_gives_way_though_a_desktop_holds_it(inherited, distro):
    machine = inherited(distro, bound="nouveau")
    machine.install()
    machine.sh("rm /usr/lib/modprobe.d/nvidia*.conf")
    machine.host.use_module("nouveau")
    boot = machine.host.boot_id()
    assert machine.on.cudaup("apply", "--cuda", "none").status == 3
    assert machine.host.boot_id() == boot
    machine.apply("--reboot")
    machine.assert_sound(OLD)


@slow
def test_the_file_that_disables_the_module_is_named(inherited):
    machine = inherited(UBUNTU)
    machine.install()
    machine.host.put("/etc/modprobe.d/passthrough.conf", "install nvidia /bin/false\n")
    machine.host.reboot()
    assert "/etc/modprobe.d/passthrough.conf disables" in machine.error()
    machine.sh("rm /etc/modprobe.d/passthrough.conf")
    machine.apply()
    machine.assert_sound(OLD)


@slow
@on_both
@pytest.mark.parametrize("fault", ["stopped", "masked", "mismatched", "missing"])
def test_fabric_manager_ends_running_at_the_drivers_version(inherited, distro, fault):
    machine = inherited(distro, gpus=["20b0"], nvswitch=True)
    version = NEW if fault == "mismatched" else OLD
    spec = f"nvidia-fabricmanager={version}-1" if machine.apt else f"nvidia-fabricmanager-{version}"
    machine.install(OLD, *([] if fault == "missing" else [spec]))
    machine.load()
    machine.sh("systemctl mask nvidia-fabricmanager" if fault == "masked" else "true")
    assert "Fabric Manager" in machine.apply("--reboot")["faults"][0]
    machine.assert_sound(OLD)
    assert machine.sh("systemctl is-active nvidia-fabricmanager") == "active"


@slow
@pytest.mark.parametrize("connectx", ["bridge", "card"])
def test_a_b200_board_is_told_from_its_bridge_without_root(stage, connectx):
    on = stage(gpus=["2901"] * 2, connectx=connectx)
    # As on Canonical's cloud images.
    on.host.run("apt-get -qy remove 'linux-modules-extra-*'", user="root")
    on.apply("--cuda", "none")  # The stand-in libcuda sees only one GPU.
    for _ in ("now", "after a reboot"):
        state = on.host.run("systemctl is-active nvidia-fabricmanager", check=False).stdout.strip()
        assert state == ("active" if connectx == "bridge" else "inactive")
        assert on.steps("--cuda", "none") == []
        on.host.reboot()


@slow
def test_gb200_gets_imex_and_its_first_channel(stage):
    on = stage(gpus=["2941"])
    on.succeeds("apply", "--cuda", "none")
    assert on.host.packages()["nvidia-imex"].startswith(on.loaded)
    options = on.host.run("/sbin/modprobe --showconfig").stdout
    assert "options nvidia NVreg_CreateImexChannel0=1" in options


@slow
@on_both
def test_a_linux_driver_leaves_wsl_and_the_toolkit_stays(inherited, distro):
    machine = inherited(distro, kind="wsl")
    machine.install(NEW, "cuda-12-8")
    assert "WSL must use Windows'" in machine.on.cudaup("apply", "--cuda", "none").text
    assert machine.faults() == []
    machine.sh(f"{APT if machine.apt else 'dnf -qy'} autoremove")
    packages = machine.host.packages()
    assert "cuda-nvcc-12-8" in packages and not any(NEW in each for each in packages.values())


@pytest.mark.parametrize("distro", [UBUNTU, pytest.param(ROCKY, marks=slow)])
def test_several_faults_go_in_one_run_that_changes_no_package_version(inherited, distro):
    machine = inherited(distro)
    machine.install(OLD, "nvidia-container-toolkit")
    machine.load()
    machine.host.put("/etc/cdi/nvidia.yaml", SPEC)
    machine.install(NEW)
    machine.new_kernel_without_headers()
    machine.host.use_module("nvidia")  # A daemon, so it takes a reboot.

    machine.host.use_module("nvidia_uvm")
    untouched, packages = machine.host.snapshot(), machine.host.packages()
    assert "GPU jobs are running" in machine.error("--reboot")
    assert changes(untouched, machine.host.snapshot()) == []
    machine.host.use_module("nvidia_uvm", -1)

    assert len(machine.apply("--reboot")["faults"]) == 3
    assert (machine.host.kernel, machine.on.loaded) == (machine.next_kernel, NEW)
    assert NEW in machine.sh("cat /etc/cdi/nvidia.yaml")
    assert of_driver(packages) == of_driver(machine.host.packages())
    assert len(machine.on.succeeds("history")["generations"][0]["faults"]) == 3
    assert machine.faults() == []
