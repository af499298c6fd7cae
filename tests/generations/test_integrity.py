"""Damage is a difference like any other: `plan` names it, `verify` fails, `apply` rebuilds."""

import shutil
import zipfile

import pytest
from standin import wheels

from cudaup.model.task import Apply, Rollback


def lose_a_file(prefix):
    (prefix.site() / "torch/__init__.py").unlink()
    return "torch/__init__.py is missing"


def cut_a_library_short(prefix):
    (prefix.site() / "nvidia_cublas_cu12/libcublas.so.12").write_bytes(b"\x7fELF")
    return "libcublas.so.12 is missing or cut short"


def uninstall_a_cuda_library(prefix):
    prefix.pip("uninstall", "nvidia-cublas-cu12")
    return "nvidia-cublas-cu12-12.6"


def swap_the_framework(prefix):
    prefix.pip("install", "torch==2.6.0")
    return "torch is 2.6.0, not 2.7.1"


def delete_the_build(prefix):
    shutil.rmtree((prefix.path / "envs/torch").resolve())
    return "is missing"


def delete_the_link(prefix):
    (prefix.path / "envs/torch").unlink()
    return "envs/torch no longer leads to"


def install_with_a_library_and_a_users_package(prefix):
    library = {"nvidia_cublas_cu12/libcublas.so.12": "x" * 100}
    wheels.wheel(prefix.index, "nvidia_cublas_cu12", "12.6", files=library)
    wheels.wheel(prefix.index, "theirs", "1.0")
    wheels.torch(prefix.index, "2.7.1", requires=["nvidia-cublas-cu12"])
    prefix.apply("2.7.1")
    prefix.pip("install", "theirs")
    wheels.wheel(prefix.index, "numpy", "2.0")


@pytest.mark.parametrize(
    "damage",
    [
        lose_a_file,
        cut_a_library_short,
        uninstall_a_cuda_library,
        swap_the_framework,
        delete_the_build,
        delete_the_link,
    ],
)
@pytest.mark.thorough
def test_damage_is_named_and_repaired(installed, damage):
    prefix = installed(install_with_a_library_and_a_users_package)
    words = damage(prefix)
    assert words in " ".join(prefix.job(Apply()).plan.faults)
    assert not prefix.verifies()
    prefix.do(Apply())  # With nothing named: it is what is installed that gets repaired.

    assert prefix.release() == "2.7.1" and prefix.verifies() and prefix.steps() == []
    assert (prefix.site() / "nvidia_cublas_cu12/libcublas.so.12").stat().st_size == 100
    if damage is not delete_the_build:
        assert (prefix.site() / "theirs").exists() and (
            prefix.site() / "numpy-1.0.dist-info"
        ).exists()


@pytest.mark.thorough
def test_a_rollback_passes_over_a_repair_and_rebuilds_what_has_been_damaged_since(installed):
    prefix = installed("2.6.0+cu124", "2.7.1")
    (old,) = prefix.build("2.6.0").glob("lib/*/site-packages")
    lose_a_file(prefix)
    prefix.do(Apply())
    (old / "torch/__init__.py").unlink()
    prefix.do(Rollback())
    assert prefix.release() == "2.6.0"


def test_a_wheel_whose_record_is_wrong_is_not_damaged_for_ever(prefix):
    path = wheels.wheel(prefix.index, "numpy", "1.0")
    files = {name: zipfile.ZipFile(path).read(name) for name in zipfile.ZipFile(path).namelist()}
    files["numpy-1.0.dist-info/RECORD"] += b"numpy/never_shipped.py,sha256=AAAA,5\n"
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    prefix.apply("2.7.1")
    assert prefix.steps() == []
