"""Projects installed for real, from a stand-in index: on this machine, and on a host over SSH."""

import os
import subprocess
import sys
import zipfile
from dataclasses import replace
from unittest import mock

import driving
import pytest
from local import Prefix, Shell
from standin import wheels
from standin.index import local_package

from cudaup import locking, settings
from cudaup import plan as planner
from cudaup.errors import BadInput
from cudaup.model.task import Apply
from cudaup.project import snapshot, solve
from cudaup.report.plan import change_rows
from cudaup.report.stack import package_changes


@pytest.fixture
def prefix(index, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    prefix = Prefix(tmp_path)
    prefix.env = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin", "UV_DEFAULT_INDEX": index.url}
    prefix.own = prefix.host.machine.pythons[0].version
    return prefix


def project(folder, text):
    folder.mkdir(exist_ok=True)
    (folder / "requirements.txt").write_text(text)
    return folder


def apply(prefix, **given):
    """As a new process would."""
    for cached in (solve.solve, snapshot.digest, snapshot.pack):
        cached.cache_clear()
    given = {"cuda_gpu": "T4", "cuda_python": prefix.own, **given}
    return prefix.do(Apply(), **{key: str(value) for key, value in given.items()})


def run(prefix, *command, name="model"):
    env = prefix.env | {"UV_NO_CACHE": "1"}
    return driving.cudaup("run", "--prefix", prefix.path, "--env", name, "--", *command, env=env)


@pytest.mark.thorough
def test_a_project_is_kept_extended_and_rebuilt_from_its_own_recipe(prefix, tmp_path, index):
    model = project(tmp_path / "Model", "torch==2.6.0\ntorchvision\n./tools\n")
    local_package(model / "tools", "tools", "X = 1")
    apply(prefix, cuda_project=model)
    code = "import tools, torchvision; print(tools.X, torchvision.__version__)"
    assert prefix.python(code, "model") == "1 0.21.0"
    assert prefix.steps(cuda_project=model, cuda_python=prefix.own) == prefix.steps() == []

    (model / "tools/module.py").write_text("X = 2")
    apply(prefix, cuda_env="model", cuda_packages="einops")
    assert prefix.python(f"import einops; {code}", "model") == "2 0.21.0"

    # With the project gone, a swapped torch is named, and repaired from the host's own copy.
    model.rename(tmp_path / "elsewhere")
    prefix.pip("install", "--no-deps", "torch==2.7.1", name="model")
    assert prefix.job(Apply()).plan.faults == ("environment model: torch is 2.7.1, not 2.6.0",)
    prefix.do(Apply())
    assert (prefix.release("model"), prefix.python(code, "model")) == ("2.6.0", "2 0.21.0")


def test_a_project_downloads_no_less_than_its_framework(prefix, tmp_path):
    model = project(tmp_path / "model", "torch==2.6.0\n")
    plan = prefix.job(Apply(), cuda_gpu="T4", cuda_project=str(model)).plan
    assert plan.stack.packages.download_mb == 0
    assert plan.download_mb >= plan.stack.frameworks[0].download_mb > 1000


def test_the_first_package_added_to_a_framework_changes_no_other(prefix):
    apply(prefix, torch="2.6.0")

    def pins(**given):
        job = prefix.job(Apply(), cuda_gpu="T4", cuda_packages="einops numpy", **given)
        return {"torch==2.6.0", "einops==0.8.1", "numpy==2.3.0"} - {*job.plan.stack.packages.pins}

    assert pins() == pins(torch="2.6") == set()
    assert pins(torch="latest") == {"torch==2.6.0"}
    assert pins(cuda_as_of="2025-02-01") == {"einops==0.8.1", "numpy==2.3.0"}


def test_later_installs_keep_the_stack_under_run_and_under_activation(prefix, tmp_path):
    prefix.apply("2.6.0+cu124", cuda_env="model")
    uv = [sys.executable, "-m", "uv", "pip", "install", "--python", f"{prefix.path}/envs/model"]
    assert run(prefix, *uv, "torchaudio").status == 0
    assert prefix.python("import torchaudio as t; print(t.__version__)", "model") == "2.6.0"
    assert run(prefix, *uv, "torchvision==0.22.1").status == 1

    script = '. "$0/bin/activate"; "$@" torchvision; deactivate; echo "${UV_CONSTRAINT-unset}"'
    shell = ["bash", "-uc", script, f"{prefix.path}/envs/model", *uv]
    assert subprocess.check_output(shell, env=prefix.env, text=True) == "unset\n"
    assert prefix.python("import torchvision as t; print(t.__version__)", "model") == "0.21.0"
    assert prefix.release("model") == "2.6.0"


@pytest.mark.thorough
def test_run_passes_on_words_and_status_and_says_what_it_cannot_find(prefix):
    prefix.apply("2.7.1", cuda_env="model")
    code = "import sys, torch; print(torch.__version__, sys.argv[1:]); sys.exit(7)"
    ran = run(prefix, "python", "-c", code, "--json", "torch=1", "a b")
    assert (ran.status, ran.stdout) == (7, "2.7.1 ['--json', 'torch=1', 'a b']\n")
    assert run(prefix, "no-such-program").status == 127
    assert "Installed: model" in run(prefix, "true", name="other").text


def test_an_editable_package_on_this_machine_is_used_where_it_is(prefix, tmp_path, monkeypatch):
    monkeypatch.setattr(Shell, "name", "@local")
    model = project(tmp_path / "model", "tqdm\n-e ./tools\n")
    local_package(model / "tools", "tools", "X = 1")
    apply(prefix, cuda_project=model)
    (model / "tools/module.py").write_text("X = 2")
    assert prefix.python("import module; print(module.X)", "model") == "2"
    assert not apply(prefix, cuda_project=model).plan.steps


@pytest.mark.thorough
def test_a_package_with_a_requirements_file_is_installed_edited_and_used(
    prefix, tmp_path, monkeypatch
):
    monkeypatch.setattr(Shell, "name", "@local")
    model = local_package(project(tmp_path / "model", "tqdm\n"), "own", "X = 1", setup="")
    (model / "ipykernel_launcher.py").write_text("import shutil; print(shutil.which('python'))")
    apply(prefix, cuda_project=model)
    assert prefix.python("import module; print(module.X)", "model") == "1"

    # Its own package is nobody's addition, so there is nothing to carry over.
    project(model, "tqdm\neinops\n")
    steps = [step.id for step in apply(prefix, cuda_env="model").plan.steps]
    assert "build-model" in steps and "carry-over-model" not in steps
    python = f"{prefix.path}/envs/model/bin/python"
    in_notebook = subprocess.check_output([python, "-m", "ipykernel_launcher"], text=True)
    assert os.path.samefile(os.path.dirname(in_notebook), os.path.dirname(python))

    # A setup script that has rotted does not cost the environment.
    other = local_package(project(tmp_path / "other", "tqdm\n"), "rotten", setup="")
    (other / "backend.py").write_text("import pip.req")
    assert "did not build" in " ".join(apply(prefix, cuda_project=other).session.notes)

    ran = driving.cudaup("run", "--prefix", prefix.path, "python", "-c", "import einops", cwd=model)
    assert ran.status == 0


@pytest.mark.thorough
def test_repositories_are_held_to_their_commits_and_editable_ones_used_in_place(prefix, tmp_path):
    def commit(name, code):
        folder = local_package(tmp_path / name, name, code)
        git = ["git", "-C", folder, "-c", "user.name=A", "-c", "user.email=a@example.org"]
        for words in ("init -qb main", "add .", "commit -qm Change"):
            subprocess.run([*git, *words.split()], check=True)
        return f"git+{folder.as_uri()}@main"

    lines = f"torch==2.6.0\n{commit('plain', 'X = 1')}\n-e {commit('inplace', 'X = 1')}#egg=inplace"
    apply(prefix, cuda_project=project(tmp_path / "model", lines))
    commit("plain", "X = 2"), commit("inplace", "X = 2")
    prefix.pip("uninstall", "torch", name="model")
    prefix.do(Apply())
    # `module` is in the repository, and in no wheel of it.
    assert prefix.python("import plain, module; print(plain.X, module.X)", "model") == "1 1"
    assert prefix.steps() == []


@pytest.mark.thorough
def test_a_relative_path_among_the_packages_is_found_from_anywhere(prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(local_package(tmp_path / "my tools", "tools", "X = 1"))
    apply(prefix, cuda_env="model", cuda_packages=".")
    monkeypatch.chdir(tmp_path)
    apply(prefix, cuda_env="model", torch="2.6")
    assert prefix.python("import tools, torch; print(tools.X)", "model") == "1"


@pytest.mark.thorough
def test_a_package_that_does_not_import_is_never_activated(prefix, tmp_path, index):
    index.wheel("xformers", "1.0", "2025-01-01", source="raise ImportError('undefined symbol')")
    model = project(tmp_path / "model", "torch==2.6.0\n")
    apply(prefix, cuda_project=model)
    job = prefix.attempt(Apply(), cuda_env="model", cuda_packages="xformers")
    assert "undefined symbol" in str(job.error)
    assert prefix.python("import xformers", "model").endswith("No module named 'xformers'")


def test_export_gives_what_uv_installs_into_a_venv_of_ones_own(prefix, index, tmp_path):
    env = {"UV_DEFAULT_INDEX": index.url, "UV_NO_CACHE": "1"}
    model = project(tmp_path / "model", "torch==2.6.0\ntorchaudio\n")
    flags = ["export", "--project", model, "--os=debian-12", "--gpu=L4", "--python", prefix.own]
    for kind, name in (("requirements", "pinned.txt"), ("pylock", "pylock.toml")):
        assert driving.cudaup(*flags, "--format", kind, "-o", tmp_path / name, env=env).status == 0
        uv = [
            sys.executable,
            "-m",
            "uv",
            "pip",
            "install",
            "--python",
            prefix.pythons[0].path,
            "-q",
        ]
        target = tmp_path / kind
        subprocess.run(
            [*uv, "--target", target, "-r", tmp_path / name], env=os.environ | env, check=True
        )
        assert (target / "torchaudio-2.6.0.dist-info").is_dir()
    assert driving.cudaup(*flags, "-o", model / "requirements.txt", env=env).status == 2
    dockerfile = driving.cudaup(*flags, "--format", "dockerfile", env=env).stdout
    assert f"FROM python:{prefix.own}\n" in dockerfile and "torchaudio==2.6.0 " in dockerfile


@pytest.mark.slow
def test_two_projects_stand_side_by_side_over_ssh_and_one_is_locked(stage, index, tmp_path):
    uv = {"UV_DEFAULT_INDEX": index.url}
    on = stage(user="guest", gpus=(), data={"cuda_prefix": "~/gpu", "cuda_gpu": "T4", "_env": uv})
    on.env |= uv | {"UV_CACHE_DIR": str(tmp_path / "cache")}
    old = project(tmp_path / "old", "torch==2.1.2\ntorchvision\n./ops\n")
    local_package(old / "ops", "ops", setup="import torch")
    new = project(tmp_path / "new", "torch==2.7.1\nmoving\n")
    index.wheel("moving", "1.0", "2025-01-01")

    def python(name, code):
        return on.host.run(f"/home/guest/gpu/envs/{name}/bin/python -c '{code}'").stdout.strip()

    lock = tmp_path / "cudaup.lock"
    assert (
        driving.cudaup("lock", on.inventory, "--project", new, "-o", lock, env=on.env).status == 0
    )
    index.wheel("moving", "2.0", "2025-01-02")
    on.apply("--project", old)
    on.apply("--lock", lock)
    assert python("old", "import ops; print(ops.BUILT_WITH)") == "2.1.2"
    assert (
        python("new", "import torch, moving; print(torch.__version__, moving.__version__)")
        == "2.7.1 1.0"
    )
    (new / "requirements.txt").write_text("torch==2.7.1\n")
    assert "changed since they were locked" in on.error("plan", "--lock", lock, "--project", new)

    on.apply("--env", "old", "--torch", "2.6")
    assert python("old", "import ops; print(ops.BUILT_WITH)") == "2.6.0"


@pytest.mark.thorough
def test_an_environment_is_locked_as_it_is_installed(prefix, tmp_path, index, catalog):
    def locked(host):
        request = settings.parse({"cuda_prefix": prefix.path, "cuda_env": "model"}, catalog)
        with mock.patch.object(locking, "_pins", return_value=()):  # Python is conda-forge's.
            return locking.entry(request, host, catalog).packages

    index.wheel("moving", "1.0", "2026-01-01")
    model = local_package(project(tmp_path / "model", "moving\ntorch\n"), "own", setup="")
    apply(prefix, cuda_project=model)
    index.wheel("moving", "2.0", "2026-02-01")
    project(model, "moving>=2\ntorch\n")
    snapshot.digest.cache_clear()
    packages = locked(host := prefix.host)
    assert "moving==1.0" in packages.pins

    # One that came from a lock does not know where its project is.
    last, packages = host.generations[-1], replace(packages, sources=())
    after = last.after.with_parts(replace(last.after.environments[0], packages=packages))
    host = replace(host, generations=(replace(last, after=after),))
    request = settings.parse({"cuda_prefix": prefix.path, "cuda_packages": "tqdm"}, catalog)
    with pytest.raises(BadInput, match="Name cuda_project"):
        planner.install(request, host, catalog)
    assert locked(host) == packages


@pytest.mark.thorough
def test_a_request_is_about_one_environment_and_learns_nothing_from_another(prefix):
    apply(prefix, cuda_env="a", cuda_packages="tqdm einops==0.7.0")
    apply(prefix, cuda_env="b", cuda_packages="tqdm einops")
    assert prefix.python("import einops; print(einops.__version__)", "b") == "0.8.1"
    assert "several environments" in str(prefix.job(Apply(), cuda_packages="none").error)
    assert "cudaup remove" in str(prefix.job(Apply(), cuda_env="a", cuda_packages="none").error)


def test_a_projects_own_package_is_left_out_if_it_is_too_large(prefix, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_MB", 0)
    model = local_package(project(tmp_path / "model", "tqdm\n"), "own", setup="")
    assert "left out" in " ".join(apply(prefix, cuda_project=model).session.notes)
    (model / "weights.pt").write_text("trained")
    assert not apply(prefix, cuda_project=model).plan.steps
    assert "more than 0 MB" in str(
        prefix.job(Apply(), cuda_env="b", cuda_packages=str(model)).error
    )


@pytest.mark.thorough
def test_a_projects_own_package_takes_the_place_of_its_release(prefix, tmp_path):
    model = local_package(project(tmp_path / "model", "tqdm==1.0\n"), "tqdm", "X = 1", setup="")
    apply(prefix, cuda_project=model)
    assert prefix.python("import tqdm; print(tqdm.X)", "model") == "1"
    assert prefix.steps(cuda_project=model) == prefix.steps() == []


def test_the_copy_of_a_package_shows_others_no_secret(prefix, tmp_path):
    model = local_package(project(tmp_path / "model", "tqdm\n"), "own", setup="")
    (model / ".env").write_text("TOKEN=secret")
    (model / "key.json").touch(0o600)
    apply(prefix, cuda_project=model)
    modes = {e.name: e.stat().st_mode & 0o777 for e in prefix.path.glob("envs/model/src/0/*")}
    assert (modes["key.json"], modes["module.py"], modes.get(".env")) == (0o600, 0o644, None)


@pytest.mark.thorough
def test_a_wheel_built_for_the_previous_torch_is_named_and_left_behind(prefix, tmp_path, index):
    prefix.apply("2.6.0+cu124", cuda_env="model")
    wheel = wheels.wheel(tmp_path, "attention", "1.0")
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("attention/_C.so", "needs libc10.so")
    prefix.pip("install", str(wheel), "einops", name="model")
    with open(prefix.site("model") / "attention-1.0.dist-info/RECORD", "a") as record:
        record.write("attention/_C.so,,\n")
    prefix.apply("2.7.1", cuda_env="model")
    assert prefix.python("import einops, attention", "model").endswith("named 'attention'")


@pytest.mark.thorough
def test_packages_are_added_to_a_plain_environment_and_dropped_again(prefix):
    prefix.apply("2.6.0+cu124", cuda_env="model")
    prefix.do(Apply(), cuda_packages="einops==0.8.1")
    plan = prefix.do(Apply(), cuda_packages="tqdm einops==0.7.0").plan
    assert package_changes(plan.before, plan.after) == [
        "  model adds tqdm 1.0",
        "  model changes einops 0.8.1 -> 0.7.0",
    ]
    assert not prefix.steps(cuda_packages="tqdm")
    rows = change_rows(prefix.job(Apply(), cuda_packages="einops==0.8.1").plan.changes)
    assert "in another build" in " ".join(" ".join(rows).split())
    code = "import einops, torch; print(einops.__version__, torch.__version__)"
    assert prefix.python(code, "model") == "0.7.0 2.6.0"
    prefix.do(Apply(), cuda_packages="none")
    assert prefix.python(code, "model").endswith("named 'einops'")
    assert prefix.release("model") == "2.6.0"


@pytest.mark.slow
def test_a_project_is_installed_system_wide_by_pyinfra(stage, index, tmp_path):
    uv = {"UV_DEFAULT_INDEX": index.url}
    model = project(tmp_path / "model", "torch==2.6.0\n-e ./tools\n")
    local_package(model / "tools", "tools", "X = 1")
    on = stage(data={"_env": uv, "cuda_project": str(model), "cuda_source": "wheels"})
    env = on.env | uv | {"UV_CACHE_DIR": str(tmp_path / "cache")}
    ran = driving.pyinfra(on.inventory, "deploy/cuda.py", "-y", env=env)
    assert ran.status == 0, ran
    python = "/opt/cudaup/envs/model/bin/python"
    assert on.host.run(f"{python} -c 'import tools; print(tools.X)'").stdout == "1\n"
    assert on.loaded
