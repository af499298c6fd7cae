"""Driver changes across a fleet, and the reboots that they may need."""

import signal

import driving
import pytest
from stage import eventually, wait_for

SMALL = ("--cuda", "12.6", "--cudnn", "9.3")
BLOCK = "pre-invoke=while [ ! -e /run/open ]; do touch /run/waiting; sleep 0.1; done\n"


@pytest.mark.parametrize("size", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_a_bad_driver_touches_one_host_which_is_rolled_back(lab, mirror, tmp_path, size):
    hosts = [lab.host(distro="ubuntu-24.04", gpu_answers=True) for _ in range(size)]
    inventory = lab.inventory(*hosts, data={"cuda_mirror": mirror.url})
    env = driving.trusting(mirror, tmp_path)

    def apply(driver):
        flags = ("-y", "--json", "--driver", driver, *SMALL)
        return driving.cudaup("apply", inventory, *flags, env=env)

    def log(host):
        return (host.root / "var/log/dpkg.log").read_text()

    assert apply("570").status == 0
    before = {host: (log(host), host.packages()) for host in hosts}
    mirror.publish("ubuntu2404", driver="595.200.01", broken=True)
    ran = apply("595")

    [touched] = [host for host in hosts if log(host) != before[host][0]]
    errors = {name: host["error"] for name, host in ran.hosts.items()}
    assert ran.status == 1 and errors.pop(touched.name).endswith("Rolled back.")
    assert set(errors.values()) == {f"Not changed: the rollout stopped at {touched.name}."}
    assert touched.packages() == before[touched][1]
    assert driving.cudaup("verify", inventory, env=env).status == 0


def test_a_driver_that_fails_verification_is_rolled_back(stage):
    on = stage()
    on.succeeds("apply", "--driver", "570", *SMALL)
    ruin = "for f in /usr/lib/x86_64-linux-gnu/libcuda.so.595*; do [ ! -e $f ] || : >$f; done"
    on.host.put("/etc/dpkg/dpkg.cfg.d/ruin", f"post-invoke={ruin}\n")
    assert on.error("apply", "--driver", "595", *SMALL).endswith("The previous driver is back.")
    assert on.driver_versions() == {on.loaded} == {"570.211.01"}
    assert on.driver_computes()


def test_a_module_in_use_waits_for_a_reboot_that_is_allowed(stage):
    on = stage(bound="nouveau")
    on.host.use_module("nouveau")
    boot = on.host.boot_id()
    assert "Reboot needed" in on.error("apply", *SMALL, status=3)
    assert "Reboot needed" in on.error("apply", *SMALL, status=3)
    assert on.host.boot_id() == boot and not on.loaded

    assert on.succeeds("apply", *SMALL, "--reboot")["steps"] == []
    assert on.host.boot_id() != boot and on.driver_computes()
    boot = on.host.boot_id()
    on.succeeds("apply", *SMALL, "--reboot")
    assert on.host.boot_id() == boot


def test_ctrl_c_is_no_success(stage):
    on = stage()
    on.host.put("/etc/dpkg/dpkg.cfg.d/block", BLOCK)
    with on.start(*SMALL) as run:
        wait_for(run, "Install driver")
        eventually(lambda: on.host.run("test -e /run/waiting", check=False).returncode == 0)
        run.send_signal(signal.SIGINT)
        _, stderr = run.communicate(timeout=120)
    assert run.returncode != 0 and "Traceback" not in stderr
    assert "Run again" in stderr


@pytest.mark.slow
@pytest.mark.parametrize("sound", [True, False])
def test_a_driver_that_had_to_wait_for_a_reboot_is_judged_after_it(stage, sound):
    on = stage()
    on.succeeds("apply", "--driver", "570", *SMALL)
    on.host.use_module("nvidia")
    newer = ("apply", "--driver", "595", *SMALL)
    assert "Reboot needed" in on.error(*newer, status=3)
    on.host.reboot()
    if sound:
        on.succeeds(*newer)
    # Only verification can tell: an empty file would be seen in the facts, and repaired.
    on.host.run("echo >/usr/lib/x86_64-linux-gnu/libcuda.so.595.91.07", user="root")
    # Once it has passed, a later fault is no reason to take it away.
    assert ("The previous driver is back." in on.error(*newer)) != sound
    assert on.driver_versions() == {"595.91.07" if sound else "570.211.01"}


@pytest.mark.slow
def test_the_way_back_is_to_the_last_working_driver_after_an_unfinished_run(stage, mirror):
    on = stage()
    fails = "pre-invoke=[ ! -e /sys/module/nvidia ] || [ -e /run/open ]\n"
    on.host.put("/etc/dpkg/dpkg.cfg.d/fails", fails)
    assert "Install CUDA" in on.error("apply", "--driver", "570", *SMALL)
    on.host.run("touch /run/open", user="root")
    mirror.publish("ubuntu2404", driver="595.200.01", broken=True)
    assert on.error("apply", "--driver", "595", *SMALL).endswith("Rolled back.")
    assert on.driver_versions() == {on.loaded} == {"570.211.01"}
