"""The TensorFlow checks against a real TensorFlow and NVIDIA's real libraries: 7 GB."""

import shutil
import subprocess
import sys
from contextlib import contextmanager
from importlib.resources import files

import pytest
import standin

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tensorflow")
    uv = [sys.executable, "-m", "uv", "-q"]
    subprocess.run([*uv, "venv", "-p", sys.executable, folder], check=True)
    wanted = ["tensorflow[and-cuda]==2.22.1", "numpy<2.6"]
    subprocess.run([*uv, "pip", "install", "-p", folder, *wanted], check=True)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def failures(verify, venv):
    environments = (("tensorflow", str(venv / "bin/python")),)
    return lambda: verify(environments=environments, reboot_pending=True)[1].failures


@contextmanager
def without(venv, name):
    (path,) = venv.glob(f"lib/*/site-packages/nvidia/*/lib/{name}")
    aside = path.rename(venv / "aside")
    yield
    aside.rename(path)


def python(venv, code, **env):
    done = subprocess.run(
        [venv / "bin/python", "-Bc", code], env=env, capture_output=True, text=True
    )
    return done.stdout + done.stderr


def test_its_loader_finds_every_library(failures):
    assert failures() == ()


def test_a_missing_library(failures, venv):
    with without(venv, "libcufft.so.11"):
        (failure,) = failures()
    assert failure.detail == "TensorFlow 2.22.1 cannot load libcufft"
    assert "Could not load dynamic library 'libcufft.so.11'" in failure.evidence


def test_a_missing_sub_library(failures, venv):
    with without(venv, "libcudnn_cnn.so.9"):
        assert [failure.cause for failure in failures()] == ["cuda-library-missing"]


def test_the_computation_is_right_on_a_cpu_and_never_moves_there(venv):
    code = """
import tensorflow as tf
from checks.frameworks import tensorflow_computes
print("right:", tensorflow_computes(tf, "/CPU:0"))
tensorflow_computes(tf, "/GPU:0")
"""
    output = python(venv, code, PYTHONPATH=str(files("cudaup.remote.py")), CUDA_VISIBLE_DEVICES="")
    assert "right: an XLA step" in output
    assert "Cannot assign a device" in output


def test_it_lists_the_stand_in(venv, tmp_path):
    code = "import tensorflow as tf; print(tf.config.list_physical_devices('GPU'))"
    assert "physical_device:GPU:0" in python(
        venv, code, LD_LIBRARY_PATH=str(standin.build(tmp_path))
    )


@pytest.mark.skipif(not shutil.which("micromamba"), reason="Python 3.6 comes from micromamba")
@pytest.mark.parametrize("release", ["1.0.1", "1.4.1", "1.12.0"])
def test_the_computation_is_right_on_python_3_6_and_the_oldest_releases(release, tmp_path):
    folder = tmp_path / "env"
    create = ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", "python=3.6", "pip"]
    subprocess.run(create, check=True)
    wanted = [f"tensorflow=={release}", "numpy<1.17", "protobuf<3.21", "--prefer-binary"]
    subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", *wanted], check=True)
    code = "import tensorflow as tf, checks.main, checks.frameworks as checks\n"
    code += "print('right:', checks.tensorflow_computes(tf, '/CPU:0'))"
    assert "right: a gradient step" in python(
        folder, code, PYTHONPATH=str(files("cudaup.remote.py"))
    )
