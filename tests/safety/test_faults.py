"""Each fault, met while changing a working stack: one clear cause, and that stack still works."""

import subprocess

import pytest
from lab import Mirror
from stage import SETTINGS, Stage, eventually, wait_for

PREVIOUS = ("--driver", "570", "--cuda", "12.6", "--cudnn", "9.3")
NEWER = ("--driver", "595", "--cuda", "12.8", "--cudnn", "9.3")


@pytest.fixture(scope="module")
def mirror():
    with Mirror() as server:
        yield server


@pytest.fixture(scope="module")
def installed(module_lab, mirror, tmp_path_factory):
    folder = tmp_path_factory.mktemp("catalog")
    on = Stage.of(module_lab, mirror, folder, partitions={"/opt": 20_000})
    on.succeeds("apply", *PREVIOUS)
    return on


@pytest.fixture
def on(installed):
    def state():
        files = installed.host.snapshot(SETTINGS)
        public = {path: entry for path, entry in files.items() if "/.cudaup/" not in path}
        return public, installed.host.packages(), installed.loaded

    before = state()
    yield installed
    assert state() == before
    assert installed.driver_computes()


def test_a_disk_that_is_too_small(on):
    on.host.partition("/opt", 100)
    error = on.error("apply", "--torch", "2.7")
    on.host.partition("/opt", 20_000)
    assert "The disk at /opt has 0.1 GB free" in error


def test_conda_forge_is_out_of_reach(on, module_lab):
    alias = f"CONDA_CHANNEL_ALIAS=http://127.0.0.1:{module_lab.unreachable().port}"
    on.host.run(f"echo {alias} >>/etc/environment", user="root")
    error = on.error("apply", "--torch", "2.7", "--python", "3.12")
    on.host.run("sed -i /^CONDA_/d /etc/environment", user="root")
    assert "cannot be reached" in error and "Nothing was changed" in error


def test_a_disk_that_fills_up_meanwhile(on):
    """The packages' own disk has room, but their downloads do not."""
    used = int(on.host.run("df -m --output=used /opt").stdout.split()[1])
    on.host.partition("/opt", used + 1)
    on.host.run("head -c 5M /dev/zero > /opt/filler", user="root", check=False)
    error = on.error("apply", *NEWER)
    on.host.run("rm /opt/filler", user="root")
    on.host.partition("/opt", 20_000)
    assert "The disk that holds /opt/cudaup is full" in error


def test_a_mirror_that_is_down(on, mirror):
    mirror.down = True
    error = on.error("apply", *NEWER)
    mirror.down = False
    assert (
        "cannot be reached" in error
        and "--source conda" in error
        and "Nothing was changed" in error
    )


def test_a_download_that_is_always_cut(on, mirror):
    mirror.cut("*cuda-nvcc-12-8*", times=1000)
    error = on.error("apply", *NEWER)
    mirror.clear_faults()
    assert "A download broke off" in error and "Nothing was changed" in error


def test_a_wrong_hash(on, mirror):
    mirror.corrupt("*nvidia-dkms-open_595*")
    error = on.error("apply", *NEWER)
    mirror.clear_faults()
    assert "hash" in error.lower() and "Nothing was changed" in error


def test_a_held_dpkg_lock(on):
    patience = "/etc/apt/apt.conf.d/patience"
    on.host.put(patience, 'DPkg::Lock::Timeout "1";\n')
    lock = "import fcntl; fcntl.lockf(f := open('/var/lib/dpkg/lock-frontend', 'w'), 2); input('>')"
    command = [*on.host.ssh("root"), f'python3 -c "{lock}"']
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.read(1)
        error = on.error("apply", *NEWER)
        holder.stdin.write(b"\n")
    on.host.run(f"rm {patience}", user="root")
    assert "holds the package manager's lock" in error


def test_a_failing_dkms_build(on, mirror):
    mirror.publish("ubuntu2404", driver="595.200.01", broken=True)
    error = on.error("apply", *NEWER)
    assert "does not say why" not in error and error.endswith("Rolled back.")


def test_no_sudo(on, module_lab, mirror):
    inventory = module_lab.inventory(on.host, user="guest", data={"cuda_mirror": mirror.url})
    error = Stage(on.host, inventory, on.env).error("apply", *NEWER)
    assert "cannot become root" in error and "cuda_prefix" in error


def test_running_jobs_keep_their_driver(on):
    on.host.use_module("nvidia_uvm", 1)
    error = on.error("apply", *NEWER)
    on.host.use_module("nvidia_uvm", -1)
    assert "jobs" in error


def test_waits_out_a_cut_download_a_lost_controller_and_another_run(stage, mirror):
    on = stage()
    mirror.cut("*cuda-nvcc-12-6*")
    gate = "while [ ! -e /run/open ]; do touch /run/waiting; sleep 0.1; done"
    on.host.put("/etc/dpkg/dpkg.cfg.d/gate", f"pre-invoke={gate}\n")
    with on.start(*PREVIOUS) as first:
        eventually(lambda: on.host.run("test -e /run/waiting", check=False).returncode == 0)
        first.kill()
    with on.start(*PREVIOUS) as second:
        wait_for(second, "Waiting for another cudaup run")
        on.host.run("touch /run/open", user="root")
        plan, _ = second.communicate()
    assert second.returncode == 0
    # The first run's transaction went on to its end with nobody listening.
    assert "Install driver" not in plan and "Install CUDA" in plan
