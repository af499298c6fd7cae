"""The source outranks the catalog: on hosts, against repositories that differ from it."""

import json

import driving
import pytest
from distros.archives import Archives
from stage import SETTINGS, WHEELS
from standin import wheels

from cudaup import catalog

slow = pytest.mark.slow
REPOSITORIES = {
    "ubuntu-24.04": "ubuntu2404",
    "ubuntu-22.04": "ubuntu2204",
    "debian-12": "debian12",
    "debian-13": "debian13",
    "rocky-9": "rhel9",
    "rocky-10": "rhel10",
    "opensuse-leap-15.6": "opensuse15",
}
MANAGERS = ["ubuntu-24.04", "rocky-9", "opensuse-leap-15.6"]


@pytest.fixture
def start(stage, distro):
    name, _, release = distro.partition("-")
    kind = {"distro": None, "release": release} if name == "debian" else {"distro": distro}
    tools = ["python3"] if name in ("debian", "opensuse") else []
    return lambda **more: stage(tools=tools, **kind, **more)


def driver_release(on):
    [release] = {each for each in on.driver_versions() if each.count(".") == 2}
    return release


@pytest.mark.parametrize(
    "distro", [pytest.param(e, marks=() if e == "ubuntu-24.04" else slow) for e in REPOSITORIES]
)
def test_apply_with_no_versions_takes_what_the_repository_has(start, mirror, distro):
    on = start()
    expected = on.succeeds("plan")["stack"]
    assert mirror.requests == []

    answer = on.succeeds("apply")

    stack = answer["stack"]
    assert answer["computes"] and (stack["cuda"], stack["source"]) == (expected["cuda"], "nvidia")
    assert f"libcudnn9-cuda-{stack['cuda'][:2]}" in on.host.packages()
    said = any("cuDNN is 9." in note and "instead of 9." in note for note in answer["notes"])
    assert said or stack["cudnn"] == expected["cudnn"]
    assert on.succeeds("apply")["steps"] == []


@slow
@pytest.mark.parametrize("distro", REPOSITORIES)
def test_latest_installs_without_the_toolkit_that_it_prefers_and_then_stays(start, mirror, distro):
    on = start()
    latest = catalog.load().builds("torch")[0]
    wheels.index(on.host.root / WHEELS.lstrip("/"), str(latest.version))
    flags = ("--torch", "latest", "--cuda", "latest", "--cudnn", "latest")
    wanted = on.succeeds("plan", *flags)["stack"]["cuda"]
    mirror.withdraw(REPOSITORIES[distro], f"-{wanted.replace('.', '-')}[-_]")

    answer = on.succeeds("apply", *flags)

    taken = answer["stack"]["cuda"]
    assert answer["computes"] and taken != wanted
    assert any(f"CUDA is {taken} instead of {wanted}" in note for note in answer["notes"])
    assert on.steps(*flags) == on.steps() == on.steps("--torch", "latest") == []
    [nccl] = on.succeeds("plan", "--components", "nccl")["stack"]["components"]
    assert nccl["cuda"] == taken


@slow
@pytest.mark.parametrize("distro", MANAGERS)
@pytest.mark.parametrize(
    ("gone", "driver"), [(r"580\.178\.04", "580.95.05"), (r"[-_]580[-_.]", "620.70.06")]
)
def test_a_missing_driver_gives_way_to_the_next_best(start, mirror, distro, gone, driver):
    mirror.withdraw(REPOSITORIES[distro], gone)
    on = start()
    answer = on.succeeds("apply")
    assert answer["computes"] and on.loaded == driver
    assert any("driver is 620 instead of 580" in n for n in answer["notes"]) == (driver[0] == "6")
    assert on.steps() == []


@slow
def test_the_distros_list_of_drivers_counts_too(stage, tmp_path, mirror):
    on = stage()
    claim = '[platform."ubuntu-24.04".distro]\ndrivers = [620, 580]\nopen = [620, 580]\n'
    driving.trusting(mirror, tmp_path, platforms=claim)
    answer = on.succeeds("apply", "--driver-source", "distro", "--cuda", "13.2")
    assert answer["computes"] and on.loaded.startswith("580.")
    assert any("580 from the distro instead of 620" in note for note in answer["notes"])


@slow
def test_a_pin_is_never_replaced_and_silence_chooses_nothing(stage, mirror):
    on = stage()
    before = on.host.snapshot(SETTINGS)
    mirror.down = True
    assert "Nothing was changed" in on.error("apply")
    assert "not among the builds" in on.error("apply", "--cudnn", "9.25.0.15")
    mirror.down = False
    ran = on.cudaup("apply", "--cuda", "13.0", "--cudnn", "9.24")
    assert ran.status == 1 and "cudnn=9.24 is not among the builds" in ran.text
    assert "cudnn=auto" in ran.text
    assert "branch 610" in on.error("apply", "--driver", "610")
    assert on.host.snapshot(SETTINGS) == before

    # The catalog has not heard of this build.
    assert on.succeeds("apply", "--cudnn", "9.25.0.15")["computes"]
    assert on.steps("--cudnn", "9.25.0.15") == []


@slow
def test_pyinfra_plans_again_too(stage):
    on = stage()
    ran = driving.pyinfra(on.inventory, "deploy/cuda.py", "-y", env=on.env)
    assert ran.status == 0 and "cuDNN is 9.25.0.15 instead of" in ran.text, ran


@slow
@pytest.mark.parametrize("distro", MANAGERS)
def test_a_patch_release_is_installed_part_for_part_and_held(start, distro):
    on = start()

    def parts():
        versions = on.host.packages()
        return [versions[f"{n}-13-0"] for n in ("cuda-libraries", "libcublas", "cuda-cudart")]

    assert "There is 13.0.1 and 13.0.2" in on.error(
        "apply", "--cuda", "13.0.7", "--source", "nvidia"
    )
    answer = on.succeeds("apply", "--cuda", "13.0.1")
    assert answer["computes"] and answer["stack"]["warnings"] == []
    assert parts() == ["13.0.1-1", "13.0.2.14-1", "13.0.88-1"]
    upgrades = {"ub": "apt-get update && apt-get -y upgrade", "ro": "dnf -y upgrade"}
    on.host.run(upgrades.get(distro[:2], "zypper -n update"), "root")
    assert parts() == ["13.0.1-1", "13.0.2.14-1", "13.0.88-1"]
    assert on.steps("--cuda", "13.0.1") == on.steps("--cuda", "13") == on.steps() == []
    assert "would replace the 13.0.1" in on.error("plan", "--cuda", "13.0.2", "--source", "nvidia")

    on.succeeds("remove", "--toolkits", "13.0")
    on.succeeds("apply", "--cuda", "13.0.2")
    assert parts() == ["13.0.2-1", "13.1.0.3-1", "13.0.96-1"]


@slow
def test_a_lock_holds_substitutes_a_patch_and_further_toolkits(stage, mirror, tmp_path):
    on, lock = stage(), tmp_path / "gpu.lock"
    Archives(mirror, tmp_path).cudnn("9.14.0.64", "12")
    flags = ("--cuda", "13.0.1", "--toolkits", "12.6,12.8")
    assert driving.cudaup("lock", on.inventory, *flags, "-o", lock, env=on.env).status == 0
    [entry] = json.loads(lock.read_text())["hosts"]
    assert entry["settings"]["cudnn"] == "9.25.0.15"
    assert any(
        pin.startswith("libcublas-13-0 13.0.2.14-1 ") for pin in entry["pins"]["packages toolkit"]
    )

    assert on.succeeds("apply", "--lock", lock)["computes"]

    for release in ("12.6", "12.8", "13.0"):
        nvcc = on.host.run(f"/opt/cudaup/toolkits/{release}/bin/nvcc --version").stdout
        assert f"release {release}" in nvcc
    assert on.steps("--lock", lock) == on.steps("--lock", lock, "--toolkits", "12.6") == []
    assert "cuda_toolkits=12.9" in on.error("plan", "--lock", lock, "--toolkits", "12.9")
    on.succeeds("remove", "--toolkits", "12.6")
    assert on.cudaup("plan", "--lock", lock).status == 1
    assert on.succeeds("rollback")["computes"] and on.steps("--lock", lock) == []


@slow
def test_a_mirror_with_no_archives_gives_its_nearest_packages(stage):
    on = stage()
    assert on.succeeds("plan", "--torch", "2.6")["stack"]["source"] == "archive"
    answer = on.succeeds("apply", "--torch", "2.6")
    assert any("CUDA is 12.5 instead of 12.4 (archive)" in note for note in answer["notes"])
    assert answer["computes"] and on.steps("--torch", "2.6") == []
