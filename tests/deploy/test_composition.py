"""The operations among a user's own, through the real `pyinfra` command and with no config.py."""

import json
import re
import textwrap

import driving
import pytest
from isolated import in_own_process
from local import BROKEN
from standin import wheels

PREAMBLE = """
import cudaup
from pyinfra.operations import files, python, server
"""


@pytest.fixture
def deploy(prefix):
    def run(code, *flags, **data):
        data = {"cuda_prefix": str(prefix.path), "cuda_gpu": "T4", "_env": prefix.env} | data
        (prefix.home / "hosts.py").write_text(f"hosts = [('@local', {data!r})]\n")
        (prefix.home / "own.py").write_text(PREAMBLE + textwrap.dedent(code))
        return driving.pyinfra("hosts.py", "own.py", *flags, cwd=prefix.home)

    return run


def results(ran):
    """Each operation's name, and how pyinfra recorded it."""
    assert ran.stdout, ran
    operations = json.loads(ran.stdout)["results"]["operations"]
    kinds = ("success", "no_change", "error")
    return [(each["name"], *(kind for kind in kinds if each[kind])) for each in operations]


@pytest.mark.thorough
def test_each_call_plans_when_it_runs_and_says_whether_it_changed_anything(prefix, deploy):
    prefix.apply("2.7.1")
    code = f"""
        server.shell(name="wipe", commands="rm -r {prefix.path}")
        first = cudaup.install(name="first", torch="2.6.0+cu124")
        cudaup.verify(name="verify")
        cudaup.install(name="upgrade", torch="2.7.1")
        again = cudaup.install(name="again", torch="2.7.1")
        server.shell(name="restart", commands="true", _if=first.did_change)
        server.shell(name="no restart", commands="true", _if=again.did_change)
        cudaup.rollback(name="back")
        cudaup.clean(name="clean")
    """
    ran = deploy(code, "-y", "--json")
    assert ran.status == 0, ran
    changed = [name for name, kind in results(ran) if kind == "success"]
    assert changed == ["wipe", "first", "upgrade", "restart", "back", "clean"]
    assert "Install PyTorch 2.6.0" in ran.text and "2 hosts" not in ran.text
    assert "--> again == @local Nothing changed." in ran.text
    assert prefix.release() is None  # Both installs were one run, which the rollback undid.


def test_a_dry_run_shows_versions_and_commands_and_changes_nothing(prefix, deploy):
    code = "cudaup.install(torch='2.7')\ncudaup.verify()"
    ran = deploy(code, "--dry", "--json", "--diff")
    install, _ = json.loads(ran.stdout)["plan"]
    assert install["name"] == "cudaup.install (torch=2.7)"  # With no host's own data.
    assert install["hosts_with_change"] == ["@local"]
    assert ran.status == 0 and "uv pip install" in ran.stderr and not prefix.path.exists(), ran

    conflict = "cudaup.install(torch='2.7', cuda='10.0')"
    alone, second = (deploy(each + conflict, "--dry") for each in ("", "server.shell('true')\n"))
    assert alone.status == second.status == 1
    assert "Earlier operations" in second.text and "Earlier operations" not in alone.text


@pytest.mark.thorough
def test_a_failure_is_retried_ignored_or_skipped_as_asked(prefix, deploy):
    good = wheels.torch(prefix.home / "later", "2.7.1")
    wheels.torch(prefix.index, "2.7.1", BROKEN)
    wheels.torch(prefix.index, "2.7.0", BROKEN)
    code = f"""
        import shutil, time
        cudaup.install(name="skipped", torch="2.7", cuda="10.0", _if=lambda: False)
        cudaup.install(name="ignored", torch="2.7.0", _ignore_errors=True)
        sleep = time.sleep
        # pyinfra waits between tries. Meanwhile the index is put right.
        time.sleep = lambda s: shutil.copy("{good}", "{prefix.index}") if s == 7 else sleep(s)
        cudaup.install(name="retried", torch="2.7.1", _retries=2, _retry_delay=7)
        server.shell(name="later", commands="true")
    """
    ran = deploy(code, "-y", "--json")
    assert ran.status == 0 and prefix.release() == "2.7.1", ran
    assert results(ran) == [
        *[("skipped", "no_change"), ("ignored", "error")],
        *[("retried", "success"), ("later", "success")],
    ]


def test_a_refusal_before_the_question_is_not_final(prefix, deploy):
    """The plan is first made while the prefix is in no state for it."""
    (prefix.path / ".cudaup").mkdir(parents=True)
    (prefix.path / ".cudaup/record").write_text("cudaup-record 99\n")
    code = f"""
        import builtins
        builtins.input = lambda: ""
        server.shell(commands="rm -r {prefix.path}")
        cudaup.install(torch="2.7")
    """
    ran = deploy(code)
    assert ran.status == 0 and "Upgrade cudaup" in ran.text and prefix.release() == "2.7.1", ran


@pytest.mark.parametrize("flags", [(), ("--no-wait",), ("--serial",)])
def test_a_failure_fails_the_run_and_skips_what_follows(prefix, deploy, flags):
    code = f"cudaup.verify()\nfiles.file('{prefix.home}/later')"
    with_flags = ("-y", *flags)
    if flags == ("--no-wait",):  # pyinfra itself prints a traceback here.
        code = "import sys; sys.stderr = sys.stdout\n" + code
    ran = deploy(code, *with_flags)
    assert ran.status == 1 and not (prefix.home / "later").exists(), ran
    assert re.search(r"(?m)^\[@local\] .*has put nothing", ran.stderr + ran.stdout)


def test_a_time_limit_holds(prefix, deploy):
    wheels.torch(prefix.index, "2.7.1", "import time; time.sleep(20)")
    ran = deploy("cudaup.install(torch='2.7.1', _timeout=3)", "-y")
    assert ran.status == 1 and "It was stopped" in ran.text, ran


def test_other_deploys_data_is_ignored_and_a_typo_stops_the_run(prefix, deploy):
    theirs = dict.fromkeys(["touch", "ajax", "torch_home", "cuda_visible_devices"], "1")
    assert deploy("cudaup.install(torch='2.7')", "--dry", **theirs).status == 0
    for typo in ("tensorflw", "cuda_drivr"):
        ran = deploy(f"files.file('{prefix.home}/x')\ncudaup.install()", "-y", **{typo: "580"})
        assert ran.status == 2 and "Did you mean" in ran.text and not (prefix.home / "x").exists()


@pytest.mark.parametrize("keyword", ["sudo", "_sudoo"])
def test_a_misspelt_argument_of_pyinfras_stops_the_run(deploy, keyword):
    ran = deploy(f"cudaup.install(torch='2.7', {keyword}=False)", "-y")
    assert ran.status == 2 and "nearest of pyinfra's is _sudo." in ran.text, ran


@pytest.mark.thorough
def test_remove_takes_a_part_only_where_it_is_told_to(prefix, deploy):
    for name in ("a", "b", "c"):
        prefix.apply("2.7.1", cuda_env=name)
    assert deploy("cudaup.remove()", "-y", "--data", "cuda_env=a").status == 0
    assert [prefix.release(name) for name in "abc"] == [None, "2.7.1", "2.7.1"]
    assert deploy("cudaup.remove()", "-y", cuda_env="b").status == 0
    assert not prefix.path.exists()


def test_through_pyinfras_api_a_bad_setting_is_an_exception(tmp_path):
    code = """
        import cudaup
        from pyinfra.api import Config, Inventory, OperationValueError, State
        from pyinfra.api.connect import connect_all
        from pyinfra.api.operation import add_op
        from pyinfra.api.operations import run_ops
        state = State(Inventory((["@local"], {})), Config())
        connect_all(state)
        try:
            add_op(state, cudaup.install, torch="two")
        except OperationValueError as error:
            result = ["is not a version" in str(error)]
        [meta] = add_op(state, cudaup.remove, cuda_prefix=os.getcwd() + "/gpu").values()
        run_ops(state)
        result += [type(meta).__name__, meta.did_change()]
    """
    assert in_own_process(code, tmp_path) == [True, "OperationMeta", False]


def test_sudo_false_is_respected_and_limit_picks_hosts(stage, lab, mirror, tmp_path):
    on = stage(name="gpu")
    own = tmp_path / "own.py"
    own.write_text("import cudaup\ncudaup.install(cuda='12.6', cudnn='9.3', _sudo=False)\n")
    ran = driving.pyinfra(on.inventory, own, "-y", env=on.env, cwd=tmp_path)
    assert ran.status == 1 and "cannot become root" in ran.text, ran
    assert "COMMAND=" not in on.host.run("journalctl -t sudo", user="root").stdout

    own.write_text("import cudaup\ncudaup.install(_sudo=True, _sudo_user='ml')\n")
    ran = driving.pyinfra(on.inventory, own, "--dry", env=on.env, cwd=tmp_path)
    assert "cannot become ml (sudo: unknown user ml)" in ran.text and "cuda_prefix" not in ran.text

    inventory = lab.inventory(on.host, lab.unreachable("gone"))
    assert list(driving.cudaup("plan", inventory, "--limit", "g?u", "--json").hosts) == ["gpu"]


@pytest.mark.slow
@pytest.mark.parametrize("by_hand", [False, True])
def test_a_deploy_continues_after_a_reboot_and_sees_a_change(stage, tmp_path, by_hand):
    on = stage(bound="nouveau")
    on.host.use_module("nouveau")
    own = tmp_path / "own.py"
    own.write_text(
        f"{PREAMBLE}stack = cudaup.install(cuda='none')\n"
        "files.file('/var/tmp/changed', _if=stack.did_change)\n"
    )

    def run(*flags):
        return driving.pyinfra(on.inventory, own, "-y", *flags, env=on.env, cwd=tmp_path)

    changed = on.host.root / "var/tmp/changed"
    ran = run()
    assert ran.status == 1 and "Reboot needed" in ran.text and not changed.exists(), ran
    if by_hand:
        on.host.reboot()
    ran = run("--data", "cuda_reboot=true")
    assert ran.status == 0 and changed.exists() != by_hand, ran
    assert ("Nothing changed." if by_hand else "Rebooted. No check failed.") in ran.text
