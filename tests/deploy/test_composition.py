"""The operations among a user's own, through the real `pyinfra` command and with no config.py."""

import json
import textwrap
from pathlib import Path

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
        path = ":".join(map(str, [Path(driving.__file__).parent, driving.ROOT / "src"]))
        arguments = ("hosts.py", "own.py", *flags)
        return driving.pyinfra(*arguments, cwd=prefix.home, env={"PYTHONPATH": path})

    return run


def results(ran):
    """Each operation's name, and how pyinfra recorded it."""
    assert ran.stdout, ran
    operations = json.loads(ran.stdout)["results"]["operations"]
    kinds = ("success", "no_change", "error")
    return [(each["name"], *(kind for kind in kinds if each[kind])) for each in operations]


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
    assert prefix.release() is None  # Both installs were one run, which the rollback undid.


def test_a_dry_run_shows_versions_and_commands_and_changes_nothing(prefix, deploy):
    code = "cudaup.install(torch='2.7')\ncudaup.verify()"
    ran = deploy(code, "--dry", "--json", "--diff")
    install, _ = json.loads(ran.stdout)["plan"]
    assert "cudaup.install" in install["name"] and "torch=2.7" in install["args"]
    assert install["hosts_with_change"] == ["@local"]
    assert ran.status == 0 and "uv pip install" in ran.stderr and not prefix.path.exists(), ran
    assert deploy("cudaup.install(torch='2.7', cuda='10.0')", "--dry").status == 1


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
    assert "has put nothing" in ran.text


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

    inventory = lab.inventory(on.host, lab.unreachable("gone"))
    assert list(driving.cudaup("plan", inventory, "--limit", "g?u", "--json").hosts) == ["gpu"]
