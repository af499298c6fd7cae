"""Nothing of a user's is lost: files, packages, settings, running jobs and venvs."""

import subprocess
import zipfile
from contextlib import contextmanager

import pytest
from standin import wheels

from cudaup.model.task import Apply, Clean, Remove, Rollback
from cudaup.remote.py import store

JOB = """
import multiprocessing, torch
def release():
    import torch
    return torch.__version__
if __name__ == "__main__":
    print("started", flush=True)
    input()
    import torch.lazy
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(torch.__version__, torch.lazy.RELEASE, pool.apply(release), flush=True)
"""


@contextmanager
def running_job(prefix):
    (prefix.home / "job.py").write_text(JOB)
    command = [prefix.path / "envs/torch/bin/python", prefix.home / "job.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        assert job.stdout.readline() == "started\n"
        yield job
        job.kill()


@pytest.mark.thorough
def test_files_in_an_environment_outlive_every_command_and_are_named(installed):
    prefix = installed("2.6.0+cu124")
    build = (prefix.path / "envs/torch").resolve()
    mine = [build / "model.ckpt", build / "bin/train", build / "runs/1/a b\n.csv"]
    mine += [prefix.site().resolve() / "torch/patch.py", prefix.path / ".cudaup/notes.txt"]
    for path in mine:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("precious")

    assert "model.ckpt" in " ".join(prefix.apply("2.7.0").session.notes)
    prefix.apply("2.7.1")
    prefix.do(Rollback())
    kept = " ".join(prefix.do(Clean()).plan.kept)
    assert all(name in kept for name in ("model.ckpt", "bin/train", "runs/", "patch.py"))
    prefix.apply("2.6.0+cu124")  # The same recipe, whose folder now holds only the user's files.
    assert "model.ckpt" in " ".join(prefix.do(Remove()).plan.kept)
    assert prefix.snapshot() == {str(path): b"precious" for path in mine}


@pytest.mark.thorough
def test_an_edited_file_of_a_package_is_the_users(prefix):
    path = wheels.wheel(prefix.index, "numpy", "1.0", "ORIGINAL = 1\n", hashed=True)
    assert zipfile.ZipFile(path).read("numpy-1.0.dist-info/RECORD").count(b"sha256=")
    prefix.apply("2.7.1")
    edited = prefix.site().resolve() / "numpy/__init__.py"
    edited.unlink()
    edited.write_text("PATCHED_ = 1\n")  # Of the same size.
    assert prefix.steps() == []
    prefix.do(Remove())
    assert list(prefix.snapshot()) == [str(edited)]


def test_a_refused_run_deletes_nothing_even_with_the_record_gone(installed):
    prefix = installed("2.7.1")
    (prefix.path / ".cudaup/record").unlink()
    before = prefix.snapshot()
    assert "Nothing was changed" in str(prefix.attempt(Apply(), torch="2.5").error)
    assert prefix.snapshot() == before
    prefix.apply("2.7.1")
    assert prefix.release() == "2.7.1"


def test_a_projects_own_state_folder_survives_a_refused_first_run(prefix):
    (prefix.path / ".cudaup").mkdir(parents=True)
    (prefix.path / ".cudaup/notes.txt").write_text("mine")
    before = prefix.snapshot()
    assert prefix.attempt(Apply(), torch="2.5", cuda_gpu="T4").error
    assert prefix.snapshot() == before


@pytest.mark.parametrize("kind", ["folder", "file"])
def test_what_has_taken_a_links_place_is_in_the_way(installed, kind):
    prefix = installed("2.6.0+cu124")
    (link := prefix.path / "envs/torch").unlink()
    if kind == "folder":
        link.mkdir()
    (link / "mine" if kind == "folder" else link).write_text("mine")
    before = prefix.snapshot()
    assert "is in the way" in str(prefix.attempt(Apply(), torch="2.7.1").error)
    assert prefix.snapshot() == before


@pytest.mark.thorough
def test_an_upgrade_carries_packages_pins_and_settings_over_or_names_them(installed):
    prefix = installed("2.6.0+cu124")
    wheels.wheel(prefix.index, "numpy", "0.9")
    wheels.wheel(prefix.index, "theirs", "1.0")
    wheels.wheel(prefix.index, "vision", "1.0", requires=["torch==2.6.0"])
    wheels.wheel(prefix.index, "vision", "2.0", requires=["torch>=2.7"])
    wheels.wheel(prefix.index, "stuck", "1.0", requires=["torch<2.7"])
    prefix.pip("install", "numpy==0.9", "theirs", "vision==1.0", "stuck")
    (prefix.path / "envs/torch/pip.conf").write_text("[global]\ntimeout = 99\n")
    (prefix.site() / "project.pth").write_text(f"{prefix.home}\n")
    assert prefix.steps() == []  # None of that is damage.

    notes = " ".join(prefix.apply("2.7.0").session.notes)
    assert "stuck==1.0 could not be installed" in notes and "vision==1.0 does not fit" in notes
    prefix.apply("2.7.1")  # And again, from what was carried.
    wheel_names = {path.name.removesuffix(".dist-info") for path in prefix.site().glob("*-info")}
    assert {"numpy-0.9", "theirs-1.0", "vision-2.0", "torch-2.7.1"} <= wheel_names
    assert "timeout = 99" in (prefix.path / "envs/torch/pip.conf").read_text()
    assert str(prefix.home) in prefix.python("import sys; print(sys.path)")


@pytest.mark.thorough
def test_a_running_job_keeps_its_release_and_its_build(prefix):
    for release in ("2.6.0", "2.7.1"):
        with zipfile.ZipFile(wheels.torch(prefix.index, release), "a") as wheel:
            wheel.writestr("torch/lazy.py", f"RELEASE = '{release}'\n")
    prefix.apply("2.6.0+cu124")
    with running_job(prefix) as job:
        prefix.apply("2.7.1")
        assert "in use by" in " ".join(prefix.do(Clean()).plan.kept)
        assert "in use by" in str(prefix.attempt(Remove()).error)
        assert job.communicate("\n")[0].split() == ["2.6.0"] * 3
    prefix.do(Clean())
    assert len(prefix.builds) == 1


def test_a_job_that_no_process_list_shows_is_seen_by_its_lock(installed):
    """As it would be from another node, or as another user."""
    prefix = installed("2.7.1")
    build = str((prefix.path / "envs/torch").resolve())
    with running_job(prefix):
        assert store.users(build, {})
        with pytest.raises(SystemExit, match="has come into use"):
            store.delete(build, {})
    assert not store.users(build, {}) and prefix.release() == "2.7.1"


@pytest.mark.thorough
def test_a_venv_made_from_an_environment_outlives_it(installed):
    prefix = installed("2.6.0+cu124")
    prefix.python(f"import venv; venv.create({str(prefix.home / 'mine')!r}, symlinks=True)")
    prefix.apply("2.7.1")
    prefix.do(Clean())
    prefix.do(Remove())
    subprocess.run([prefix.home / "mine/bin/python", "-V"], check=True)


@pytest.mark.thorough
def test_a_build_that_a_venv_links_to_stays(installed):
    prefix = installed("2.6.0+cu124")
    (prefix.home / "code/.venv/bin").mkdir(parents=True)
    (prefix.home / "code/.venv/pyvenv.cfg").touch()
    python = prefix.home / "code/.venv/bin/python"
    python.symlink_to((prefix.path / "envs/torch").resolve() / "bin/python")
    prefix.apply("2.7.1")
    for task in (Clean(), Remove()):
        assert "code/.venv needs it" in " ".join(prefix.do(task).plan.kept)
        subprocess.run([python, "-V"], check=True)
    python.unlink()
    prefix.do(Remove())
    assert not prefix.snapshot()


@pytest.mark.thorough
def test_a_build_that_was_active_is_not_built_over_once_the_history_has_forgotten_it(installed):
    prefix = installed("2.6.0+cu124")
    notes, code = prefix.path / "envs/torch/notes.txt", prefix.site() / "torch/__init__.py"
    notes.write_text("precious")
    notes, code = notes.resolve(), code.resolve()
    with running_job(prefix):
        prefix.apply("2.7.0")
        prefix.apply("2.7.1")
        prefix.do(Clean())
    code.write_text("import what_is_not_there\n")
    prefix.apply("2.6.0+cu124")
    assert prefix.release() == "2.6.0" and notes.read_text() == "precious"


def test_an_edit_that_keeps_the_size_is_an_edit(installed):
    prefix = installed("2.6.0+cu124", "2.7.1")
    limits = prefix.build("2.6.0") / "constraints.txt"
    limits.write_text(limits.read_text().replace("2.6.0", "2.6.1"))
    prefix.do(Clean())
    assert "2.6.1" in limits.read_text()


@pytest.mark.parametrize("configured", [True, False])
def test_a_private_package_is_never_replaced_by_a_public_namesake(installed, configured):
    prefix = installed("2.6.0+cu124")
    wheels.wheel(prefix.index, "corp", "9.0", "print('public')")
    wheels.wheel(prefix.home / "private", "corp", "1.0", "print('private')")
    prefix.pip("install", "corp==1.0", "--find-links", prefix.home / "private")
    if configured:
        with (prefix.path / "envs/torch/pip.conf").open("a") as file:
            file.write(f"[global]\nfind-links = {prefix.home}/private\n")
    notes = " ".join(prefix.apply("2.7.1").session.notes)
    if configured:
        assert prefix.python("import corp") == "private"
    else:
        assert "No module" in prefix.python("import corp") and "corp==1.0 could not" in notes


@pytest.mark.thorough
def test_each_added_package_is_carried_over_or_named(installed):
    prefix = installed("2.6.0+cu124")
    wheels.wheel(prefix.index, "tensorflow", "2.15.0")
    wheels.wheel(prefix.index, "nvidia_dali_cuda120", "1.0")
    prefix.pip("install", "tensorflow", "nvidia-dali-cuda120")
    assert "stay: tensorflow." in " ".join(prefix.apply("2.7.1").session.notes)
    assert prefix.python("import nvidia_dali_cuda120") == ""
    wheels.wheel(prefix.index, "timm", "1.0")
    prefix.pip("install", "timm")
    assert "timm" in " ".join(prefix.do(Rollback()).plan.kept)


@pytest.mark.thorough
def test_a_package_that_overwrites_anothers_library_is_no_damage(prefix):
    wheels.wheel(prefix.index, "numpy", "1.0", files={"numpy/core.so": "plain"}, hashed=True)
    wheels.wheel(prefix.index, "simd", "1.0", files={"numpy/core.so": "vectorised"}, hashed=True)
    prefix.apply("2.7.1")
    prefix.pip("install", "simd")
    assert prefix.steps() == []
