"""`pyinfra INVENTORY deploy/cuda.py`, with no terminal."""

import json
import re
from types import SimpleNamespace

import driving
import pytest
from stage import WHEELS
from standin import wheels


def deploy(inventory, *flags, env=None):
    return driving.pyinfra(inventory, "deploy/cuda.py", *flags, env=env)


def test_one_host_is_installed_beside_an_unreachable_and_an_impossible_one(lab, mirror, stage):
    on = stage(name="sound")
    kepler = lab.host(name="kepler", gpus=["102d"])
    data = {"cuda_mirror": mirror.url, "_env": wheels.use(WHEELS), "torch": "2.7"}
    inventory = lab.inventory(lab.unreachable("gone"), kepler, on.host, data=data)
    before = on.host.snapshot()

    def run(*flags):
        ran = deploy(inventory, *flags, env=on.env)
        assert ran.status != 0, ran
        assert "== gone Could not be reached, so nothing was done there." in ran.text
        assert re.search(r"== kepler .*no kernels for the Tesla K80", ran.text), ran
        return ran

    planned = re.findall(r"(?m)^ +\d+\. (.*)", run("--dry").stderr)
    assert on.host.snapshot() == before
    real = run("-y")
    assert re.findall(r"(?m)^\[sound\] +(\S.*)", real.stderr).count("Verifying") == 1
    taken = re.findall(r"(?m)^\[sound\] +((?:Install|Load|Set|Activate|Update) .*)", real.stderr)
    assert [line[:30] for line in taken] == [line[:30] for line in planned] and len(planned) == 8
    assert "== sound Took 8 steps. No check failed." in real.text
    assert "For torch, run /opt/cudaup/envs/torch/bin/python" in real.text
    assert not (kepler.root / "opt/cudaup").exists()

    before = on.host.snapshot()
    again = deploy(inventory, "-y", "--limit", "sound", env=on.env)
    assert again.status == 0 and "Nothing changed. No check failed." in again.text
    assert "new shell" in real.text and "new shell" not in again.text
    assert "Why:" in real.text and "Why:" not in again.text
    assert on.host.snapshot() == before

    on.host.run("rm /usr/lib/x86_64-linux-gnu/libcudnn_ops.so.9*", user="root")
    # Left to itself, pyinfra exits with 0 after a failure under --no-wait.
    with driving.start("pyinfra", on.inventory, "deploy/verify.py", "-y", "--no-wait") as broken:
        _, stderr = broken.communicate()
    assert broken.returncode != 0 and "libcudnn_ops.so.9 is missing" in stderr
    assert "Reinstall the cuDNN in /usr/lib/x86_64-linux-gnu" in driving.unwrapped(stderr)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("tensorflow=2.10", "could mean 2.1 or 2.10"),
        ("cuda_drivr=580", "Did you mean cuda_driver?"),
        ("tensorflow=2.15; touch pwned", "is not a version"),
        ("cuda_prefix=/tmp/$(touch pwned)", "must be a folder"),
    ],
)
def test_a_bad_setting_stops_before_any_change(tmp_path, setting, words):
    prefix = f"cuda_prefix={tmp_path}/stack"
    ran = deploy("inventories/local.py", "-y", "--data", prefix, "--data", setting)
    assert ran.status == 2 and words in ran.text, ran
    assert not list(tmp_path.iterdir()) and not (driving.ROOT / "pwned").exists()


def test_install_can_be_called_from_a_deploy_of_ones_own(tmp_path):
    own = tmp_path / "deploy.py"
    call = f'install(torch="2.7", cuda_gpu="H100", cuda_prefix="{tmp_path}/stack")'
    own.write_text(f"import cudaup\n\ncudaup.{call}\n")
    ran = driving.pyinfra("@local", own, "--dry", cwd=tmp_path)
    assert ran.status == 0 and "Install PyTorch 2.7.1" in ran.text, ran


def test_like_hosts_are_shown_once_though_pyinfra_takes_them_in_turns(lab):
    host = lab.host()
    names = [SimpleNamespace(name=f"gpu{number}", port=host.port) for number in range(6)]
    ran = deploy(lab.inventory(*names, data={"torch": "2.7"}), "--dry", "--parallel", "2")
    assert ran.status == 0 and ran.text.count("Steps:") == 1 and "== 6 hosts" in ran.text, ran


def test_bad_input_is_json_too():
    ran = driving.cudaup("plan", "--torch", "two", "--json")
    assert ran.status == 2 and json.loads(ran.stdout)["ok"] is False


def test_an_inventory_of_nothing_is_no_success(tmp_path):
    (tmp_path / "empty.py").write_text("gpus = []\n")
    (tmp_path / "inventories").mkdir()
    for name in ("empty.py", "missing.py", "inventories"):
        ran = driving.cudaup("apply", name, "-y", cwd=tmp_path)
        assert ran.status == 2 and name in ran.text, ran


@pytest.mark.parametrize(("command", "status"), [("verify", 1), ("diagnose", 1), ("remove", 0)])
def test_a_mistyped_prefix_is_named(tmp_path, command, status):
    ran = driving.cudaup(command, "--prefix", tmp_path / "gup")
    assert ran.status == status and f"has put nothing in {tmp_path}/gup" in ran.text, ran
