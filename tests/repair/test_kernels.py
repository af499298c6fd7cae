"""No kernel comes unless the plan says so, and then it comes whole."""

import re

import pytest
from lab.repos import distros
from repair.inherited import APT

pytestmark = pytest.mark.slow
UBUNTU = "ubuntu-24.04"
RUNNING, NEWER = distros.DISTROS[UBUNTU].kernels
DRIVER_ONLY = ("--cuda", "none")


def kernels(on):
    return sorted(
        path.name.removeprefix("vmlinuz-") for path in on.host.root.glob("boot/vmlinuz-*")
    )


def has_module(on, kernel):
    return on.host.run(f"/sbin/modinfo -k {kernel} nvidia", check=False).returncode == 0


@pytest.mark.parametrize("flags", [(), ("--reboot",)])
def test_the_default_route_leaves_a_host_behind_on_its_kernel(stage, flags):
    on = stage()
    before = on.host.packages()
    assert not any("kernel" in name for name in on.steps(*DRIVER_ONLY, *flags))
    on.succeeds("apply", *DRIVER_ONLY, *flags)
    assert kernels(on) == [RUNNING] and before.items() <= on.host.packages().items()


def test_under_secure_boot_the_newest_kernel_is_announced_and_whole(stage):
    on = stage(secure_boot=True)
    assert "newest kernel" in on.steps(*DRIVER_ONLY)[0]
    on.succeeds("apply", *DRIVER_ONLY)
    assert f"linux-modules-extra-{NEWER}" in on.host.packages()
    on.host.reboot()
    assert on.host.kernel == NEWER and on.driver_computes()


def test_a_signed_module_that_is_gone_takes_the_newest_kernel(stage):
    on, newest = stage(secure_boot=True), "6.8.0-90-generic"
    distros.publish(on.host.root, UBUNTU, driver="580.178.04", kernel=newest)
    assert "set cuda_reboot=true" in on.error("apply", *DRIVER_ONLY)
    assert kernels(on) == [RUNNING]
    on.succeeds("apply", *DRIVER_ONLY, "--reboot")
    assert (on.host.kernel, on.loaded) == (newest, "580.178.04")
    assert f"linux-modules-extra-{newest}" in on.host.packages()


@pytest.mark.parametrize("distro", [UBUNTU, "rocky-9"])
def test_headers_that_are_gone_take_the_newest_kernel(stage, distro):
    on = stage(distro=distro)
    running, newer = distros.DISTROS[distro].kernels
    if distro == UBUNTU:
        on.host.run(f"{APT} remove linux-headers-{running}", user="root")
        distros.publish(on.host.root, UBUNTU, drop=re.escape(f"linux-headers-{running}"))
    else:
        base = on.host.root / distros.PLACE[1:] / "base"
        for package in base.rglob(f"kernel-devel*-{running}.rpm"):
            package.unlink()
        distros.rpm.add(base, [], distros.key("distros"), "distro")
    assert "set cuda_reboot=true" in on.error("apply", *DRIVER_ONLY)
    assert "newest kernel" in on.steps(*DRIVER_ONLY, "--reboot")[0]
    on.succeeds("apply", *DRIVER_ONLY, "--reboot")
    assert on.host.kernel == newer and on.driver_computes()
    whole = f"linux-modules-extra-{newer}" if distro == UBUNTU else "kernel"
    assert newer.startswith(on.host.packages()[whole].removesuffix(".x86_64"))


def test_a_failed_update_takes_its_kernel_back_and_a_rollback_past_one_is_refused(stage):
    on, newest = stage(secure_boot=True), "6.8.0-90-generic"
    on.succeeds("apply", *DRIVER_ONLY)
    on.host.reboot()
    packages = on.host.packages()
    distros.publish(on.host.root, UBUNTU, driver="580.178.04", kernel=newest)
    # Stands for any failure after the transaction.
    on.host.run(
        "cd /etc/modules-load.d; rm cudaup.conf; mkdir .cudaup.conf.cudaup-new", user="root"
    )
    assert on.error("apply", "--update", "--reboot").endswith("Rolled back.")
    assert on.host.packages() == packages and on.driver_computes()

    on.host.run("rmdir /etc/modules-load.d/.cudaup.conf.cudaup-new", user="root")
    on.succeeds("apply", "--update", "--reboot")
    assert f"no signed module for kernel {newest}" in on.error("rollback")


def test_an_exclusion_of_kernels_does_not_keep_the_running_ones_headers_away(stage):
    on = stage(distro="rocky-9")
    on.host.run("echo 'exclude=kernel*' >>/etc/dnf/dnf.conf", user="root")
    on.succeeds("apply", *DRIVER_ONLY)
    assert kernels(on) == [on.host.kernel] and on.driver_computes()


def test_a_kernel_waits_for_the_update_that_its_signed_module_needs(stage):
    on, newest = stage(secure_boot=True), "6.8.0-90-generic"
    on.succeeds("apply", *DRIVER_ONLY)
    distros.publish(on.host.root, UBUNTU, driver="580.178.04", kernel=newest)
    on.host.run(f"apt-get update && {APT} dist-upgrade", user="root")
    assert kernels(on) == [RUNNING, NEWER] and on.driver_computes()

    on.succeeds("apply", "--update", "--reboot")
    assert (on.host.kernel, on.loaded) == (newest, "580.178.04")

    # One whose module fits the driver comes by itself.
    distros.publish(on.host.root, UBUNTU, driver="580.178.04", kernel="6.8.0-91-generic")
    on.host.run(f"apt-get update && {APT} dist-upgrade", user="root")
    assert has_module(on, "6.8.0-91-generic")
    on.succeeds("remove")
    assert not list(on.host.root.glob("etc/apt/*/*cudaup*"))
