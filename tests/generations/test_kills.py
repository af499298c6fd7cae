"""Each command, killed at each file that it replaces or deletes, is finished by the next run."""

import itertools
import os
import shutil

import pytest

from cudaup.model.task import Apply, Clean, Remove, Rollback
from cudaup.remote.py import store

TASKS = {
    "upgrade": (Apply(), {"torch": "2.7.0"}),
    "rollback": (Rollback(), {}),
    "clean": (Clean(), {}),
    "remove one": (Remove(("model",)), {}),
    "remove": (Remove(), {}),
}


def add_an_environment(prefix):
    prefix.apply("2.6.0+cu124", cuda_env="model")


def outcome(prefix):
    host = prefix.host
    releases = [prefix.release(name) for name in ("torch", "model")]
    history = [(each.command, each.changes) for each in host.generations]
    names = {path for path in prefix.snapshot() if "/logs/" not in path}
    return releases, history, sorted(host.record.lines), names


@pytest.mark.parametrize(
    ("name", "stride"),
    [
        *(
            pytest.param(name, 4, marks=pytest.mark.thorough)
            for name in ("rollback", "clean", "remove one")
        ),
        *(pytest.param(name, 1, marks=pytest.mark.slow) for name in TASKS),
    ],
)
def test_a_killed_command_is_finished_by_the_next(installed, name, stride):
    task, given = TASKS[name]
    prefix = installed("2.6.0+cu124", add_an_environment, "2.7.1")
    start = shutil.copytree(prefix.path, prefix.home / "start", symlinks=True)
    prefix.do(task, **given)
    expected = outcome(prefix)

    for renames in itertools.count(1 if stride > 1 else 0, stride):
        shutil.rmtree(prefix.path, ignore_errors=True)
        shutil.copytree(start, prefix.path, symlinks=True)
        if not prefix.killed(renames, task, **given):
            break
        # Once a rollback is in the history it is over, and another would go further back.
        if not (name == "rollback" and prefix.host.generations[-1].undoes):
            prefix.do(task, **given)
        releases, history, record, names = outcome(prefix)
        assert (releases, history, record) == expected[:3], renames
        # What tells of the kill itself goes with the next change.
        leftovers = ("/work/", "/unfinished", "/pending.json", ".cudaup-new")
        assert {n for n in names if not any(part in n for part in leftovers)} == expected[3], (
            renames
        )
    print(f"{name}: {renames} kill points")
    assert renames > 1


def test_a_deletion_killed_at_any_file_is_finished_and_spares_the_users(installed, monkeypatch):
    prefix = installed("2.7.1")
    build = (prefix.path / "envs/torch").resolve()
    (build / "model.ckpt").write_text("precious")
    start, unlink = shutil.copytree(build, prefix.home / "start", symlinks=True), os.unlink

    for survived in range(len(store.Build(str(build)).ours())):
        shutil.rmtree(build)
        shutil.copytree(start, build, symlinks=True)
        fuse = iter([unlink] * survived)
        with monkeypatch.context() as patch, pytest.raises(StopIteration):
            patch.setattr(os, "unlink", lambda path, fuse=fuse: next(fuse)(path))
            store.delete(str(build), {})
        assert (build / ".deleting").exists()  # By which it is not taken for whole, nor for theirs.
        store.delete(str(build), {})
        assert [path.name for path in build.iterdir()] == ["model.ckpt"]
