import json
import shlex
import subprocess
import sys

import pytest
from click.testing import CliRunner
from driving import unwrapped

from cudaup.cli import main

DESCRIBED = ["resolve", "--gpu", "RTX 3090", "--os", "ubuntu-22.04"]


def run(*arguments):
    return CliRunner().invoke(main, arguments)


def test_json_answer(catalog):
    result = run(*DESCRIBED, "--tensorflow", "2.10", "--json")
    answer = json.loads(result.stdout)
    assert (result.exit_code, answer["ok"], answer["cuda"], answer["cudnn"]) == (
        0,
        True,
        "11.2",
        "8.1",
    )
    assert answer["frameworks"][0]["version"] == "2.10.1"


def test_a_conflict_exits_1_with_its_code_fields_and_suggestions(catalog):
    result = run(*DESCRIBED, "--tensorflow", "1.15", "--json")
    assert result.exit_code == 1
    conflict = json.loads(result.stdout)
    assert (conflict["code"], conflict["fields"]["subject"]) == ("no-kernels", "CUDA 10.0")
    assert conflict["suggestions"][0]["settings"] == {"tensorflow": "2.4.4"}
    assert conflict["ways_out"][0].startswith("tensorflow=2.4.4 (CUDA 11.0")
    assert "tensorflow=2.4.4" in run(*DESCRIBED, "--tensorflow", "1.15").stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--gpu", "RTX 3095", "--os", "rocky-9"], "RTX 3090"),
        (["--gpu", "T4", "--os", "ubuntu-24.05"], "ubuntu-24.04"),
        (["--gpu", "T4", "--os", "rocky-9", "--arch", "ppc64le"], "aarch64"),
        (["--gpu", "T4", "--os", "rocky-9", "--installed-driver", "12.4"], "550.144.03"),
        (["--gpu", "T4", "--installed-driver", "550"], "--os"),
    ],
)
def test_bad_input_exits_2(arguments, words, catalog):
    result = run("resolve", *arguments)
    assert result.exit_code == 2
    assert words in unwrapped(result.stderr)


def test_without_os_it_answers_for_this_machine(catalog):
    result = run("resolve", "--gpu", "T4", "--prefix", "/gpu", "--torch", "latest", "--json")
    assert json.loads(result.stdout)["driver"]["action"] in ("none", "keep")


def test_it_imports_neither_pyinfra_nor_any_other_slow_library(catalog):
    command = [sys.executable, "-X", "importtime", "-m", "cudaup", *DESCRIBED, "--torch", "latest"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "cudaup.resolve" in imported
    assert not imported & {"pyinfra", "requests", "urllib3", "pydantic", "rich", "cudaup.facts"}


@pytest.mark.parametrize(
    "typed",
    [
        "tensorflow=2.10 cuda_driver_source=distro",
        """--data 'tensorflow="2.10"' --data cuda_driver_source=distro""",
        "--tensorflow=2.10 --cuda-driver-source distro",
        "--tensorflow 2.10 --cuda_driver_source=distro",
    ],
)
def test_settings_can_be_typed_as_messages_and_pyinfra_spell_them(typed):
    def answer(words):
        ran = CliRunner().invoke(main, shlex.split(f"resolve --gpu T4 --os debian-12 {words}"))
        assert ran.exit_code == 0, ran.output
        return ran.output

    assert answer(typed) == answer("--tensorflow 2.10 --driver-source distro")
