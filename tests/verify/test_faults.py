"""Faults of a GPU and its driver, on the stand-in: each gives one failure, with its cause."""

import time

import pytest

DEADLINE = 5


@pytest.fixture
def check(verify, driver, environment):
    """With a framework that only loads, so that this machine's own toolkit stays out of it."""
    python = environment("__version__ = '2'\nclass version: cuda = '13.0'\n_C = None")

    def run(env=None, **fault):
        env = driver(**fault) | (env or {})
        started = time.monotonic()
        checks, report = verify(env, environments=(("torch", python),), deadline=DEADLINE)
        assert time.monotonic() - started < DEADLINE + 12
        return checks, report

    return run


def test_eight_healthy_gpus(check):
    checks, _ = check(gpus=8, capability="9.0", cuda="12.8")
    assert [checks[name].status for name in ("power", "driver", "kernel", "peers")] == [
        "passed"
    ] * 4
    assert "8 x Stand-in GPU (sm_90)" in checks["driver"].detail
    assert checks["driver"].cuda == "12.8"
    assert checks["peers"].detail.endswith("hhhhPP.P hhhhPPP.")


@pytest.mark.parametrize(
    ("fault", "name", "cause", "words"),
    [
        ({"fault": "hang"}, "driver", "gpu-hung", "cuInit hung: no answer in 5 s"),
        ({"fault": "crash"}, "driver", None, "cuInit crashed with SIGSEGV"),
        ({"init_error": 802}, "driver", "fabric-manager-not-running", "SYSTEM_NOT_READY"),
        ({"init_error": 803}, "driver", "driver-library-mismatch", "error 803"),
        ({"fault": "wrong", "bad_gpu": 0}, "kernel", "wrong-result", "3002 for 3001"),
        ({"fault": "crash", "bad_gpu": 0}, "kernel", None, "cuLaunchKernel crashed"),
    ],
)
def test_one_fault_is_one_failure(check, fault, name, cause, words):
    checks, report = check(**fault)
    (failure,) = report.failures
    assert (failure.name, failure.cause) == (name, cause)
    assert words in failure.detail
    assert checks["torch"].status == "passed"
    assert (checks["torch-run"].status, checks["torch-run"].detail) == ("skipped", f"{name} failed")


@pytest.mark.parametrize(
    ("fault", "cause", "words"),
    [
        ("wrong", "wrong-result", "wrong result"),
        ("error", None, "error 214, CUDA_ERROR_ECC_UNCORRECTABLE"),
        ("hang", "gpu-hung", "cuLaunchKernel hung"),
    ],
)
def test_one_bad_gpu_among_eight(check, fault, cause, words):
    _, report = check(gpus=8, fault=fault, bad_gpu=5)
    (failure,) = report.failures
    assert (failure.name, failure.cause) == ("kernel", cause)
    assert failure.detail.startswith("GPU 5 (0000:06:00.0): ")
    assert words in failure.detail
    assert failure.detail.endswith("the other 7 passed")


@pytest.mark.thorough
def test_a_process_that_cannot_be_killed_is_left_behind(check):
    _, report = check(fault="unkillable", bad_gpu=0)
    (failure,) = report.failures
    assert failure.cause == "gpu-hung"
    assert "cannot be killed" in failure.detail


def test_a_copy_that_does_not_arrive(check):
    checks, _ = check(gpus=4, fault="bad_copy", bad_gpu=2)
    assert checks["peers"].cause == "wrong-result"
    assert "from GPU 0 to GPU 2" in checks["peers"].detail


def test_an_underpowered_gpu_fails_though_it_computes(check):
    checks, _ = check(gpus=2, fault="power_brake", bad_gpu=1)
    assert (checks["power"].cause, checks["kernel"].status) == ("gpu-underpowered", "passed")
    assert checks["power"].detail.startswith("GPU 1:")
