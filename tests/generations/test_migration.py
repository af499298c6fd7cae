"""What release 0.1 stored keeps working. The hosts here are set up by that release's own code."""

import itertools
import shutil
import subprocess

import driving
import pytest
from stage import SETTINGS, changes
from standin import wheels

from cudaup.model.task import Apply, Clean, Remove, Rollback, Verify

RELEASE = "48c81ef"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The release's tree, from this repository's history."""
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=driving.ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks commit {RELEASE}")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def install_and_upgrade(released):
    """With the release's code. uv comes from conda-forge, as the release has it."""

    def step(prefix):
        env = wheels.use(prefix.index) | {"PYTHONPATH": str(released / "src")}
        for release in ("2.6.0+cu124", "2.7.1"):
            flags = ("--torch", release, "--gpu", "T4", "--prefix", prefix.path, "-y")
            assert driving.cudaup("apply", *flags, env=env).status == 0
        assert prefix.host.record.format == 1

    return step


@pytest.fixture
def old_prefix(installed, install_and_upgrade):
    return installed(install_and_upgrade)


@pytest.mark.thorough
def test_a_prefix_is_verified_kept_rolled_back_and_removed_with_no_download(old_prefix, released):
    prefix = old_prefix
    (prefix.path / "envs/torch/model.ckpt").write_text("precious")
    shutil.rmtree(prefix.index)
    before, builds = prefix.snapshot(), prefix.builds
    prefix.do(Verify(), cuda_gpu="T4")
    assert prefix.snapshot() == before

    assert prefix.apply("2.7.1").plan.download_mb == 0
    assert (
        prefix.builds == builds
        and prefix.host.record.format == 2
        and prefix.steps(cuda_gpu="T4") == []
    )
    old = driving.cudaup(
        "remove", "--prefix", prefix.path, "-y", env={"PYTHONPATH": f"{released}/src"}
    )
    assert "a newer cudaup wrote it" in old.text

    prefix.do(Rollback(), cuda_gpu="T4")
    assert prefix.release() == "2.6.0"
    prefix.do(Clean())
    prefix.do(Remove())
    assert list(prefix.snapshot().values()) == [b"precious"]


@pytest.mark.thorough
def test_a_killed_migration_is_finished_by_the_next_run(old_prefix):
    prefix = old_prefix
    start = shutil.copytree(prefix.path, prefix.home / "start", symlinks=True)
    for renames in itertools.count():
        shutil.rmtree(prefix.path, ignore_errors=True)
        shutil.copytree(start, prefix.path, symlinks=True)
        assert prefix.killed(renames, Apply(), torch="2.7.1", cuda_gpu="T4")
        migrated = not prefix.host.needs_migration
        assert prefix.release() == "2.7.1"
        prefix.do(Rollback(), cuda_gpu="T4")
        assert prefix.release() == "2.6.0" and not prefix.host.needs_migration
        prefix.do(Remove())
        assert not prefix.path.exists()
        if migrated:
            break
    assert renames >= 3


def test_a_system_wide_host_with_its_lock_catalog_and_config(stage, mirror, released, tmp_path):
    on = stage()
    bare = on.host.snapshot(SETTINGS), on.host.packages()
    old = on.env | wheels.use(on.host.root / "srv/wheels") | {"PYTHONPATH": f"{released}/src"}
    lock = tmp_path / "cudaup.lock"
    for command in (
        ("apply", "-y", "--driver", "570", "--cuda", "12.6", "--cudnn", "9.5"),
        ("lock", "-o", lock, "--driver", "595", "--torch", "2.7"),
        ("apply", "-y", "--lock", lock),
    ):
        ran = driving.cudaup(command[0], on.inventory, *command[1:], env=old | {"UV_NO_CACHE": "1"})
        assert ran.status == 0, ran
    mirror.requests.clear()
    shutil.rmtree(on.host.root / "srv/wheels")

    on.succeeds("verify", "--lock", lock)
    assert on.succeeds("plan", "--lock", lock)["download_mb"] == 0
    # From the release's folder, with its config.py and its deploy file.
    data = ("--data", f"cuda_lock={lock}")
    ran = driving.pyinfra(on.inventory, "deploy/cuda.py", "-y", *data, env=on.env, cwd=released)
    assert ran.status == 0 and all("Packages" in each.path for each in mirror.requests), ran

    mirror.down = True
    on.succeeds("rollback")
    assert on.driver_versions() == {on.loaded} == {"570.211.01"}
    assert "release 12.6" in on.host.run("nvcc --version").stdout
    on.succeeds("remove")
    assert changes(bare[0], on.host.snapshot(SETTINGS)) == []
    # That release upgraded the kernel as it installed the driver, and kernels stay.
    assert all(
        name.startswith("linux-") for name, _ in on.host.packages().items() ^ bare[1].items()
    )
