"""What release 0.1's manual told people to type still works."""

import json
import shlex
from pathlib import Path

import click
import driving
import pytest
from click.testing import CliRunner

from cudaup.catalog.files import tomllib
from cudaup.cli import main

EXAMPLES = tomllib.loads(Path(__file__).with_name("release-0.1-examples.toml").read_text())
LOG = "Failed to initialize NVML: Driver/library version mismatch\n"


@pytest.fixture(autouse=True)
def folder_with_a_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.log").write_text(LOG)


def run(line):
    return CliRunner().invoke(main, shlex.split(line), input=LOG, catch_exceptions=False)


def key_paths(value, parent=""):
    """Every key of a JSON document, such as `hosts.steps.name`."""
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, parent)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield parent + key
            yield from key_paths(item, f"{parent}{key}.")


@pytest.mark.parametrize(("kind", "status"), [("succeed", 0), ("exit_with_1", 1)])
def test_those_that_need_no_host_end_as_they_did(kind, status):
    for line in EXAMPLES[kind]:
        ran = run(line)
        assert ran.exit_code == status and ran.stdout, f"{line}\n{ran.output}"


def test_the_others_parse():
    for line in EXAMPLES["parse"]:
        context = click.Context(main)
        name, command, words = main.resolve_command(context, shlex.split(line))
        command.make_context(name, words, context)


def test_no_option_is_gone():
    for name, options in EXAMPLES["options"].items():
        params = main.get_command(None, name).params
        present = {option for param in params for option in (*param.opts, *param.secondary_opts)}
        assert set(options.split()) <= present, name


def test_no_json_key_is_gone():
    for line, keys in EXAMPLES["json"].items():
        answer = json.loads(run(f"{line} --json").stdout)
        assert set(keys.split()) <= set(key_paths(answer)), line


def test_its_catalog_files_still_apply(tmp_path):
    line = "resolve --torch 2.7 --gpu H100 --os rocky-9 --driver 590"
    assert run(line).exit_code == 0
    (tmp_path / "platforms.toml").write_text(
        'format = 1\n\n[platform."rhel-9".nvidia]\ndrivers = "515-580"\n'
    )
    (tmp_path / "components.toml").write_text("format = 1\ncomponent.jupyter.port = 9000\n")
    env = {"CUDAUP_CATALOG": str(tmp_path)}
    assert driving.cudaup(*line.split(), env=env).status == 1
    plan = "plan --components jupyter --gpu T4 --os debian-12 --commands"
    assert "9000" in driving.cudaup(*plan.split(), env=env).stdout
