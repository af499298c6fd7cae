"""A lock against the stand-in repositories and wheels, and real conda-forge."""

import json
from dataclasses import replace

import driving
import pytest
from distros.archives import Archives
from lab.repos import nvidia, toolkits
from lab.repos.distros import DISTROS
from stage import SETTINGS
from standin import wheels

REQUEST = ("--torch", "2.7", "--driver", "595")
NVCC = "cuda-nvcc-12-6"


def lock(on, path, *flags):
    """The controller reads the same wheels as the host."""
    env = on.env | wheels.use(on.host.root / "srv/wheels") | {"UV_NO_CACHE": "1"}
    ran = driving.cudaup("lock", on.inventory, "-o", path, *flags, env=env)
    assert ran.status == 0, ran
    return ("--lock", path)


def stack(on):
    listing = "cd /opt/cudaup; ls envs/torch/lib/*/site-packages .cudaup/store/python*/conda-meta"
    return on.host.packages(), on.host.run(listing).stdout


@pytest.mark.parametrize(
    ("distro", "repository", "later_hosts"),
    [
        ("ubuntu-24.04", "ubuntu2404", 1),
        pytest.param("ubuntu-24.04", "ubuntu2404", 2, marks=pytest.mark.slow),
        pytest.param("rocky-9", "rhel9", 2, marks=pytest.mark.slow),
    ],
)
def test_later_hosts_get_what_the_first_got(
    stage, mirror, tmp_path, distro, repository, later_hosts
):
    first = stage(distro=distro)
    locked = lock(first, tmp_path / "cudaup.lock", *REQUEST)
    first.succeeds("apply", *locked)
    assert first.loaded == "595.91.07"

    toolkit = toolkits.packages(nvidia.REPOS[repository], "12.6.3")
    nvcc = [replace(each, version="12.6.999-1") for each in toolkit if each.name == NVCC]
    mirror.publish(repository, *nvcc, driver="595.200.01", cudnn=("9.5.9.1", "12"))
    for _ in range(later_hosts):
        later = stage(distro=distro)
        index = later.host.root / "srv/wheels"
        wheels.torch(index, "2.7.2")
        wheels.wheel(index, "numpy", "1.1")
        later.succeeds("apply", *locked)
        assert stack(later) == stack(first)
    assert later.succeeds("plan", *locked, *REQUEST)["drift"] == []

    upgrade = "apt-get update; apt-get install" if "ubuntu" in distro else "dnf upgrade"
    later.host.run(f"{upgrade} -y {NVCC}", user="root")
    site = "/opt/cudaup/envs/torch/lib/python3*/site-packages"
    swap = f"cd {site}; rm -r numpy*; python3 -m zipfile -e /srv/wheels/numpy-1.1* ."
    later.host.run(swap, user="root")
    planned, verified = later.cudaup("plan", *locked), later.cudaup("verify", *locked)
    assert planned.status == verified.status == 1
    package, wheel = planned.hosts[later.host.name]["drift"]
    assert package.startswith("cuda-nvcc-12-6 is 12.6.999-1, not 12.6.")
    assert wheel == "in torch, numpy is 1.1, not 1.0" and wheel in verified.text

    later.succeeds("apply", *locked)
    assert stack(later) == stack(first)
    later.succeeds("verify", *locked)


@pytest.mark.parametrize(
    "part",
    [
        "packages cudnn",
        pytest.param("packages driver", marks=pytest.mark.slow),
        pytest.param("conda python-3.13", marks=pytest.mark.slow),
        pytest.param("wheels torch-2.7.1", marks=pytest.mark.slow),
    ],
)
def test_a_changed_hash_stops_the_install(stage, tmp_path, part):
    on, path = stage(), tmp_path / "cudaup.lock"
    locked = lock(on, path, *REQUEST)
    document = json.loads(path.read_text())
    pins = document["hosts"][0]["pins"][part]
    pins[-1] = " ".join([*pins[-1].split()[:2], "0" * 64])
    path.write_text(json.dumps(document))
    before = on.host.snapshot(SETTINGS), on.host.packages()

    error = on.error("apply", *locked)
    assert not (on.host.root / "opt/cudaup/envs").exists()
    if not part.startswith("wheels"):  # uv sees a wheel's hash only once it has the wheel.
        assert (on.host.snapshot(SETTINGS), on.host.packages()) == before
    assert "hash" in error.lower(), error


@pytest.mark.slow
@pytest.mark.parametrize("distro", ["ubuntu-24.04", "rocky-9", "opensuse-leap-15.6"])
def test_a_lock_with_archives_and_components_converges(stage, mirror, tmp_path, distro):
    on = stage(distro=distro, gpus=["20b0"])
    archives = Archives(mirror, tmp_path)
    archives.cuda("12.8.1"), archives.cudnn("9.10.2.21", "12")
    flags = "--driver 580 --cuda 12.8 --cudnn 9.10 --source archive --components nsight"
    locked = lock(on, tmp_path / "cudaup.lock", *flags.split())
    [entry] = json.loads(locked[1].read_text())["hosts"]
    assert {"packages driver", "archives toolkit", "packages nsight"} <= entry["pins"].keys()

    mirror.publish(DISTROS[distro].nvidia, driver="580.200.01")
    on.succeeds("apply", *locked)
    assert on.loaded == "580.178.04"
    planned = on.succeeds("plan", *locked)
    assert planned["steps"] == planned["drift"] == []
