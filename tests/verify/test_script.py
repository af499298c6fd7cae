"""The script as a host meets it, and the checks that need no GPU."""

import glob
import os
import shutil
import subprocess
import sys

import pytest

from cudaup.remote.py.checks.shell import judge_shell
from cudaup.remote.py.checks.startup import pam_environment
from cudaup.verification import Target, parse, script
from cudaup.verification import target as target_module

NO_GPU = {"reboot_pending": True}  # the same on a machine with a GPU
TORCH = """
    import ctypes, os
    __version__ = "2.9.0"
    class version: cuda = "12.8"
    class _C:
        class _cudnn: getCompileVersion = lambda: (9, 10, 2)
    if "CUDNN" in os.environ: ctypes.CDLL(os.environ["CUDNN"])
"""
PYTHONS = glob.glob(os.path.expanduser("~/.pyenv/versions/3.[6-9].*/bin/python"))


def compile_library(path, source=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def cudnn(folder, version=91002):
    """The front and the parts of a cuDNN 9 that can do nothing but load."""
    for part in ("graph", "ops", "cnn", "adv", "heuristic"):
        compile_library(folder / f"libcudnn_{part}.so.9")
    for engine in ("precompiled", "runtime_compiled"):
        compile_library(folder / f"libcudnn_engines_{engine}.so.9")
    source = f"int cudnnGetVersion() {{ return {version}; }}"
    source += "int cudnnGetProperty(int kind, int *major) { *major = 9; return 0; }"
    for part in ("Graph", "Ops", "Cnn", "Adv"):
        source += f"int cudnn{part}VersionCheck() {{ return 0; }}"
    return compile_library(folder / "libcudnn.so.9", source)


def wheel_folder(tmp_path):
    return next(tmp_path.glob("env/lib/*/site-packages")) / "nvidia/cudnn/lib"


@pytest.mark.parametrize("python", [sys.executable, *PYTHONS])
def test_it_runs_on_this_python_with_awkward_paths(
    verify, driver, environment, monkeypatch, python
):
    monkeypatch.setattr(target_module, "SYSTEM_PYTHONS", ("/nowhere/python3",))
    torch = environment(TORCH, name="it's $HOME `é` [x]")
    env = driver(gpus=2) | {"LC_ALL": "C"}
    checks, _ = verify(env, interpreters=(python,), environments=(("torch", torch),))
    assert [checks[name].status for name in ("kernel", "peers", "torch")] == ["passed"] * 3


@pytest.mark.parametrize("shell", [path for path in map(shutil.which, ("dash", "bash")) if path])
def test_a_host_without_python_fails(verify, monkeypatch, shell):
    monkeypatch.setattr(target_module, "SYSTEM_PYTHONS", ("/nowhere/python3", "/bin/false"))
    _, report = verify(sh=shell, gpu_optional=True)
    assert [check.name for check in report.failures] == ["python"]


def test_half_a_script_fails():
    text = script(Target(**NO_GPU))
    done = subprocess.run(["sh"], input=text[: len(text) // 2], capture_output=True, text=True)
    assert not parse(done.stdout).ok


def test_nothing_stays_behind(verify, environment, tmp_path):
    litter = "    open(os.path.expanduser('~/.cache'), 'w'); open(os.environ['TMPDIR'] + '/x', 'w')"
    python = environment(TORCH + litter)
    before = set(tmp_path.rglob("*"))
    env = {"HOME": tmp_path, "TMPDIR": tmp_path}
    checks, _ = verify(env, environments=(("torch", python),), **NO_GPU)
    assert checks["torch"].status == "passed"
    assert set(tmp_path.rglob("*")) == before


def test_the_working_folder_is_not_imported_from(verify, environment, tmp_path):
    for name in ("json", "torch"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit(1)")
    checks, _ = verify(environments=(("torch", environment(TORCH)),), **NO_GPU)
    assert checks["torch"].status == "passed"


@pytest.mark.parametrize(
    ("source", "cause", "words"),
    [
        (None, None, "ModuleNotFoundError: No module named 'torch'"),
        ("import os; os.abort()", None, "import torch crashed with SIGABRT"),
        ("raise SystemExit(0)", None, "import torch failed"),
        ("while True: print('x' * 999)", None, "import torch hung: no answer in 4 s"),
        ("raise OSError('zażółć\\nmore')", None, "OSError: zażółć"),
        (TORCH + "    version.cuda = None", "cpu-only-build", "not compiled with CUDA"),
    ],
)
@pytest.mark.thorough
def test_a_framework_that_does_not_load(verify, environment, source, cause, words):
    checks, report = verify(environments=(("torch", environment(source)),), deadline=4, **NO_GPU)
    (failure,) = report.failures
    assert (failure.name, failure.cause) == ("torch", cause)
    assert words in failure.detail
    assert len(failure.evidence) < 70_000
    assert checks["torch-run"].detail == "torch failed"


def test_further_pythons(verify, environment):
    one, two, empty = environment(TORCH, "1"), environment(TORCH, "2"), environment(None, "3")
    checks, _ = verify(environments=(("torch", one),), pythons=(two, empty, "/no/python"), **NO_GPU)
    assert checks["torch:2"].detail.endswith(two)
    assert (checks["python"].status, checks["python:2"].status) == ("skipped", "failed")


def test_a_missing_sub_library_is_one_failure(verify, environment, tmp_path):
    target = {"environments": (("torch", environment(TORCH)),), **NO_GPU}
    env = {"CUDNN": cudnn(wheel_folder(tmp_path))}
    checks, _ = verify(env, **target)
    assert checks["cudnn"].detail == "cuDNN 9.10.2 loads"
    (wheel_folder(tmp_path) / "libcudnn_cnn.so.9").unlink()
    checks, report = verify(env, **target)
    assert [(c.name, c.cause) for c in report.failures] == [("cudnn", "cuda-library-missing")]
    assert checks["torch"].detail == "cudnn failed"


def test_cudnn_older_than_the_build(verify, environment, tmp_path):
    python = environment(TORCH)
    env = {"CUDNN": cudnn(wheel_folder(tmp_path), 90300)}
    checks, _ = verify(env, environments=(("torch", python),), **NO_GPU)
    assert checks["torch"].cause == "cudnn-version-conflict"


def test_a_library_from_elsewhere_is_named(verify, environment, tmp_path):
    stray = cudnn(tmp_path / "elsewhere")
    checks, _ = verify({"CUDNN": stray}, environments=(("torch", environment(TORCH)),), **NO_GPU)
    assert checks["torch"].detail.endswith(f"from outside the installation: {stray}")


@pytest.mark.parametrize(("runtime", "status"), [("11.0", "skipped"), ("12", "failed")])
def test_only_an_old_toolkit_may_lack_nvcc(verify, tmp_path, runtime, status):
    compile_library(tmp_path / f"cuda/lib64/libcudart.so.{runtime}")
    checks, _ = verify(cuda_home=str(tmp_path / "cuda"), **NO_GPU)
    assert checks["nvcc"].status == status


@pytest.mark.skipif(not os.path.exists("/usr/local/cuda/bin/nvcc"), reason="needs a real nvcc")
def test_nvcc_compiles_without_a_gpu(verify):
    checks, _ = verify(cuda_home="/usr/local/cuda", **NO_GPU)
    assert (checks["nvcc"].status, checks["nvcc-run"].status) == ("passed", "skipped")
    checks, _ = verify({"NVCC_APPEND_FLAGS": "-arch=sm_9"}, cuda_home="/usr/local/cuda", **NO_GPU)
    assert "sm_9" in checks["nvcc"].detail
    assert checks["nvcc"].status == "failed"


def test_a_new_shell_does_not_inherit_our_variables(verify, tmp_path):
    checks, _ = verify({"CUDA_HOME": tmp_path}, cuda_home=str(tmp_path), shell=True, **NO_GPU)
    assert checks["shell"].status == "failed"
    assert checks["shell"].detail.startswith("a new shell's CUDA_HOME is")


def test_a_login_starts_with_what_pam_reads():
    text = '# A=1\nPATH="/a:$PATH"\n export CUDA_HOME=/opt/cuda # ours\nnonsense\n'
    assert pam_environment(text) == {"PATH": "/a:$PATH", "CUDA_HOME": "/opt/cuda"}


def test_what_a_new_shell_must_have(tmp_path):
    compile_library(tmp_path / "bin/nvcc")
    good = {"CUDA_HOME": str(tmp_path), "PATH": f"{tmp_path}/bin"}
    assert judge_shell(good, str(tmp_path)).status == "passed"
    for bad in ({"PATH": "/nowhere"}, {"LD_LIBRARY_PATH": f"{tmp_path}/lib64/stubs"}):
        assert judge_shell(good | bad, str(tmp_path)).status == "failed"
