"""Hosts that reach nothing, through the relay and from a bundle."""

import json
import subprocess
import sys
from collections import Counter

import driving
import pytest
from stage import SETTINGS, changes
from standin import wheels

slow = pytest.mark.slow
REAL = ("--tensorflow", "2.15", "--driver-source", "distro", "--source", "conda")


def statuses(ran):
    [host] = ran.hosts.values()
    return {check["name"]: check["status"] for check in host.get("checks", ())}


def assert_no_trace_of_the_relay(host):
    found = host.run("grep -rlsE 'cudaup:[0-9a-f]{32}@|relay\\.pem' /etc /opt/cudaup /root /tmp "
                     "--exclude='*.so*' --exclude='*.a'", user="root", check=False)  # fmt: skip
    assert found.stdout == ""


def from_bundle(host, inventory, folder, env, *flags, launcher=False):
    """Run on the host's own island, where the controller too reaches nothing else."""
    arguments = ("apply", inventory, "-y", "--json", "--bundle", folder, *flags)
    env = env | {"CUDAUP_CACHE": str(folder.parent / "far"), "XDG_CACHE_HOME": str(folder.parent)}
    if not launcher:
        return driving.cudaup(*arguments, env=env, under=host.island.enter)
    command = [*host.island.enter, sys._base_executable, folder / "cudaup", *arguments]
    done = subprocess.run(command, env=env | {"PATH": "/usr/bin"}, capture_output=True, text=True)
    return driving.Ran(done.returncode, done.stdout, done.stderr)


@pytest.mark.parametrize(
    ("distro", "count"),
    [
        ("ubuntu-24.04", 1),
        pytest.param("ubuntu-24.04", 10, marks=slow),
        pytest.param("rocky-9", 1, marks=slow),
    ],
)
def test_hosts_with_no_route_install_through_the_relay(lab, mirror, tmp_path, distro, count):
    hosts = [lab.host(distro=distro, gpu_answers=True, offline=True) for _ in range(count)]
    inventory = lab.inventory(*hosts, data={"cuda_mirror": mirror.url, "cuda_relay": True})
    env = driving.trusting(mirror, tmp_path) | {"CUDAUP_CACHE": str(tmp_path / "cache")}
    assert hosts[0].run(f"curl -m 5 {mirror.url}", check=False).returncode == 7

    ran = driving.cudaup("apply", inventory, "-y", "--json", "--wave", "100%", env=env)
    assert ran.status == 0, ran
    fetched = Counter(each.path for each in mirror.requests if each.status in (200, 206))
    assert set(fetched.values()) == {1} and len(fetched) > 20
    assert_no_trace_of_the_relay(hosts[0])


@slow
@pytest.mark.parametrize("distro", ["ubuntu-24.04", "rocky-9"])
def test_a_bundle_made_from_one_host_installs_another(lab, mirror, tmp_path, distro):
    twin, far = (lab.host(distro=distro, gpu_answers=True, offline=True) for _ in "12")
    wheels.index(tmp_path / "wheels", "2.7.1")
    env, folder = driving.trusting(mirror, tmp_path), tmp_path / "bundle"
    inventory = lab.inventory(twin, data={"cuda_mirror": mirror.url})
    make = ("bundle", inventory, "--torch", "2.7.1", "--source", "nvidia", "-o", folder)
    index = {"UV_INDEX": wheels.simple_index(tmp_path / "wheels").as_uri()}
    before = twin.snapshot(SETTINGS)
    ran = driving.cudaup(*make, env=env | index)
    assert ran.status == 0, ran
    assert changes(before, twin.snapshot(SETTINGS)) == []

    files, _ = set(folder.glob("files/*")), mirror.requests.clear()
    ran = driving.cudaup(*make, env=env | index)
    assert ran.status == 0 and "Fetching" not in ran.text, ran
    assert set(folder.glob("files/*")) == files
    assert not [e for e in mirror.requests if e.path.endswith((".deb", ".rpm")) and e.status != 304]

    inventory, before = lab.inventory(far), far.snapshot()
    listed = json.loads((folder / "bundle.json").read_text())["files"]
    wheel = next(each for each in listed if each["name"].startswith("torch-"))
    content = (file := folder / "files" / wheel["sha256"]).read_bytes()
    file.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert f"{wheel['name']} (files/" in from_bundle(far, inventory, folder, env).text
    file.unlink()
    assert f"{wheel['name']} (files/" in from_bundle(far, inventory, folder, env).text
    file.write_bytes(content)
    assert "does not have torch=2.6" in from_bundle(far, inventory, folder, env, "--torch=2.6").text
    assert changes(before, far.snapshot()) == []

    ran = from_bundle(far, inventory, folder, env, launcher=True)
    assert ran.status == 0, ran
    assert {statuses(ran)[name] for name in ("kernel", "cudnn", "torch-run")} == {"passed"}
    assert_no_trace_of_the_relay(far)
    assert from_bundle(far, inventory, folder, env).hosts[far.name]["steps"] == []


@slow
def test_a_bundle_names_the_kind_or_kernel_that_it_lacks(lab, mirror, tmp_path):
    host = lab.host(distro="rocky-9", offline=True)
    inventory, folder = lab.inventory(host, data={"cuda_mirror": mirror.url}), tmp_path / "bundle"
    env = driving.trusting(mirror, tmp_path)
    assert driving.cudaup("bundle", inventory, "--cuda", "none", "-o", folder, env=env).status == 0
    host.run("dnf -qy upgrade kernel", user="root")
    assert "boots kernel 5.14.0-570.58.1" in from_bundle(host, inventory, folder, env).text
    ran = from_bundle(host, inventory, folder, env, "--prefix", "/home/admin/gpu")
    assert "bundle is for another kind of host" in ran.text


@slow
@pytest.mark.parametrize("way", ["bundle", "relay"])
def test_bare_debian_gets_its_real_driver_and_real_tensorflow(lab, tmp_path, way):
    host = lab.host("12", offline=True)
    inventory, folder = lab.inventory(host), tmp_path / "bundle"
    if way == "bundle":
        ran = driving.cudaup("bundle", inventory, *REAL, "-o", folder)
        assert ran.status == 0, ran
        ran = from_bundle(host, inventory, folder, {}, launcher=True)
    else:
        env = {"CUDAUP_CACHE": str(tmp_path / "cache")}
        ran = driving.cudaup("apply", inventory, "-y", "--json", "--relay", *REAL, env=env)
    # With no GPU, the module that DKMS has built does not load.
    assert ran.status == 3 and statuses(ran)["tensorflow"] == "passed", ran
    assert f"{host.kernel}, x86_64: installed" in host.run("dkms status", user="root").stdout
    host.run("echo '__global__ void k() {}' >k.cu && nvcc -c k.cu", user="guest")


@slow
def test_a_real_project_is_bundled_for_a_described_host(lab, tmp_path):
    """docopt has no wheel, and the project's own package needs a build backend."""
    (model := tmp_path / "model").mkdir()
    (model / "requirements.txt").write_text("ctranslate2==4.6.0\ndocopt==0.6.2\n./tools\n")
    (model / "tools").mkdir()
    (model / "tools/setup.py").write_text("import setuptools; setuptools.setup(name='tools')")
    (model / "tools/tools.py").write_text("X = 1")
    flags, folder = ("--project", model, "--prefix", "/home/guest/gpu"), tmp_path / "bundle"
    ran = driving.cudaup("bundle", *flags, "--gpu", "T4", "--os", "debian-12", "-o", folder)
    assert ran.status == 0, ran

    host = lab.host("12", gpus=(), offline=True)
    ran = from_bundle(host, lab.inventory(host, user="guest"), folder, {}, *flags, "--gpu", "T4")
    assert ran.status == 0 and statuses(ran)["packages@model"] == "passed", ran
    code = "import ctranslate2, docopt, tools; print(tools.X)"
    assert host.run(f"gpu/envs/model/bin/python -c '{code}'", user="guest").stdout == "1\n"
