"""Shared and large machines, on the stand-in: busy GPUs, MIG, wear, and `--deep`."""

import subprocess
from dataclasses import asdict
from importlib.resources import files

import pytest
import standin

from cudaup.remote.py.checks import deep, gpu, health
from cudaup.remote.py.checks.session import Session
from cudaup.remote.py.checks.system import System
from cudaup.verification import Target

CHECKS = files("cudaup.remote.py.checks").iterdir()
SOURCES = {file.name[:-3]: file.read_text() for file in CHECKS if file.name.endswith(".py")}


@pytest.fixture(scope="module")
def cublas(tmp_path_factory):
    path = tmp_path_factory.mktemp("cublas") / "libcublas.so.13"
    source = standin.HERE / "cublas.c"
    subprocess.run(["gcc", "-shared", "-fPIC", "-DMAJOR=13", "-o", path, source], check=True)
    return str(path)


@pytest.fixture
def run(driver, tmp_path, cublas):
    (tmp_path / "root/dev").mkdir(parents=True)
    (tmp_path / "root/dev/nvidia0").touch()

    def check(visible=None, measure=False, **options):
        session = Session(asdict(Target()), SOURCES, str(tmp_path))
        session.env.pop("CUDA_VISIBLE_DEVICES", None)
        session.env["LD_LIBRARY_PATH"] = str(driver(capability="8.6", **options)["LD_LIBRARY_PATH"])
        session.env.update({"CUDA_VISIBLE_DEVICES": visible} if visible else {})
        gpu.check(session, System(str(tmp_path / "root")))
        if measure:
            deep.check(session, cublas)
        results = session.results.items()
        session.failures = {name: r.cause for name, r in results if r.status == "failed"}
        return session

    return check


@pytest.mark.parametrize("fault", ["full", "filling", "exclusive"])
def test_a_busy_gpu_is_skipped_and_later_checks_get_the_others(run, fault):
    session = run(gpus=4, fault=fault, bad_gpu=2, visible="3,2,1")
    assert session.failures == {}
    assert "on each of 2 GPUs; busy, GPU 1 (0000:03:00.0)" in session.results["kernel"].detail
    assert session.env["CUDA_VISIBLE_DEVICES"] == "3,1"
    assert session.results["peers"].detail.endswith(".P P.")


def test_with_every_gpu_busy_nothing_fails_and_nothing_is_said_to_compute(run):
    session = run(fault="full", measure=True)
    assert session.failures == {}
    assert {session.results[name].status for name in ("kernel", "memory")} == {"skipped"}
    assert session.no_gpu.startswith("busy: ")


def test_a_gpu_that_refuses_work_for_no_reason_is_not_busy(run):
    assert run(fault="unavailable").failures == {"kernel": None}


def test_every_slice_computes(run):
    session = run(gpus=2, slices=2, fault="wrong", bad_gpu=3)
    assert session.failures == {"kernel": "wrong-result"}
    assert session.results["kernel"].detail.startswith("slice 1 of GPU 1 (0000:02:00.0): ")
    assert session.results["kernel"].detail.endswith("the other 3 passed")


def test_a_job_is_checked_on_the_slice_that_it_was_given(run):
    session = run(gpus=2, slices=2, fault="wrong", bad_gpu=3, visible="MIG-2")
    assert (session.failures, [each["selector"] for each in session.gpus]) == ({}, ["MIG-2"])


def test_mig_mode_with_no_slice(run):
    assert run(slices=0).failures == {"driver": "mig-without-slices"}


@pytest.mark.parametrize(
    ("fault", "name", "cause"),
    [
        ("hot", "throttling", "gpu-overheating"),
        ("ecc_errors", "ecc", "gpu-hardware-error"),
        ("remap_pending", "ecc", "gpu-hardware-error"),
        ("narrow", "pcie", "gpu-link-degraded"),
        ("link_down", "nvlink", "gpu-link-degraded"),
    ],
)
def test_a_worn_gpu_is_named_though_it_computes(run, fault, name, cause):
    session = run(gpus=2, fault=fault, bad_gpu=1)
    assert session.failures == {name: cause}
    assert session.results[name].detail.startswith("GPU 1: ")
    assert session.results["kernel"].status == "passed"


def test_a_desktop_with_unlike_slots_and_one_bridge_is_healthy():
    card = {"name": "GeForce RTX 3090", "ecc_errors": None, "most_width": 16, "slices": None}
    shapes = enumerate([(16, 4), (8, 4), (4, 0)])
    gpus = [{**card, "index": i, "width": width, "links": links} for i, (width, links) in shapes]
    assert health.pcie(gpus).status == health.nvlink(gpus).status == "passed"


def test_deep_measures_the_idle_gpus_and_leaves_a_job_alone(run):
    session = run(gpus=3, fault="shared", bad_gpu=0, measure=True)
    assert session.failures == {}
    assert (
        session.results["bandwidth"].detail == "280 GB/s on each of 2 GPUs; 1 in use and left alone"
    )
    assert session.results["matmul"].detail.startswith("25 TFLOP/s")


@pytest.mark.parametrize(
    ("fault", "failures"),
    [
        ("slow", {"bandwidth": "gpu-slow", "matmul": "gpu-slow"}),
        ("bad_cell", {"memory": "wrong-result"}),
    ],
)
def test_deep_finds_one_bad_gpu_among_eight(run, fault, failures):
    session = run(gpus=8, fault=fault, bad_gpu=5, measure=True)
    assert session.failures == failures
    for detail in (session.results[name].detail for name in failures):
        assert detail.startswith("GPU 5 (0000:06:00.0)") and detail.count("GPU") == 1


def test_a_slow_gpu_with_no_neighbour_is_held_against_its_model(run):
    detail = run(fault="slow", measure=True).results["bandwidth"].detail
    assert detail.endswith("has 93 GB/s, and its model's peak is 320")
