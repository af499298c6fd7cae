import csv
import re
from pathlib import Path

import pytest
from packaging.version import Version

from cudaup.model.machine import Detected

PUBLISHED = list(csv.DictReader(Path(__file__).with_name("tested-builds.csv").open()))


@pytest.mark.parametrize("row", PUBLISHED, ids=lambda row: row["tensorflow"])
def test_every_published_build_gets_its_cuda_and_cudnn(row, host, ask):
    stack = ask(host("P100"), tensorflow=f"=={row['tensorflow']}")
    (tensorflow,) = stack.frameworks
    assert tensorflow.version == row["tensorflow"]
    assert stack.cuda.version == tensorflow.cuda == row["cuda"]
    assert Version(row["python_min"]) <= Version(tensorflow.python) <= Version(row["python_max"])
    published, given = Version(row["cudnn"]), Version(stack.cudnn.version)
    assert given.major == published.major
    assert given.minor >= published.minor
    if given.minor > published.minor:
        assert re.search("published|nearest compatible", " ".join(stack.reasons))


@pytest.mark.parametrize(
    ("gpu", "installed", "constraint", "version", "variant", "own_index"),
    [
        ("GTX 1080 Ti", None, "2.8.0", "2.8.0", "cu126", True),
        ("V100", None, "2.8.0", "2.8.0", "cu128", False),
        ("V100", None, "2.11", "2.11.0", "cu126", True),
        ("V100", None, "latest", "2.14.1", "cu126", True),
        ("K80", None, "latest", "2.3.1", "cu118", True),  # Later cu118 builds bring cuDNN 9.
        ("H100 PCIe", None, "2.0.1", "2.0.1", "cu118", True),
        ("RTX 5090", None, "2.7", "2.7.1", "cu128", True),
        ("T4", "470.182.03", "2.1.0", "2.1.0", "cu118", True),
        ("T4", "550.144.03", "latest", "2.14.1", "cu126", True),
        ("T4", "580.95.05", "latest", "2.16.0", "cu132", False),
        ("T4", None, "latest", "2.16.0", "cu132", False),
        ("T4", None, "2.7.0+cu128", "2.7.0", "cu128", True),
    ],
)
def test_torch_build_suits_gpu_and_driver(
    gpu, installed, constraint, version, variant, own_index, host, ask
):
    stack = ask(
        host(gpu, "ubuntu-20.04" if gpu == "K80" else "ubuntu-22.04", installed), torch=constraint
    )
    (torch,) = stack.frameworks
    assert (torch.version, torch.variant) == (version, variant)
    assert stack.driver.action == ("keep" if installed else "install")
    assert torch.requirements[0] == f"torch=={version}" + (f"+{variant}" if own_index else "")
    assert torch.index.endswith(f"/{variant}") if own_index else torch.index is None


@pytest.mark.parametrize(
    ("gpu", "data", "words", "suggested"),
    [
        ("K80", {"torch": ">=2.8"}, "Kepler", "torch=2.3.1"),
        ("RTX 5090", {"torch": "2.6"}, "no kernels.*Blackwell", "torch=2.7.1"),
        ("RTX 3070", {"tensorflow": "1.15.0"}, "Ampere.*nvidia-tensorflow", "tensorflow=2.4.4"),
        ("RTX 5080", {"tensorflow": "2.20.0"}, "Blackwell.*PTX.*NGC", "tensorflow=none torch="),
        ("RTX 5080", {"tensorflow": "latest"}, "2.22.1.*PTX", "tensorflow=none torch="),
        ("GTX 970", {"tensorflow": "2.18"}, "Maxwell", "tensorflow=2.16.2"),
        ("GTX 750 Ti", {"tensorflow": "2.3"}, "no kernels", "tensorflow=2.4.4"),
        ("V100", {"tensorflow": "1.4"}, "CUDA 8.0.*Volta", "tensorflow=1.5.1"),
        ("T4", {"tensorflow": "2.10", "cuda": "12.2"}, "11.2 to 11.8.*cuda=12.2", "cuda=auto"),
        ("T4", {"tensorflow": "2.4", "cuda": "11.2"}, "CUDA 11.0", "cuda=auto"),
        ("T4", {"tensorflow": "2.15", "cudnn": "9"}, "cuDNN 8.9.*cudnn=9", "cudnn=auto"),
        ("T4", {"tensorflow": "2.15", "cuda_python": "3.12"}, "3.9 to 3.11", "tensorflow=2.16.2"),
        ("T4", {"tensorflow": "1.15", "cuda_python": "2.7"}, "3.6 to 3.7", "cuda_python=auto"),
        ("T4", {"tensorflow": "2.40"}, "--refresh", "tensorflow=2.22.1"),
        ("T4", {"torch": "2.8+cu118"}, "no cu118 build", "torch=2.8.0"),
        ("P100", {"jax": "latest", "cuda": "13"}, "Pascal|cuda=13", "cuda=auto"),
    ],
)
def test_conflict_names_its_cause_and_the_nearest_suggestion(
    gpu, data, words, suggested, host, refused
):
    conflict = refused(host(gpu), **data)
    assert re.search(words, str(conflict))
    assert any(str(each).startswith(suggested) for each in conflict.suggestions), (
        conflict.suggestions
    )


def test_two_settings_change_together_where_one_is_not_enough(host, refused):
    conflict = refused(host("V100"), torch="2.16", cuda="13.2", cuda_python="3.12")
    assert [each.settings for each in conflict.suggestions] == [{"cuda": "auto", "torch": "2.14.1"}]


def test_tensorflow_has_no_gpu_build_for_arm(host, ask, refused):
    machine = host("GH200", arch="arm64")
    assert "aarch64" in str(refused(machine, tensorflow="latest"))
    assert ask(machine, torch="2.10").frameworks[0].index  # The default index's is CPU-only.
    assert ask(machine, torch="2.11").frameworks[0].index is None


def test_a_mixed_host_gets_a_build_for_every_gpu(host, ask):
    stack = ask(host("RTX 4090+GTX 1080"), torch="2.10")
    assert stack.frameworks[0].variant == "cu126"
    assert (stack.driver.branch, stack.driver.module) == (580, "proprietary")


def test_ptx_needs_the_driver_of_its_own_cuda(host, ask, refused):
    assert ask(host("A100", installed="525.147.05"), tensorflow="2.15").driver.action == "keep"
    hopper = host("H100", installed="525.147.05")
    assert "PTX" in str(refused(hopper, tensorflow="2.15", cuda_driver="keep"))
    assert ask(hopper, tensorflow="2.15").driver.action == "install"


def test_an_old_tensorflow_on_hopper_gets_libraries_that_know_it(host, ask):
    stack = ask(host("H100"), tensorflow="2.10")
    assert (stack.cuda.version, stack.cudnn.version) == ("11.8", "8.6.0.163")
    assert "PTX" in " ".join(stack.warnings)


@pytest.mark.parametrize(
    ("gpu", "installed", "variant", "cuda", "cudnn"),
    [
        ("V100", "580.95.05", "cuda12", "12.9", "9.10.2.21"),
        ("T4", "535.183.01", "cuda12", "12.6", "9.28.1.4"),
        ("T4", "580.95.05", "cuda13", "13.0", "9.25.1.1"),
        ("RTX 5090", "570.133.07", "cuda12", "12.8", "9.28.1.4"),
    ],
)
def test_jax_wheels_are_pinned_for_gpu_and_driver(gpu, installed, variant, cuda, cudnn, host, ask):
    (jax,) = ask(host(gpu, installed=installed), jax="latest").frameworks
    assert (jax.variant, jax.cuda, jax.cudnn) == (variant, cuda, cudnn)
    assert f"nvidia-cudnn-cu{cuda[:2]}=={cudnn}" in jax.requirements
    assert any(f"]=={cuda}." in requirement for requirement in jax.requirements)


@pytest.mark.parametrize(
    ("gpu", "package", "cuda"),
    [("K80", "CUDA@5.8", "11.4"), ("V100", "CUDA@6.3", "12.9"), ("H100", "CUDA@6.3", "13.0")],
)
def test_cuda_jl_follows_the_gpu(gpu, package, cuda, host, ask):
    (julia,) = ask(host(gpu), julia="latest").frameworks
    assert (julia.requirements, julia.cuda) == (("julia=1.12.5", package), cuda)


@pytest.mark.parametrize("constraint", ["2.14", "==2.15.0"])
def test_an_extra_that_cannot_be_installed_is_spelt_out(constraint, host, ask):
    (tensorflow,) = ask(host(), tensorflow=constraint, cuda_prefix="/gpu").frameworks
    assert "and-cuda" not in tensorflow.requirements[0]
    assert any(each.startswith("nvidia-cudnn") for each in tensorflow.requirements)
    assert not tensorflow.uses_toolkit


@pytest.mark.parametrize(
    ("constraint", "pin"),
    [("1.15", "protobuf<3.21"), ("2.10", "numpy<2"), ("2.14.0", "numpy<2"), ("2.20", "numpy<2.6")],
)
def test_fixes_are_part_of_the_requirements(constraint, pin, host, ask):
    assert pin in ask(host(), tensorflow=constraint).frameworks[0].requirements


def test_python_is_the_hosts_if_it_fits_and_else_a_settled_one(host, ask):
    machine = host(
        pythons=(Detected("3.14.1", "/usr/bin/python3"), Detected("3.9.2", "/opt/python"))
    )
    chosen = {
        each.name: (each.python, each.interpreter)
        for each in ask(machine, tensorflow="2.15", torch="latest").frameworks
    }
    assert chosen == {"tensorflow": ("3.9", "/opt/python"), "torch": ("3.14", "/usr/bin/python3")}
    (jax,) = ask(host(pythons=()), jax="latest").frameworks
    assert (jax.python, jax.interpreter) == ("3.13", None)


@pytest.mark.parametrize(
    ("torch", "own", "chosen"),
    [("2.0", "3.11", "3.10"), ("2.3", "3.12", "3.11"), ("2.5", "3.13", "3.12")],
)
def test_torch_gets_a_python_that_it_compiles_on_unless_told(host, ask, torch, own, chosen):
    machine = host(pythons=(Detected(own, "/usr/bin/python3"),))
    assert ask(machine, torch=torch).frameworks[0].python == chosen
    assert "torch.compile" in " ".join(ask(machine, torch=torch, cuda_python=own).warnings)


def test_torch_needs_pythons_headers_and_tensorflow_does_not(host, ask):
    machine = host(pythons=(Detected("3.11", "/usr/bin/python3.11", headers=False),))
    frameworks = ask(machine, tensorflow="2.15", torch="2.6").frameworks
    assert {each.name: (each.python, each.interpreter) for each in frameworks} == {
        "tensorflow": ("3.11", "/usr/bin/python3.11"),
        "torch": ("3.11", None),
    }


def test_a_python_pin_chooses_the_release_and_the_patch(host, ask):
    assert ask(host(), tensorflow="<2.21", cuda_python="3.13").frameworks[0].version == "2.20.0"
    assert ask(host(), tensorflow="2.11", cuda_python="3.7").frameworks[0].version == "2.11.0"


def test_a_patch_with_machine_code_comes_before_a_later_one_with_only_ptx(host, ask):
    def taken(gpu, release):
        stack = ask(host(gpu), tensorflow=release)
        return stack.frameworks[0].version, any("only PTX" in each for each in stack.warnings)

    assert (taken("V100", "1.12"), taken("K80", "1.12")) == (("1.12.0", False), ("1.12.3", False))
    assert taken("V100", "1.12.3") == ("1.12.3", True)


def test_the_cudnn_that_torch_pins_replaces_no_driver_and_the_systems_keeps_its_floor(host, ask):
    stack = ask(host(installed="580.95.05"), torch="2.16")
    assert stack.driver.action == "keep" and stack.cudnn.version.startswith("9.24.")
    assert any("cuDNN 9.28, which NVIDIA supports from driver 615" in w for w in stack.warnings)
    fresh = ask(host(), torch="2.16")
    assert (fresh.driver.branch, fresh.warnings) == (620, ())


def test_a_pin_finer_than_cudaup_can_hold_is_not_dropped_silently(host, ask):
    warnings = " ".join(ask(host(), torch="2.6", cuda="12.4.0", cuda_python="3.11.4").warnings)
    assert "12.4.0" in warnings
    assert "3.11.4" in warnings


def test_glibc_and_avx_bound_the_release(host, ask, refused):
    old = host(os="centos-7")
    assert ask(old, tensorflow="latest").frameworks[0].version == "2.20.0"
    assert "glibc" in str(refused(old, torch="2.7"))
    assert ask(host("P100", avx=False), tensorflow="latest").frameworks[0].version == "1.5.1"


def test_an_unknown_gpu_gets_the_newest_of_everything_and_a_warning(host, ask):
    stack = ask(host("10de:4abc"), jax="latest")
    assert (stack.driver.branch, stack.driver.module, stack.cuda.version) == (620, "open", "13.5")
    assert "newer than the catalog" in " ".join(stack.warnings)
