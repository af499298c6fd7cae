import re
import subprocess
import sys

import pytest
from packaging.version import Version

from cudaup.model.machine import Detected


def parts(stack):
    return f"{stack.cuda.version} {stack.cuda.source}, {stack.cudnn.version} {stack.cudnn.source}"


@pytest.mark.parametrize(
    ("gpu", "os", "data", "expected"),
    [
        ("T4", "ubuntu-22.04", {"tensorflow": "2.15"}, "12.2 nvidia, 8.9.7.29 nvidia"),
        ("T4", "ubuntu-24.04", {"tensorflow": "2.15"}, "12.2 archive, 8.9.7.29 archive"),
        ("T4", "debian-13", {"tensorflow": "2.20"}, "12.5 archive, 9.3.0.75 archive"),
        ("GTX 1080 Ti", "centos-7", {"tensorflow": "1.3"}, "8.0 archive, 6.0 archive"),
        ("RTX 2080", "wsl2-ubuntu-22.04", {"tensorflow": "2.1"}, "10.1 archive, 7.6.5.32 archive"),
        ("T4", "rocky-9", {"torch": "2.6"}, "12.4 nvidia, 9.1.1.17 nvidia"),
        ("V100", "rocky-9", {}, "12.9 nvidia, 9.10.2.21 nvidia"),
        ("K80", "debian-12", {}, "11.4 archive, 8.7.0.84 archive"),
        ("T4", "rocky-9", {"cudnn": "8.9"}, "12.9 nvidia, 8.9.7.29 nvidia"),
        ("T4", "fedora-43", {"cuda_source": "nvidia"}, "13.2 nvidia, 9.14.0.64 archive"),
    ],
)
def test_system_wide(gpu, os, data, expected, host, ask):
    assert parts(ask(host(gpu, os), **data)) == expected


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({"tensorflow": "1.15"}, "10.0 conda, 7.6.5.32 conda"),
        ({"tensorflow": "2.10"}, "11.2 conda, 8.1.0.77 conda"),
        ({"tensorflow": "2.12"}, "11.8 conda, 8.9.7.29 conda"),
        ({"tensorflow": "2.12", "torch": "latest"}, "11.8 conda, 8.9.7.29 conda"),
        ({"tensorflow": "2.15"}, "12.2 wheels, 8.9.4.25 wheels"),
        ({"tensorflow": "2.15", "cuda": "12.4"}, "12.4 conda, 8.9.7.29 conda"),
        ({"tensorflow": "2.18", "cuda_source": "conda"}, "12.6 conda, 9.10.2.21 conda"),
        ({"tensorflow": "2.21", "cudnn": "9.8"}, "12.5 wheels, 9.8.0.87 wheels"),
        ({"tensorflow": "2.22"}, "12.5 wheels, 9.10.2.21 wheels"),
        ({}, "12.9 conda, 9.10.2.21 conda"),
    ],
)
def test_in_a_prefix(data, expected, host, ask):
    stack = ask(host(installed="580.95.05"), cuda_prefix="~/gpu", **data)
    assert parts(stack) == expected
    for each in stack.frameworks:
        assert each.uses_toolkit == (each.name == "tensorflow" and "conda" in expected)


def test_tensorflow_gets_ptxas_where_the_toolkit_has_none(host, ask):
    def has_ptxas(**data):
        (tensorflow,) = ask(host(), tensorflow="2.11", **data).frameworks
        return any("nvcc" in each for each in tensorflow.requirements)

    assert has_ptxas(cuda_source="conda")
    assert not has_ptxas()


@pytest.mark.parametrize(
    ("data", "words", "suggested"),
    [
        ({"cuda_source": "nvidia", "cuda_prefix": "/x"}, "system packages", "cuda_source=auto"),
        ({"cuda_source": "wheels"}, "none is named", "cuda_source=auto"),
        ({"cuda_source": "wheels", "tensorflow": "2.10"}, "2.14 is the first", "tensorflow=2.14.1"),
        (
            {"cuda_source": "nvidia", "tensorflow": "2.3"},
            "be in NVIDIA's repo",
            "cuda_source=auto",
        ),
        ({"cuda_prefix": "/x", "tensorflow": "1.12"}, "be in conda-forge", "cuda_source=archive"),
        ({"cuda": "12.7"}, "cuda=12.7", "cuda=auto"),
    ],
)
def test_a_source_that_lacks_it(data, words, suggested, host, refused):
    conflict = refused(host(), **data)
    assert words in str(conflict)
    assert any(str(each).startswith(suggested) for each in conflict.suggestions), (
        conflict.suggestions
    )


def test_what_is_already_there_is_used_where_it_matches(host, ask):
    toolkits = (Detected("12.2.140", "/usr/local/cuda-12.2"), Detected("11.8.89", "/opt/cuda"))
    machine = host(toolkits=toolkits, cudnns=(Detected("8.9.5", "/usr/lib", cuda=12),))
    assert parts(ask(machine, tensorflow="2.15")) == "12.2 host, 8.9.5 host"
    assert parts(ask(machine)) == "12.2 host, 8.9.5 host"
    assert parts(ask(machine, tensorflow="2.12")) == "11.8 host, 8.6.0.163 archive"
    assert parts(ask(machine, tensorflow="2.18")) == "12.5 nvidia, 9.3.0.75 archive"
    assert ask(machine, tensorflow="2.12").cuda.path == "/opt/cuda"
    assert ask(machine, tensorflow="2.15", cuda_source="archive").cuda.source == "archive"


@pytest.mark.parametrize(
    ("os", "cuda", "gcc"),
    [("debian-12", "12.2", None), ("debian-12", "11.8", 11), ("debian-13", "12.5", 13)],
)
def test_nvcc_gets_a_compiler_that_it_takes(os, cuda, gcc, host, ask):
    assert ask(host(os=os), cuda=cuda).gcc == gcc


def test_no_compiler_is_old_enough_for_cuda_8(host, ask):
    assert "nvcc will not compile" in " ".join(ask(host("P100"), cuda="8.0").warnings)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tensorflow", "torch", "jax"])
def test_the_index_can_meet_every_minor_releases_requirements(name, catalog, host, ask):
    minors = dict.fromkeys(".".join(each.split(".")[:2]) for each in catalog.versions(name))
    before_ampere = r"1\..*|2\.[0-3]" if name == "tensorflow" else r"1\..*"
    for minor in minors:
        gpu = "P100" if re.fullmatch(before_ampere, minor) else "A100"
        source = "archive" if name == "tensorflow" and gpu == "P100" else "auto"
        stack = ask(host(gpu), **{name: minor}, cuda_prefix="/x", cuda_source=source)
        (environment,) = stack.frameworks
        if environment.links:  # Old builds of jaxlib are only on JAX's own page.
            continue
        command = [sys.executable, "-m", "uv", "pip", "compile", "-", "--quiet"]
        command += ["--python-version", environment.python]
        wanted = "\n".join(environment.requirements)
        run = subprocess.run(command, input=wanted, capture_output=True, text=True)
        assert run.returncode == 0, run.stderr
        is_inside_wheel = name == "torch" and Version(environment.version) < Version("1.13")
        if not (environment.uses_toolkit or is_inside_wheel):
            assert f"nvidia-cudnn-cu{environment.cuda[:2]}=={environment.cudnn}" in run.stdout
