"""The rules, with real uv against a stand-in index."""

import json
import re
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest
from standin.index import SYSTEM, local_package

from cudaup.errors import Conflict, CudaupError


def versions(stack):
    return dict(line.split("==") for line in stack.packages.pins)


def builds(stack):
    return {each.name: (each.version, each.variant) for each in stack.frameworks}


def test_unpinned_packages_come_from_the_time_of_the_pins_and_tools_do_not(ask):
    stack = ask("torch==2.1.2\ntorchvision\ntorchaudio\neinops\n")
    wanted = {
        "torchvision": "0.16.2",
        "torchaudio": "2.1.2",
        "einops": "0.7.0",
        "setuptools": "69.5.1",
    }
    assert versions(stack).items() >= wanted.items()
    assert any(
        "2023-12-16" in reason and "requirements.txt:1" in reason for reason in stack.reasons
    )
    assert stack.packages.imports == ("torchvision", "torchaudio")


def test_with_todays_packages_torch_still_gets_its_own_companions_and_numpy(ask):
    stack = ask("torch==2.1.2\ntorchaudio\neinops\n", cuda_as_of="2026-12-31")
    assert (
        versions(stack).items()
        >= {"torchaudio": "2.1.2", "einops": "0.8.1", "numpy": "1.26.2"}.items()
    )


def test_a_pin_of_the_newest_release_sets_no_date(ask):
    stack = ask("tqdm==1.0\ntorch\n")
    assert (stack.packages.as_of, versions(stack)["torch"]) == (None, "2.14.1")


@pytest.mark.parametrize(
    ("machine", "build"),
    [
        ({"gpu": "H100"}, ("2.14.1", "cu130")),
        ({"gpu": "GTX 1080 Ti"}, ("2.7.1", "cu126")),
        ({"gpu": "H100", "driver": "535"}, ("2.10.0", "cu128")),
    ],
)
def test_a_framework_that_is_only_implied_suits_the_gpu_and_the_driver(ask, machine, build):
    assert builds(ask("lightning\n", **machine)) == {"torch": build}


def test_a_default_date_gives_way_to_a_newer_gpu_and_a_given_one_does_not(ask):
    stack = ask("einops==0.7.0\ntorch\n", gpu="RTX 5090")
    assert (builds(stack), stack.packages.as_of) == ({"torch": ("2.10.0", "cu128")}, "2026-01-23")
    with pytest.raises(Conflict, match=r"`torch` \(.*requirements.txt:2\).* no kernels"):
        ask("einops==0.7.0\ntorch\n", gpu="RTX 5090", cuda_as_of="2024-01-01")


def test_tensorflow_means_its_gpu_package_also_for_a_dependency(ask):
    stack = ask("needs-tf\n", gpu="T4", cuda_as_of="2019-09-25")
    assert ("tensorflow" in versions(stack), versions(stack)["tensorflow-gpu"]) == (False, "1.14.0")
    assert (stack.cuda.version, stack.packages.python) == ("10.0", "3.7")


def test_a_floor_in_tensorflow_1_means_that_where_the_gpu_can_run_it(ask):
    text = "tensorflow>=1.11,<2.16\nkeras\n"
    old = ask(text, gpu="T4")
    assert versions(old).items() >= {"tensorflow-gpu": "1.15.0", "keras": "2.3.1"}.items()
    new = ask(text, gpu="A100")
    assert (versions(new)["tensorflow"], "porting" in " ".join(new.reasons)) == ("2.15.1", True)
    later = ask("tensorflow==1.15.0\nkeras\n", gpu="T4", cuda_as_of="2021-01-01")
    assert versions(later)["keras"] == "2.3.1"


def test_a_cuda_that_conda_forge_lacks_comes_from_nvidias_archives(ask):
    stack = ask("tensorflow==1.5\n", gpu="V100")
    assert (stack.cuda.version, stack.cuda.source) == ("9.0", "archive")


def test_a_uv_lock_holds_a_workspaces_member_to_its_versions(ask, index, tmp_path):
    (member := tmp_path / "app").mkdir()
    (tmp_path / "pyproject.toml").write_text('tool.uv.workspace.members = ["app"]')
    (member / "pyproject.toml").write_text(
        'dependency-groups.dev = ["numpy"]\n'
        '[project]\nname = "app"\nversion = "1"\ndependencies = ["einops"]'
    )
    lock = [sys.executable, "-m", "uv", "lock", "-q", "--exclude-newer=2024-01-01"]
    subprocess.run([*lock, f"--python={sys.executable}"], cwd=tmp_path, check=True)
    stack = ask(cuda_project=f"{member}[dev]", cuda_as_of="2026-01-01")
    assert versions(stack).items() >= {"einops": "0.7.0", "numpy": "1.26.2"}.items()
    assert versions(ask(cuda_project=tmp_path, cuda_as_of="2026-01-01"))["einops"] == "0.7.0"


def test_a_setting_overrides_the_file_and_frees_torchs_companions(ask):
    stack = ask("torch==2.1.2\ntorchvision==0.16.2\n", torch="2.6")
    assert versions(stack).items() >= {"torch": "2.6.0", "torchvision": "0.21.0"}.items()
    assert any("overrides `torch==2.1.2`" in reason for reason in stack.reasons)
    stack = ask("einops==0.7.0\n", cuda_packages="einops==0.8.1")
    assert versions(stack)["einops"] == "0.8.1"
    assert any("overrides `einops==0.7.0`" in reason for reason in stack.reasons)


def test_a_cpu_build_and_another_builds_libraries_are_not_taken_from_a_freeze(ask):
    stack = ask("torch==2.1.2+cpu\nnvidia-cublas-cu11==11.11.3.6\npkg-resources==0.0.0\n")
    assert builds(stack) == {"torch": ("2.1.2", "cu121")}


def test_a_conflict_quotes_its_lines(ask):
    with pytest.raises(Conflict) as caught:
        ask("tqdm\ntorch==2.1.2\ntorchvision==0.21.0\n")
    assert re.findall(r"requirements.txt:(\d)", str(caught.value)) == ["2", "3"]
    with pytest.raises(
        Conflict, match=r"`torch==2.1.2` \(.*:1\) cannot be met.* RTX 5090"
    ) as caught:
        ask("torch==2.1.2\n", gpu="RTX 5090")
    assert caught.value.suggestions


def test_a_source_that_cannot_be_reached_is_named_with_its_line(ask, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    with pytest.raises(CudaupError, match=r"Could not get `git\+file:.*requirements.txt:2"):
        ask(f"tqdm\ngit+{tmp_path.as_uri()}/gone@main#egg=gone\n")
    with pytest.raises(CudaupError, match=r"get `einops` \(.*:2\).* reach http://127.0.0.1:9/"):
        ask("--extra-index-url http://127.0.0.1:9/\neinops\n")


@pytest.mark.thorough
def test_frameworks_share_wheels_or_take_different_cudnns_or_are_refused(ask):
    shared = ask("torch==2.1.2\ntensorflow==2.15.1\n")
    assert (shared.cuda.source, versions(shared)["nvidia-cudnn-cu12"]) == ("wheels", "8.9.2.26")
    apart = ask("torch==2.4.1\ntensorflow==2.15.1\n")
    assert (apart.cuda.source, apart.cudnn.version[0]) == ("conda", "8")
    assert builds(ask("torch\ntensorflow==2.19.1\n"))["torch"] == ("2.10.0", "cu128")
    with pytest.raises(Conflict, match=r"agree on NVIDIA's libraries.*CUDA 13 with cuDNN 9"):
        ask("torch==2.14.1+cu130\ntensorflow==2.19.1\n")


def test_a_gpu_library_gets_the_cuda_and_cudnn_that_it_loads(ask):
    alone = ask("onnxruntime-gpu\n", gpu="GTX 1080 Ti")
    wanted = {
        "onnxruntime-gpu": "1.22.0",
        "nvidia-cudnn-cu12": "9.10.2.21",
        "nvidia-cufft-cu12": "12.1",
    }
    assert versions(alone).items() >= wanted.items()
    assert (alone.frameworks, alone.packages.preload) == ((), ("onnxruntime",))
    beside = ask("torch==2.1.2\nctranslate2\n", cuda_as_of="2026-01-01")
    assert versions(beside)["ctranslate2"] == "4.4.0"


def test_bitsandbytes_has_a_binary_for_torchs_own_cuda(ask, index):
    index.wheel("bitsandbytes", "0.41.1", "2023-08-04", "torch")
    index.wheel("bitsandbytes", "0.45.5", "2025-04-07", "torch")
    assert builds(ask("bitsandbytes==0.41.1\ntorch==2.1.2\n"))["torch"] == ("2.1.2", "cu121")
    with pytest.raises(Conflict) as caught:
        ask("bitsandbytes==0.41.1\ntorch==2.7.1+cu126\n", cuda_python="3.11")
    assert [each.result for each in caught.value.suggestions] == ["bitsandbytes 0.45.5"]


def test_the_python_is_one_that_the_pins_have_wheels_for(ask, index):
    index.wheel("oldlib", "1.0", "2025-01-01", tag="cp39-cp39-manylinux2014_x86_64")
    assert ask("oldlib==1.0\ntorch==2.6.0\n").packages.python == "3.9"


def test_metadata_that_uv_rejects_is_repaired(ask, index):
    index.wheel("pytorch-lightning", "1.5.10", "2022-02-09", "torch (>=1.7.*)", "tqdm")
    stack = ask("pytorch-lightning==1.5.10\ntorch==1.11.0\n", gpu="T4")
    assert versions(stack).keys() >= {"pytorch-lightning", "tqdm"}


def test_a_source_package_with_cuda_code_gets_nvcc_and_is_built_last(ask, index):
    files = {
        "pyproject.toml": f"[build-system]\n{SYSTEM}",
        "backend.py": "import torch",
        "scan.cu": "",
        "scan.egg-info/requires.txt": "einops\n",
    }
    index.sdist("scan", "1.0", "2023-12-01", files)
    stack = ask("torch==2.1.2\nscan\n", gpu="RTX 3090")
    assert [line.split()[0] for line in stack.packages.extensions] == ["scan==1.0"]
    assert (stack.cuda.source, stack.cuda.version) == ("conda", "12.1")
    assert (stack.packages.architectures, versions(stack)["einops"]) == (("8.6",), "0.7.0")


def test_a_local_extension_brings_torch_without_being_run(ask, tmp_path):
    setup = "import torch\nraise SystemExit(setup(install_requires=['einops']))"
    local_package(tmp_path / "ops", "ops", setup=setup)
    stack = ask("./ops\n")
    assert versions(stack).keys() >= {"torch", "einops", "ninja"}
    assert [each.extension for each in stack.packages.sources] == [True]


def test_a_hash_in_the_file_is_held_to(ask, index):
    digest = index.wheel("hashed", "1.0", "2024-01-01")
    assert (
        f"hashed==1.0 --hash=sha256:{digest}"
        in ask(f"hashed==1.0 --hash=sha256:{digest}").packages.pinned
    )
    with pytest.raises(Conflict, match=r"has a hash of `hashed==1.0`"):
        ask(f"hashed==1.0 --hash=sha256:{'0' * 64}")


def test_an_earlier_answer_stands_with_no_network_until_the_question_changes(ask, index):
    index.wheel("growing", "1.0", "2026-01-01")
    first = ask("growing\ntorch\n")
    earlier = [(first.frameworks, first.packages)]
    index.wheel("growing", "2.0", "2026-12-01")
    index.requests.clear()
    assert ask("Torch  # The same.\r\ngrowing\r\n", earlier=earlier).packages == first.packages
    assert index.requests == []
    today = ask("growing\ntorch\n", earlier=earlier, cuda_as_of="2026-12-31")
    assert versions(today)["growing"] == "2.0"
    assert builds(ask("growing\ntorch\n", "GTX 1080 Ti", earlier=earlier))["torch"][0] == "2.7.1"


@pytest.mark.thorough
def test_an_edit_changes_only_the_packages_that_it_must(ask, index):
    first = ask("torch>=2,<2.7\neinops<0.8\n")
    undated = [(first.frameworks, replace(first.packages, as_of=None))]
    for earlier in ([(first.frameworks, first.packages)], undated):
        edited = ask("torch>=2\neinops\ntorchaudio\nnumpy==1.26.2\n", earlier=earlier)
        added = {"torchaudio": "2.6.0", "numpy": "1.26.2"}
        assert versions(edited) == versions(first) | added
        assert edited.packages.as_of == earlier[0][1].as_of
    # With another torch, it is another project, of that release's time.
    assert versions(ask("torch==2.1.2\neinops\n", earlier=undated))["einops"] == "0.7.0"
    assert versions(ask("torch==2.7.1\neinops\n", earlier=undated))["einops"] == "0.8.1"


def test_the_requirements_file_outranks_the_setup_script_beside_it(ask, tmp_path):
    script = "import torch\nsetup(install_requires=['einops==0.7.0', 'in-house'])"
    (tmp_path / "setup.py").write_text(script)
    (tmp_path / "pyproject.toml").write_text('[build-system]\nrequires = ["numpy<2", "tqdm"]')
    found = versions(ask("torch==2.7.1\neinops==0.8.1\nnumpy==2.3.0\n"))
    assert (found["einops"], found["numpy"], found["tqdm"]) == ("0.8.1", "2.3.0", "1.0")


def test_pins_that_contradict_each_other_get_a_suggestion_that_works(ask, index):
    index.wheel("demanding", "1.0", "2025-07-01", "einops>=0.8", "numpy>=2")
    text = "demanding\neinops==0.7.0\nnumpy==1.26.2\n"
    with pytest.raises(Conflict) as caught:
        ask(text, cuda_python="3.11", cuda_as_of="2026-01-01")
    [suggestion] = caught.value.suggestions
    key, _, value = shlex.split(str(suggestion))[0].partition("=")
    assert versions(ask(text, **{key: value})).items() >= {"einops": "0.8.1"}.items()


def test_frameworks_alone_need_no_index(ask, index):
    index.requests.clear()
    assert (ask(torch="2.6").packages, index.requests) == (None, [])


def test_a_build_of_pytorchs_own_index_brings_its_companions_whatever_their_date(ask, index):
    index.torch("2.1.2+cu118", "2030-01-01")
    index.wheel("torchvision", "0.16.2+cu118", "2030-01-01", "torch==2.1.2")
    text = "torch==2.1.2\ntorchvision\n"
    for stack in (
        ask(text, driver="470"),
        ask(f"--extra-index-url https://download.pytorch.org/whl/cu118\n{text}"),
        ask(text.replace("2.1.2", "2.1.2+cu118")),
    ):
        assert (
            versions(stack).items()
            >= {"torch": "2.1.2+cu118", "torchvision": "0.16.2+cu118"}.items()
        )


def test_an_old_jax_gets_its_gpu_jaxlib_from_a_page_of_links(ask, index):
    index.wheel("jax", "0.4.13", "2023-06-22")
    index.wheel("chex", "0.1.7", "2023-03-22", "jax", "jaxlib>=0.1.37")
    index.wheel("jaxlib", "0.4.13+cuda11.cudnn86", "2023-06-22")
    for name, version in (("scipy", "1.10.1"), ("cuda-toolkit", "11.8.0")):
        index.wheel(name, version, "2023-02-19")
    index.wheel("nvidia-cudnn-cu11", "8.7.0.84", "2022-11-30")
    stack = ask("jax[cpu]==0.4.13\njaxlib==0.4.13\nchex\n")
    assert versions(stack)["jaxlib"] == "0.4.13+cuda11.cudnn86"


def test_conda_packages_become_wheels_but_for_programs(ask, index, tmp_path, monkeypatch):
    def package(name, *depends):
        fields = {"name": name, "version": "3.11.0", "build": "0", "build_number": 0}
        return f"{name}-3.11.0-0.tar.bz2", fields | {"depends": list(depends), "subdir": "noarch"}

    # The index has a tqdm too, which here stands for another program of the same name.
    packages = dict([package("python"), package("einops", "python"), package("tqdm")])
    for subdir, found in (("noarch", packages), ("linux-64", {})):
        (folder := tmp_path / "conda-forge" / subdir).mkdir(parents=True)
        (folder / "repodata.json").write_text(json.dumps({"packages": found}))
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", tmp_path.as_uri())
    file = tmp_path / "environment.yml"
    lines = "dependencies: [python=3.11, pytorch=2.1, cudatoolkit=11.8, cpuonly, mkl, einops, tqdm"
    file.write_text(f"{lines}]")
    stack = ask(cuda_project=file)
    assert versions(stack).items() >= {"torch": "2.1.2", "einops": "0.7.0"}.items()
    assert ("tqdm" in versions(stack), stack.packages.conda) == (False, ("tqdm",))
    index.wheel("needs-einops", "1.0", "2025-03-01", "einops>=0.8")
    file.write_text(f"{lines.replace('einops', 'einops=0.7')}, pip: [needs-einops]]")
    assert versions(ask(cuda_project=file))["einops"] == "0.8.1"
    file.write_text(f"{lines}, pip: [torch]]")
    assert versions(ask(cuda_project=file))["torch"] == "2.1.2"
    file.write_text(f"{lines},\n  hhsuite]")
    with pytest.raises(Conflict, match=r"`hhsuite` \(.*environment.yml:2\)"):
        ask(cuda_project=file)


def test_a_release_with_a_wheel_is_taken_before_a_newer_one_without(ask, index):
    index.wheel("av", "14.3.0", "2025-04-06", tag="cp310-abi3-manylinux2014_x86_64")
    files = {"PKG-INFO": "Metadata-Version: 2.2\nName: av\nVersion: 14.4.0\n", "setup.py": ""}
    index.sdist("av", "14.4.0", "2025-05-16", files)
    assert versions(ask("av>=11\n"))["av"] == "14.3.0"
    assert versions(ask("av>=14.4\n"))["av"] == "14.4.0"
    index.wheel("player", "1.0", "2015-01-01")
    index.wheel("player", "7.0", "2025-06-01", "av>=14.4")
    assert versions(ask("player\n"))["player"] == "7.0"
