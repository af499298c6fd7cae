import shlex
from dataclasses import fields

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cudaup import catalog
from cudaup.errors import BadInput
from cudaup.model.request import FRAMEWORKS, Request
from cudaup.settings import KEYS, SETTINGS, parse

CATALOG = catalog.load()


def read(**data):
    return parse(data, CATALOG)


@pytest.mark.parametrize(
    ("key", "clean", "typed"),
    [
        ("tensorflow", "2.15", [2.15, " 2.15 ", "v2.15", '"2.15"', "'2.15'"]),
        ("tensorflow", "latest", ["Latest", True, "stable"]),
        ("cuda", "12.4", [12.4, "cu124", "cuda12.4", "CUDA 12.4", "cuda-12.4"]),
        ("cuda_python", "3.10", [3.1, "python3.10", "py310", "cp310"]),
        ("cuda_toolkits", "11.8,12.4", [[12.4, 11.8], ("11.8", "12.4"), "12.4 11.8 12.4"]),
        ("cuda_env", "llm-2", [" llm-2 "]),
        ("cuda_driver", "580", [580, "R580"]),
        ("cuda_reboot", "true", [True, "Yes", 1]),
        ("cuda_prefix", "/data/gpu", ["/data//gpu/", "/data/./gpu"]),
        ("cuda_components", "nccl,containers", [["containers", "NCCL"], "[nccl, containers]"]),
        ("cuda_mirror", "https://mirror.example/a", ["https://mirror.example/a/"]),
    ],
)
def test_a_value_reads_the_same_however_it_is_typed(key, clean, typed):
    assert all(read(**{key: each}) == read(**{key: clean}) != read() for each in typed)


@pytest.mark.parametrize(
    ("key", "number"), [("tensorflow", 2.1), ("tensorflow", 2.2), ("cudnn", 9.1)]
)
def test_a_number_that_could_be_two_versions_shows_the_quoting(key, number):
    with pytest.raises(BadInput, match=f"""--data '{key}="{number}0"'"""):
        read(**{key: number})


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"tensorflw": "2.15"}, "Did you mean tensorflow?"),
        ({"pytorch": "2.7"}, "Did you mean torch?"),
        ({"cuda_version": "12"}, "Unknown setting"),
        ({"cuda_env": "../x"}, "that starts with a letter or digit"),
        ({"cuda_toolkits": "11.8,new"}, "not a list of releases"),
        ({"cuda_source": "pip"}, "is not one of auto, nvidia"),
        ({"cuda_components": "ncl"}, "The nearest is nccl"),
        ({"cuda_prefix": "/usr"}, "belongs to the system"),
        ({"cuda_prefix": "/data/../etc"}, "must be a folder"),
        ({"cuda_prefix": "gpu"}, "starts with / or ~/"),
        ({"torch": ["2.7"]}, "takes one value"),
        ({"torch": "2" * 2000}, "longer than 1000"),
    ],
)
def test_a_mistake_is_named(data, words):
    with pytest.raises(BadInput, match=words.replace("?", r"\?")):
        read(**data)


OTHER_DEPLOYS = """ssh_user role _sudo touch ajax torch_home cuda_visible_devices cuda_home
    jax_platforms julia_depot_path julian cudaq cuda_path cuda_dir cuda_arch cuda_mode cuda_block
    cudnn_path tensorflow_io tensorboard torchvision jaxlib jar max env driver prefix
    python_version"""
TYPOS = {
    "tensorflow": "tensorflw tesnorflow tensorflaw tf TensorFlow tensorflow-gpu tf_version",
    "torch": "troch torh torchh pytorch torch_version cuda_torch",
    "cuda": "cuda_version cdua CUDA",
    "cudnn": "cudn cuddn",
    "cuda_driver": "cuda_drivr cuda-driver cuda_drivers cuda_driver_version",
}


def test_other_host_data_is_left_alone():
    assert read(**dict.fromkeys(OTHER_DEPLOYS.split(), "x")) == read()
    with pytest.raises(BadInput, match="Unknown setting 'torch_home'"):
        parse({"torch_home": "x"}, CATALOG, strict=True)


@pytest.mark.parametrize("key", TYPOS)
def test_a_typo_stops_the_run_unless_the_setting_is_given_too(key):
    for typo in TYPOS[key].split():
        with pytest.raises(BadInput, match=rf"Did you mean {key}\?"):
            read(**{typo: "auto"})
        assert read(**{typo: "x", key: "auto"}) == read(**{key: "auto"})


def test_a_password_in_the_mirror_is_refused_and_not_repeated():
    with pytest.raises(BadInput) as refusal:
        read(cuda_mirror="https://me:hunter2@mirror.example")
    assert "hunter2" not in str(refusal.value)


SHELL = st.text(" \n;&|$`'\"\\()<>*?#/.~-+=,0129aelstx", max_size=12)
STEMS = st.sampled_from(["", "2.15", "/data/", "~/", "580", "nccl", "http://mirror.example/"])


@settings(derandomize=True, max_examples=1500, deadline=None)
@given(st.sampled_from([key for key in KEYS if key != "cuda_lock"]), STEMS, SHELL)
def test_no_setting_that_reaches_a_host_means_anything_to_a_shell(key, stem, text):
    try:
        request = read(**{key: stem + text})
    except BadInput:
        return
    prefix = (request.prefix or "").removeprefix("~")
    words = [prefix, request.driver, request.env, request.container_image, *request.components]
    words.append((request.mirror or "").replace("~", "").replace("[", "").replace("]", ""))
    assert all(shlex.quote(word) == word for word in words if word)
    assert ".." not in prefix.split("/")


def test_the_table_and_the_request_have_the_same_fields():
    declared = {setting.field for setting in SETTINGS.values()} - set(FRAMEWORKS)
    assert declared | {"frameworks"} == {field.name for field in fields(Request)}
