"""Settings on the command line, spelt as flags or as for pyinfra."""

import click
import pytest
from click.testing import CliRunner
from driving import cudaup, unwrapped

from cudaup.cli import COMMANDS, main
from cudaup.cli.options import on_this_machine


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ("apply cuda_reboot=false", "cuda_reboot", False),
        ("apply --no-reboot", "cuda_reboot", False),
        ("apply --data cuda_reboot=yes", "cuda_reboot", True),
        ("apply -y", "cuda_reboot", None),
        ("cloud-init --from x cuda_reboot=false", "reboot", False),
        ("apply --cuda-prefix torch=2.7", "cuda_prefix", "torch=2.7"),
        ("lock -o cuda=12.4.lock", "output", "cuda=12.4.lock"),
        ("plan -- cuda=12.py", "inventory", "cuda=12.py"),
        ("install --tf 2.10", "tensorflow", "2.10"),
        ("apply --pytorch=2.7", "torch", "2.7"),
        ("apply tf=2.10", "tensorflow", "2.10"),
        ("apply torch==2.1.0", "torch", "==2.1.0"),
        ("apply torch>=2.1,<3", "torch", ">=2.1,<3"),
        ("apply python=3.9", "cuda_python", "3.9"),
        ("apply --torch 2.1 torch=2.7", "torch", "2.7"),
        ("apply --no-reboot cuda_reboot=true", "cuda_reboot", True),
        ("plan -- torch", "inventory", "torch"),
        ("doctor --python a --python b", "pythons", ("a", "b")),
        ("verify cuda_python=3.11", "pythons", ()),
    ],
)
def test_only_settings_become_flags(line, name, value):
    context = click.Context(main, **main.context_settings)
    called, command, words = main.resolve_command(context, line.split())
    assert command.make_context(called, words, context).params[name] == value


def test_a_python_under_nobodys_home_is_just_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert on_this_machine(["~project/python"]) == (f"{tmp_path}/~project/python",)


def run(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("aply", "No such command 'aply'. The nearest is apply."),
        ("instal", "The nearest is apply."),
        ("plan tensorflw=2.10", "Did you mean tensorflow?"),
        ("plan torch", "Write torch=latest"),
        ("plan --torch 2.6 --pytorch 2.7", "--torch is given 2 times"),
        ("plan --components nccl --components rdma", "with commas between its values"),
        ("plan --reboot --no-reboot", "--reboot or --no-reboot is given 2 times"),
        ("lock -oa --output b", "--output is given 2 times"),
    ],
)
def test_a_mistake_gets_the_right_spelling(line, words):
    ran = run(line)
    assert ran.exit_code == 2 and words in unwrapped(ran.stderr)


@pytest.mark.parametrize("name", COMMANDS)
def test_no_command_takes_the_last_of_two_values(name):
    for option in main.get_command(None, name).params:
        if isinstance(option, click.Option) and not (option.is_flag or option.multiple):
            flag = option.opts[0]
            assert "is given 2 times" in unwrapped(run(f"{name} {flag} 1 {flag} 2").stderr)


def test_an_appended_suggestion_replaces_the_flag_and_says_so():
    line = "resolve --gpu A100 --os debian-12"
    ran = run(f"{line} --tensorflow 1.15 tensorflow=2.4.4")
    assert ran.stdout == run(f"{line} --tensorflow 2.4.4").stdout
    assert "replaces the earlier one" in ran.stderr


def test_other_names_for_commands():
    assert run("help").stdout == run("--help").stdout
    assert cudaup("help", "uninstall").stdout == cudaup("remove", "-h").stdout != ""
