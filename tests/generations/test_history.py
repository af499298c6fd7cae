"""What is installed is remembered, and each run can be undone."""

import shutil
from dataclasses import replace

import pytest
from local import BROKEN
from standin import wheels

from cudaup import catalog, locking, settings
from cudaup.errors import Conflict
from cudaup.model.task import Apply, Clean, Remove, Rollback
from cudaup.plan import hook, remembered
from cudaup.report import history, plan
from cudaup.report.result import reclaimable
from cudaup.runner import Rollout, converge


@pytest.mark.thorough
def test_rollbacks_go_further_back_and_can_themselves_be_undone(installed):
    prefix = installed("2.6.0+cu124", "2.7.1", "2.7.0")
    shown = " ".join(plan.plan_lines(prefix.job(Rollback()).plan))
    assert "PyTorch 2.7.0 (cu126" in shown and "-> PyTorch 2.7.1" in shown

    prefix.do(Rollback())
    second = prefix.do(Rollback())
    assert prefix.release() == "2.6.0" and second.report.ok
    prefix.do(Rollback(second.session.run.id[:6]))
    assert prefix.release() == "2.7.1"
    prefix.do(Rollback())
    assert prefix.release() == "2.6.0"
    prefix.do(Rollback())
    assert prefix.release() is None and len(prefix.builds) == 3
    assert "no run left" in str(prefix.attempt(Rollback()).error)

    lines = "\n".join(history.fleet([prefix.job(None)]))
    assert len(prefix.host.generations) == 8 and " ".join(lines.split()).count("rolled back") == 4


@pytest.mark.thorough
def test_a_failed_upgrade_makes_no_generation_and_keeps_the_way_back(installed):
    prefix = installed("2.6.0+cu124", "2.7.1")
    wheels.torch(prefix.index, "2.7.0", BROKEN)
    assert "stays in use" in str(prefix.attempt(Apply(), torch="2.7.0").error)
    assert prefix.release() == "2.7.1" and len(prefix.host.generations) == 2
    prefix.do(Rollback())
    assert prefix.release() == "2.6.0"

    # The broken build is not taken for done once the index has been put right.
    wheels.torch(prefix.index, "2.7.0")
    prefix.apply("2.7.0")
    assert prefix.release() == "2.7.0"

    prefix.do(Clean())
    logs = [log.stem for log in prefix.path.glob(".cudaup/logs/*")]
    assert logs == [prefix.host.generations[0].run.id]


@pytest.mark.thorough
def test_only_the_latest_generation_has_to_be_whole(installed):
    prefix = installed("2.6.0+cu124", "2.7.1")
    first, latest = sorted(prefix.path.glob(".cudaup/generations/*"))
    first.write_text(first.read_text()[:50])
    assert "Generation 1 is damaged" in "".join(history.fleet([prefix.job(None)]))
    prefix.do(Clean(keep=1))
    assert not first.exists() and prefix.job(Rollback()).plan.download_mb == 0
    latest.write_text("")
    assert "2.json is cut off or damaged" in str(prefix.job(Clean()).error)


@pytest.mark.thorough
def test_a_rollback_does_not_go_back_past_a_damaged_generation(installed):
    prefix = installed("2.6.0+cu124", "2.7.1")
    prefix.apply("2.7.1", cuda_env="other")
    (prefix.path / ".cudaup/generations/2.json").write_text("")
    prefix.do(Rollback())
    assert "damaged or gone" in str(prefix.job(Rollback()).error)


@pytest.mark.thorough
def test_named_environments_stand_side_by_side_and_go_one_at_a_time(prefix):
    prefix.apply("2.6.0+cu124", cuda_env="old")
    new = prefix.apply("2.7.1", cuda_env="new")
    assert [c.name for c in new.report.checks if c.status == "passed"] == ["torch@new"]
    assert (prefix.release("old"), prefix.release("new")) == ("2.6.0", "2.7.1")
    assert prefix.steps() == [] and prefix.verifies()  # With neither the GPU nor torch named again.

    assert "It has environment old and environment new" in str(prefix.attempt(Remove(("x",))).error)
    prefix.do(Remove(("old",)))
    assert (prefix.release("old"), prefix.release("new")) == (None, "2.7.1")
    assert [path.name for path in prefix.path.glob("share/jupyter/kernels/*")] == ["cudaup-new"]
    assert len(prefix.builds) == 1

    # Its build is gone, so undoing the removal makes it again.
    assert prefix.do(Rollback()).plan.download_mb > 0
    assert prefix.release("old") == "2.6.0"


def test_another_build_of_the_same_release_is_kept_unless_one_is_named(installed):
    prefix = installed("2.7.1")
    wheels.torch(prefix.index, "2.7.1+cu118")
    assert prefix.steps(torch="2.7") == []
    assert prefix.steps(torch="2.7", cuda="11.8")[0].startswith("Install PyTorch")


@pytest.mark.thorough
def test_clean_frees_what_apply_said_and_keeps_what_is_asked(installed):
    prefix = installed("2.6.0+cu124", "2.7.1")
    promised = reclaimable(prefix.apply("2.7.0"))
    assert len(prefix.builds) == 3
    assert not prefix.job(Clean(older_than=1)).plan.steps

    cached = prefix.job(Clean()).session.host.cache_size
    freed = prefix.do(Clean(keep=1)).plan.frees
    assert prefix.job(Rollback()).plan.download_mb == 0 and len(prefix.builds) == 2
    assert freed + prefix.do(Clean()).plan.frees - cached == promised > 0
    assert len(prefix.builds) == len(prefix.host.generations) == 1
    assert prefix.verifies() and not prefix.job(Clean()).plan.steps


@pytest.mark.parametrize("first", ["link", "real"])
@pytest.mark.thorough
def test_one_prefix_under_two_spellings_is_one_prefix(prefix, first):
    prefix.path.mkdir()
    (prefix.home / "link").symlink_to(prefix.path)
    spellings = [str(prefix.home / "link"), str(prefix.path)]
    one, other = spellings if first == "link" else reversed(spellings)
    prefix.apply("2.6.0+cu124", cuda_prefix=one)
    prefix.apply("2.7.1", cuda_prefix=other)
    assert prefix.steps(cuda_prefix=one) == []
    prefix.do(Rollback(), cuda_prefix=other)
    prefix.do(Clean(), cuda_prefix=other)
    assert prefix.release() == "2.6.0"
    prefix.do(Remove(), cuda_prefix=other)
    assert not list(prefix.path.iterdir())


def test_a_copy_of_a_prefix_is_not_taken_for_the_original(installed):
    prefix = installed("2.7.1")
    shutil.copytree(prefix.path, prefix.home / "copy", symlinks=True)
    error = prefix.attempt(Remove(), cuda_prefix=str(prefix.home / "copy")).error
    assert "moved or copied" in str(error) and prefix.release() == "2.7.1"


def test_a_change_to_cudaups_own_hook_rebuilds_nothing(installed, monkeypatch):
    prefix = installed("2.7.1")
    builds, text = prefix.builds, hook.source("py/hook.py") + "# One more comment.\n"
    monkeypatch.setattr(hook, "source", lambda _: text)
    assert prefix.apply("2.7.1").plan.download_mb == 0
    assert prefix.builds == builds and (prefix.site() / "_cudaup.py").read_text() == text
    assert len(prefix.host.generations) == 1


@pytest.mark.thorough
def test_a_run_that_comes_between_a_build_and_its_activation_is_not_overwritten(installed):
    prefix = installed("2.6.0+cu124")
    job = prefix.job(Apply(), torch="2.7.1")
    verify = job.session.verify

    def overtaken(target):
        prefix.apply("2.7.0", cuda_env="other")
        job.session.gather()
        return verify(target)

    job.session.verify = overtaken
    converge(job, Rollout())
    assert "Another cudaup run changed this host" in str(job.error)
    prefix.apply("2.7.1")
    assert (prefix.release(), prefix.release("other")) == ("2.7.1", "2.7.0")


def test_only_the_machine_that_named_a_gpu_goes_without_one(installed):
    prefix = installed("2.7.1")
    host = prefix.host
    if not host.machine.gpus:
        assert host.assumed_gpu.name == "Tesla T4"
    assert replace(host, hostname="a-clone").assumed_gpu is None


def test_a_rollback_to_a_build_that_no_longer_imports_leaves_the_working_one(installed):
    prefix = installed("2.6.0+cu124", "2.7.1")
    (code,) = prefix.build("2.6.0").glob("lib/*/site-packages/torch/__init__.py")
    code.write_text("import what_is_not_there\n")
    assert "stays in use" in str(prefix.attempt(Rollback()).error)
    assert prefix.release() == "2.7.1" and len(prefix.host.generations) == 2


@pytest.mark.thorough
def test_a_run_is_not_undone_from_under_a_later_one(installed):
    prefix = installed("2.6.0+cu124", "2.7.1")
    first, second = (each.run.id for each in prefix.host.generations)
    assert f"--run {second}" in str(prefix.attempt(Rollback(first)).error)
    prefix.apply("2.7.0", cuda_env="other")
    prefix.do(Rollback(second))
    assert (prefix.release(), prefix.release("other")) == ("2.6.0", "2.7.0")


def test_clean_spares_a_build_that_is_linked_but_not_yet_recorded(installed):
    prefix = installed("2.6.0+cu124", "2.7.1")
    (link := prefix.path / "envs/torch").unlink()
    link.symlink_to(prefix.build("2.6.0"))
    prefix.do(Clean())
    assert prefix.release() == "2.6.0"


def test_clean_keeps_a_way_back_and_not_a_repair(installed):
    prefix = installed("2.6.0+cu124", "2.7.1")
    (prefix.site() / "torch/__init__.py").unlink()
    prefix.do(Apply())
    prefix.do(Clean(keep=1))
    assert len(prefix.builds) == 2
    assert prefix.do(Rollback()).plan.download_mb == 0 and prefix.release() == "2.6.0"


@pytest.mark.thorough
def test_an_environments_name_is_only_a_name(prefix):
    prefix.apply("2.7.1", cuda_env="python-3.11")
    assert "no environment nosuch" in str(prefix.attempt(Apply(), cuda_env="nosuch").error)
    prefix.do(Remove(("python-3.11",)))
    assert prefix.builds == []


def test_a_framework_that_is_added_to_an_environment_joins_those_in_it(prefix):
    prefix.apply("2.7.1", cuda_env="model")
    asked = settings.parse({"jax": "latest", "cuda_env": "model"}, catalog.load())
    request, _ = remembered.completed(asked, prefix.host, catalog.load())
    assert {name: str(version) for name, version in request.frameworks} == {
        "torch": "2.7.1",
        "jax": "latest",
    }


def test_a_lock_of_nothing_is_not_taken_for_a_lock_of_what_is_installed(installed):
    prefix = installed("2.7.1")
    session = prefix.job(None).session
    with pytest.raises(Conflict, match="this host's environments: torch"):
        locking.entry(session.request, session.host, session.catalog)
