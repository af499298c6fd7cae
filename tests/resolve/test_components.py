import runpy
from pathlib import Path

import pytest

from cudaup import catalog, plan, settings
from cudaup.errors import Conflict
from cudaup.facts.bare import bare_host
from cudaup.model.machine import Detected
from cudaup.resolve import find_component

BASE_IMAGE = Path(__file__).parents[2] / "inventories/base_image.py"


def builds(stack):
    return {each.name: (each.version, each.cuda, each.source) for each in stack.components}


@pytest.mark.parametrize(
    ("os", "data", "nccl"),
    [
        ("ubuntu-22.04", {"cuda": "11.8"}, ("2.15.5", "11.8", "nvidia")),
        ("rocky-9", {"tensorflow": "2.15"}, ("2.19.3", "12.2", "nvidia")),
        ("ubuntu-24.04", {"cuda": "13.3"}, ("2.29.7", "13.2", "nvidia")),
        ("ubuntu-24.04", {"tensorflow": "2.15"}, ("2.19.3", "12.2", "unpacked")),
        ("debian-12", {"cuda": "12.9"}, ("2.27.3", "12.9", "unpacked")),
        ("debian-12", {"cuda": "12.9", "cuda_source": "conda"}, ("2.29.3.1", "12", "conda")),
        ("centos-7", {"cuda": "12.4", "cuda_prefix": "/x"}, ("2.26.5.1", "12", "conda")),
    ],
)
def test_nccl_is_built_with_the_nearest_cuda(host, ask, os, data, nccl):
    assert builds(ask(host(os=os), cuda_components="nccl", **data)) == {"nccl": nccl}


@pytest.mark.parametrize(
    ("tensorflow", "starts"),
    [("1.15", "5."), ("2.1", "6."), ("2.10", "7.2.2"), ("2.13", "8."), ("2.16", "8.6.1")],
)
def test_tensorrt_is_the_one_that_tensorflows_wheel_loads(host, ask, tensorflow, starts):
    stack = ask(host(), tensorflow=tensorflow, cuda_components="tensorrt")
    (tensorrt,) = stack.as_json()["components"]
    assert tensorrt["version"].startswith(starts)
    assert tensorrt["cuda"].split(".")[0] == stack.cuda.version.split(".")[0]
    assert any(f"libnvinfer.so.{starts[0]}" in reason for reason in stack.reasons)


def test_a_tensorflow_that_has_dropped_tensorrt_is_said_to(host, ask):
    stack = ask(host(), tensorflow="2.19", cuda_components="tensorrt")
    assert builds(stack)["tensorrt"][0].startswith("11.")
    assert any("does not use TensorRT" in warning for warning in stack.warnings)


@pytest.mark.parametrize(
    ("machine", "data", "name", "reason"),
    [
        ({"os": "wsl2-ubuntu-24.04"}, {}, "rdma", "under WSL"),
        ({"kind": "container"}, {}, "containers", "inside a container"),
        ({"gpus": "RTX 4090"}, {}, "compat", "only on a data-centre GPU"),
        ({"gpus": "RTX 4090"}, {}, "gdrcopy", "data-centre or workstation"),
        ({}, {}, "cusparselt", "no kernels for the Tesla T4"),
        ({"gpus": "V100"}, {}, "tensorrt", "no kernels for the Tesla V100"),
        ({}, {"tensorflow": "1.12"}, "tensorrt", "TensorFlow 1.12"),
        ({}, {"cuda": "11.8"}, "cutensor", "for CUDA 11.8"),
        ({"os": "debian-12"}, {}, "hpcx", "debian-12"),
        ({}, {"cuda_prefix": "/x"}, "jupyter", "cuda_prefix"),
        ({"secure_boot": True}, {}, "efa", "Secure Boot"),
    ],
)
def test_one_that_cannot_work_is_refused(host, refused, machine, data, name, reason):
    others = "" if "tensorflow" in data else "nccl"
    conflict = refused(host(**machine), cuda_components=f"{name},{others}", **data)
    assert str(conflict).startswith(f"The component {name} ") and reason in str(conflict)
    assert conflict.suggestions[0].settings == {"cuda_components": others or "none"}


def test_compat_is_a_way_out_only_where_nvidia_allows_it(host, refused, ask):
    def offered(gpu, installed):
        conflict = refused(host(gpu, installed=installed), cuda="13.0", cuda_driver="keep")
        return any("compat" in str(each) for each in conflict.suggestions)

    assert offered("A100", "535.183.01")
    assert not offered("RTX 3090", "535.183.01")
    assert not offered("A100", "545.23.08")

    stack = ask(host("A100", installed="535.183.01"), cuda="13.0", cuda_components="compat")
    assert (stack.driver.action, stack.components[0].active) == ("keep", True)
    stack = ask(host("A100", installed="535.183.01"), tensorflow="2.15", cuda_components="compat")
    assert not stack.components[0].active


def test_a_packaged_library_of_another_version_is_never_replaced(host, ask):
    def source(*libraries):
        stack = ask(host(libraries=libraries), cuda="12.9", cuda_components="nccl")
        return stack.components[0].source

    assert source(("libnccl2", "2.27.3-1+cuda12.9"), ("libnccl-ofi", "1.18.0-1")) == "nvidia"
    assert source(("libnccl2", "2.28.3-1+cuda13.0")) == "unpacked"


@pytest.mark.parametrize("source", ["auto", "nvidia"])
def test_nor_is_a_packaged_cudnn(host, ask, source):
    def cudnn(version, cuda):
        machine = host(cudnns=(Detected(version, "/usr/lib/x86_64-linux-gnu", cuda),))
        return ask(machine, cuda="12.9", cudnn="9.10.2", cuda_source=source).cudnn.source

    assert cudnn("9.3.0", 12) == cudnn("9.10.2", 11) == cudnn("8.9.7", 12) == "archive"
    assert cudnn("9.10.2", 12) == ("host" if source == "auto" else "nvidia")


def test_tensorflow_gets_nccl_once_it_has_none_compiled_in(host, ask):
    def has_nccl(release):
        (environment,) = ask(host(), tensorflow=release).frameworks
        return any("nccl" in each for each in environment.requirements)

    assert [has_nccl(release) for release in ("2.20", "2.21", "2.22")] == [False, True, True]


@pytest.mark.thorough
def test_every_row_plans_or_is_refused_on_every_platform(host, catalog):
    planned = set()
    for platform in catalog.platforms:
        for arch in platform.arches:
            machine = host("A100", os=f"{platform.ids[0]}-{platform.version}", arch=arch)
            for name in catalog.components.names:
                prefix = "/x" if arch == "aarch64" and platform.manager == "apt" else None
                request = settings.parse({"cuda_components": name, "cuda_prefix": prefix}, catalog)
                try:
                    made = plan.install(request, bare_host(machine, prefix, catalog), catalog)
                except Conflict:
                    continue
                assert any(step.id == f"set-up-{name}" for step in made.steps)
                planned.add(name)
    assert planned == set(catalog.components.names)


@pytest.mark.parametrize("os", ["ubuntu-24.04", "rocky-9"])
def test_the_example_inventory_gives_the_base_images_set(host, ask, os):
    _, data = runpy.run_path(str(BASE_IMAGE))["base_image"]
    stack = ask(host("H100", os=os), **data)
    assert set(builds(stack)) == set(data["cuda_components"]) >= {"nccl", "hpcx", "efa"}


def test_a_component_is_found_again_from_its_stored_fields():
    known = catalog.load()
    found = find_component(known, "nccl", "2.21.5", "12.4", "unpacked", False)
    assert (found.title, found.active) == ("NCCL 2.21.5", False)
    assert find_component(known, "containers", None, None, "nvidia", True).name == "containers"
    for name in ("nccl", "gone"):
        with pytest.raises(Conflict, match=f"no longer has the component {name} 0.1 for CUDA 12.4"):
            find_component(known, name, "0.1", "12.4", "unpacked", True)
