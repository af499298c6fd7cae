from pathlib import Path

import pytest

from cudaup import catalog, facts, plan, settings
from cudaup.errors import CudaupError
from cudaup.report.plan import as_json

CATALOG = catalog.load()
H200 = Path(__file__).with_name("recorded").joinpath("h200-container.txt").read_text()


def test_a_real_h200_host_keeps_its_driver_and_toolkit():
    host = facts.parse(H200, CATALOG)
    assert [gpu.name for gpu in host.machine.gpus] == ["H200"]
    made = plan.install(settings.Request(), host, CATALOG)
    assert as_json(made)["kept"][:2] == ["driver 580.178.04", "CUDA 13.0 in /usr/local/cuda-13.0"]
    assert [step.id for step in made.steps] == ["shell", "modulefiles"]


def test_an_answer_cut_anywhere_never_reads_as_a_bare_host():
    for length in range(len(H200) - 1):
        with pytest.raises(CudaupError, match="cut off"):
            facts.parse(H200[:length], CATALOG)


def test_a_banner_before_the_answer_is_passed_over():
    assert facts.parse(f"Welcome!\n\n{H200}", CATALOG) == facts.parse(H200, CATALOG)


def test_reading_this_machine_leaves_nothing_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert facts.local(CATALOG, "~/gpu").packages and not list(tmp_path.iterdir())


def test_a_record_of_a_newer_format_is_refused():
    with pytest.raises(CudaupError, match="Upgrade cudaup"):
        facts.parse(f"record cudaup-record 3\n{H200}", CATALOG)


@pytest.mark.parametrize(
    ("hardware", "expected"),
    [
        ({"gpus": ["20b0"] * 2, "nvswitch": True}, {"nvswitch": True, "kind": "machine"}),
        ({"secure_boot": True}, {"secure_boot": True, "driver": None}),
        ({"gpus": ["27b8"], "subsystem": "1733"}, {"vgpu": True}),
        ({"kind": "wsl"}, {"kind": "wsl"}),
        ({"kind": "container"}, {"kind": "container"}),
    ],
)
def test_a_bare_host_is_read_without_root_and_left_as_it_was(lab, hardware, expected):
    host = lab.host(**hardware)
    before = host.snapshot()
    machine = facts.parse(host.run("sh", "guest", input=facts.script()).stdout, CATALOG).machine
    assert (str(machine.os), machine.arch, str(machine.glibc)) == ("debian-12", "x86_64", "2.36")
    assert len(machine.gpus) == len(hardware.get("gpus", [1]))
    assert {name: getattr(machine, name) for name in expected} == expected
    assert host.snapshot() == before
