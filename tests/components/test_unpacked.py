"""TensorRT for an old TensorFlow, out of NVIDIA's packages for another distro, in a prefix."""

import ctypes
import subprocess
import sys
from dataclasses import replace

import pytest
from components import standins
from lab.repos.package import Package, library

from cudaup import plan, settings
from cudaup.catalog import Catalog, read
from cudaup.catalog.describe import describe
from cudaup.facts.bare import bare_host
from cudaup.plan.script import script
from cudaup.remote import source

pytestmark = pytest.mark.lab
PLACE = "machine-learning/repos/ubuntu1804/x86_64"


@pytest.fixture
def unpack(mirror, tmp_path, monkeypatch):
    """Takes only TensorRT out of the plan for TensorFlow 2.1."""
    standins.old_tensorrt(mirror)
    standins.catalog(mirror, tmp_path)
    monkeypatch.setenv("CUDAUP_CATALOG", str(tmp_path))
    catalog, prefix = Catalog(read), str(tmp_path / "stack")
    data = {"tensorflow": "2.1", "cuda_components": "tensorrt", "cuda_prefix": prefix}
    request = settings.parse(data | {"cuda_mirror": mirror.url}, catalog)
    machine = describe(catalog, os="rocky-9", gpu=catalog.gpu("T4"))
    host = bare_host(machine, prefix, catalog)
    made = plan.install(request, host, catalog)
    made = replace(made, steps=tuple(step for step in made.steps if step.id.endswith("tensorrt")))
    text = script(made, made.steps, host, run="1", token="1")
    return lambda: subprocess.run(["sh"], input=text, capture_output=True, text=True)


def test_the_build_for_the_stacks_cuda_is_taken(unpack, tmp_path):
    done = unpack()

    assert done.returncode == 0, done.stdout
    folder = tmp_path / "stack/tensorrt/lib64"
    assert sorted(file.name for file in folder.glob("*.so.?")) == [
        "libnvinfer.so.6",
        "libnvinfer_plugin.so.6",
    ]
    built = ctypes.c_char_p.in_dll(ctypes.CDLL(folder / "libnvinfer.so.6"), "built")
    assert built.value == b"built for CUDA 10.1"


@pytest.mark.parametrize("fault", ["package", "index", "signer"])
def test_what_nvidia_did_not_sign_is_not_used(unpack, mirror, tmp_path, fault):
    if fault == "signer":
        packages = [Package("libnvinfer6", "6.0.1-1+cuda10.1")]
        standins.flat_repository(mirror, PLACE, "7fa2af80.pub", packages, signer="a stranger")
    else:
        mirror.corrupt("*.deb" if fault == "package" else "*/Packages.gz")

    done = unpack()

    assert done.returncode == 1 and "so it was not used" in done.stdout
    assert not (tmp_path / "stack").exists()


@pytest.mark.parametrize(("below", "loaded"), [(None, True), (9999, True), (0, False)])
def test_a_framework_finds_the_libraries_once_it_is_imported(tmp_path, below, loaded):
    """`below` is for the compatibility driver, which a newer module would refuse."""
    for path, content in library(tmp_path, "libmine.so.6", "6.0.1").items():
        if isinstance(content, bytes):
            (tmp_path / path).write_bytes(content)
    (tmp_path / "hook.py").write_text(source("py/hook.py"))
    (tmp_path / "framework.py").write_text("import ctypes; ctypes.CDLL('libmine.so.6')")
    code = f"import hook; hook.preload('framework', '{tmp_path}', {below}); import framework"

    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)

    assert (done.returncode == 0) == loaded
