"""Reading and showing answers. Those in recorded/ came from benchmarks/verify_gpu.py on an H200."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cudaup.report.checks import fleet, table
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
    assert max(map(len, table(report))) <= 80
    assert table(report)[-1].endswith("The GPU computes.")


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
    assert table(report)[-1] == "1 skipped. Nothing ran on a GPU."


def test_a_fleet_shows_like_hosts_once_and_odd_ones_first():
    reports = {f"gpu{n}": parse(HEALTHY.replace('"seconds": 0', f'"seconds": {n}')) for n in (1, 2)}
    reports["newer"] = parse(HEALTHY.replace("580.", "590."))
    reports["broken"] = parse(recorded("stub-library"))
    headings = [line for line in fleet(reports) if line and not line.startswith(" ")]
    assert headings == ["broken", "newer", "2 hosts: gpu1, gpu2"]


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
