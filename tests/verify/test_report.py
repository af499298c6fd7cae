"""Reading and showing answers. Those in recorded/ came from benchmarks/verify_gpu.py on an H200."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cudaup.report.checks import check_lines, tally
from cudaup.report.junit import junit
from cudaup.verification import Check, Report, parse


def recorded(name):
    return (Path(__file__).parent / "recorded" / f"{name}.txt").read_text()


HEALTHY = recorded("healthy")
quick = settings(derandomize=True, deadline=None, max_examples=60)


def test_a_healthy_answer():
    report = parse(HEALTHY)
    assert report.ok and report.computes
    document = json.loads(json.dumps(report.as_json()))
    assert document["cuda"] == dict.fromkeys(("driver", "nvcc", "torch", "jax"), "13.0")
    assert max(map(len, check_lines(report))) <= 80


@pytest.mark.parametrize(
    ("name", "check", "cause"),
    [
        ("stub-library", "driver", "wrong-library-loaded"),
        ("hidden-devices", "driver", "gpu-hidden"),
        ("cudnn-sublibrary-missing", "cudnn", "cuda-library-missing"),
        ("wrong-architecture", "nvcc-run", "gpu-too-old-for-build"),
    ],
)
def test_a_recorded_fault(name, check, cause):
    report = parse(recorded(name))
    assert [(failure.name, failure.cause) for failure in report.failures] == [(check, cause)]
    assert not report.computes


def test_banners_and_a_terminals_line_ends_change_nothing():
    assert parse(f"Welcome\n{HEALTHY}logout\n".replace("\n", "\r\n")) == parse(HEALTHY)


@quick
@given(st.integers(0, len(HEALTHY.rstrip()) - 1))
def test_an_answer_cut_anywhere_fails(length):
    assert not parse(HEALTHY[:length]).ok


def test_a_damaged_line_fails():
    assert not parse(HEALTHY.replace('"kernel"', '"kern')).ok


def test_skipped_is_not_computing():
    report = Report((Check("kernel", "skipped", "this host has no GPU"),))
    assert report.ok
    assert not report.computes and tally(report) == "1 skipped"


def test_failures_come_first_and_skips_are_folded_by_their_reason():
    skips = (Check(name, "skipped", "this host has no GPU") for name in ("gpu", "kernel", "peers"))
    report = Report((*skips, Check("nvcc", "passed", "it builds"), Check("torch", "failed", "no")))
    assert [" ".join(line.split()) for line in check_lines(report)] == [
        "FAILED torch no",
        "passed nvcc it builds",
        "skipped 3 checks this host has no GPU (gpu, kernel, peers)",
    ]


@quick
@given(st.text(st.characters()))
def test_junit_is_well_formed_whatever_a_log_holds(text):
    checks = (
        Check("a", "failed", text, text),
        Check("b", "skipped", text),
        Check("c", "passed", ""),
    )
    suite = ElementTree.fromstring(junit({text: Report(checks)}).encode())[0]
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert [case[0].tag for case in suite] == ["failure", "skipped", "system-out"]
