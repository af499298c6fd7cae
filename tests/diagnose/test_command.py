"""`cudaup diagnose`, on files and on a report."""

import gzip
import io
import json
import random
import tracemalloc

import pytest
from click.testing import CliRunner
from driving import unwrapped

from cudaup import catalog, diagnose
from cudaup.cli import main
from cudaup.verification import Check, Report

MISMATCH = "Failed to initialize NVML: Driver/library version mismatch\n"


def run(data, *flags):
    return CliRunner().invoke(main, ["diagnose", "-", *flags], input=data)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_fault_is_one_json_document_and_status_1(encoding):
    result = run(f"café\r\n{MISMATCH}".encode(encoding), "--json")
    document = json.loads(result.stdout)
    assert (result.exit_code, document["verdict"]) == (1, "fault")
    assert document["findings"][0]["id"] == "driver-library-mismatch"
    assert document["findings"][0]["evidence"] == MISMATCH.strip()


def test_people_get_cause_evidence_and_fix(tmp_path):
    log = tmp_path / "train.log"
    log.write_text(MISMATCH)
    lines = CliRunner().invoke(main, ["diagnose", str(log)]).stdout.splitlines()
    assert [line.split()[0] for line in lines if line[:1].strip()] == [
        *("Found", "Cause:", "Evidence:", "Fix:")
    ]


@pytest.mark.parametrize("text", ["CUDA out of memory.", "TF-TRT Warning: none", "hello"])
def test_other_verdicts_are_status_0(text):
    assert run(text).exit_code == 0


def test_the_nuls_that_a_crash_leaves_are_skipped():
    assert "driver-library-mismatch" in run(b"\0" * 100_000 + MISMATCH.encode()).stdout


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b" \r\n\n", "empty"),
        (b"\0" * 4096, "not text"),
        (random.Random(1).randbytes(4096), "not text"),
        (gzip.compress(MISMATCH.encode(), mtime=0), "unpack"),
    ],
)
def test_what_is_no_log_gets_a_message(data, message):
    result = run(data)
    assert result.exit_code == 2
    assert message in unwrapped(result.output)


def test_memory_does_not_grow_with_an_endless_line():
    def peak(megabytes):
        log = io.BytesIO(b"0123456789abcdef" * (megabytes << 16) + MISMATCH.encode())
        tracemalloc.start()
        try:
            finding = diagnose.Clues.of_file(log, catalog.load()).findings()[0]
            assert finding.id == "driver-library-mismatch"
            assert len(finding.evidence) < 400
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(8) < 1.3 * peak(3)


def of(*checks):
    return diagnose.from_report(Report(checks), catalog.load())


def test_a_host_that_computes_is_benign_and_one_that_was_not_tried_is_unknown():
    assert of(Check("kernel", "passed", "1 GPU")).verdict == "benign"
    assert of(Check("kernel", "skipped", "no GPU")).verdict == "unknown"


def test_a_harmless_setting_does_not_fail_the_command(monkeypatch):
    noted = Check("shell", "passed", "nothing fails", cause="harmless-stale-setting")
    diagnosis = of(Check("kernel", "passed", "1 GPU"), noted)
    monkeypatch.setattr("cudaup.cli.here.diagnosis", lambda *_: diagnosis)
    result = CliRunner().invoke(main, ["diagnose"])
    assert (result.exit_code, "Harmless:" in result.output) == (0, True)


def test_the_cause_that_a_check_names_stands():
    diagnosis = of(Check("kernel", "failed", "GPU 3 gave 41, not 42", cause="wrong-result"))
    assert diagnosis.verdict == "fault"
    assert [(f.id, f.evidence) for f in diagnosis.findings] == [
        ("wrong-result", "kernel: GPU 3 gave 41, not 42")
    ]


def test_a_root_in_the_evidence_outranks_the_cause_that_a_check_names():
    log = "NVRM: Xid (PCI:0000:41:00): 79, GPU has fallen off the bus."
    diagnosis = of(Check("kernel", "failed", "no answer in 20 s", log, "gpu-hung"))
    assert [finding.id for finding in diagnosis.findings] == ["gpu-fell-off-bus"]


def test_an_unexplained_failure_is_shown_after_the_explained_ones():
    odd = Check("shell", "failed", "something new")
    assert of(odd).verdict == "unknown"
    diagnosis = of(odd, Check("torch", "failed", "Torch not compiled with CUDA enabled"))
    assert [finding.id for finding in diagnosis.findings] == ["cpu-only-build", "shell-failed"]


@pytest.mark.parametrize("name", ["train.log", "logs/today", "/tmp"])
def test_a_log_that_cannot_be_read_is_not_taken_for_a_host(name):
    result = CliRunner().invoke(main, ["diagnose", name])
    assert (result.exit_code, f"The log {name} cannot be read" in result.output) == (2, True)
