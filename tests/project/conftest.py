from dataclasses import replace

import pytest
from standin.index import Index

from cudaup import project, settings
from cudaup.catalog import Catalog, read
from cudaup.catalog.describe import describe
from cudaup.catalog.files import merge
from cudaup.project import solve

TORCH = {
    "1.11.0": "2022-03-10",
    "2.0.1": "2023-05-08",
    "2.1.2": "2023-12-14",
    "2.4.1": "2024-09-04",
    "2.6.0": "2025-01-29",
    "2.7.1": "2025-06-04",
    "2.10.0": "2026-01-21",
    "2.14.1": "2026-09-30",
}
NVIDIA = "cublas cuda-cupti cuda-nvcc cuda-nvrtc cuda-runtime cufft curand cusolver cusparse nccl"


@pytest.fixture(scope="module")
def index():
    """Real names and dates, with the dependencies that the tests are about."""
    with Index() as index:
        for name in ("ipykernel", "pip", "ninja", "wheel", "packaging", "psutil", "tqdm"):
            index.wheel(name, "1.0", "2017-01-01")
        for version, day in (
            ("59.5.0", "2021-12-05"),
            ("69.5.1", "2024-04-13"),
            ("84.0", "2026-10-01"),
        ):
            index.wheel("setuptools", version, day)
        for version, day in (
            ("1.16.5", "2019-08-28"),
            ("1.26.2", "2023-11-12"),
            ("2.3.0", "2025-06-07"),
        ):
            index.wheel("numpy", version, day)
        for version, day in TORCH.items():
            index.torch(version, day)
        index.wheel("torchvision", "0.16.2", "2023-12-14", "torch==2.1.2")
        index.wheel("torchvision", "0.21.0", "2025-01-29", "torch==2.6.0")
        index.wheel("torchvision", "0.22.1", "2025-06-04", "torch==2.7.1")
        index.wheel("torchaudio", "2.1.2", "2023-12-14", "torch==2.1.2")
        index.wheel("torchaudio", "2.6.0", "2025-01-29", "torch==2.6.0")
        index.wheel("torchaudio", "2.11.0", "2026-03-23")
        index.wheel("lightning", "2.5.2", "2025-06-20", "torch>=2.1")
        index.wheel("einops", "0.7.0", "2023-10-01")
        index.wheel("einops", "0.8.1", "2025-02-09")
        for name in ("tensorflow", "tensorflow-gpu"):
            index.wheel(name, "1.14.0", "2019-06-19", "numpy")
        for name, version in (("protobuf", "3.9.2"), ("h5py", "2.10.0"), ("gast", "0.2.2")):
            index.wheel(name, version, "2019-09-06")
        for name in ("tensorflow", "tensorflow-gpu"):
            index.wheel(name, "1.5.0", "2018-01-26", "numpy")
            index.wheel(name, "1.15.0", "2019-10-16", "numpy")
        index.wheel("keras", "2.3.1", "2019-10-07")
        index.wheel("keras", "2.4.3", "2020-06-24")
        index.wheel("tensorflow", "2.15.1", "2024-03-08")
        index.wheel("tensorflow", "2.19.1", "2025-08-13")
        index.wheel("needs-tf", "1.0", "2019-01-01", "tensorflow>=1.11")
        for name in NVIDIA.split():
            index.wheel(f"nvidia-{name}-cu12", "12.1", "2023-04-19")
        index.wheel("nvidia-cudnn-cu12", "8.9.2.26", "2023-06-01")
        index.wheel("nvidia-cudnn-cu12", "9.10.2.21", "2025-06-06")
        index.wheel("nvidia-cudnn-cu12", "9.28.1.4", "2026-12-01")
        index.wheel("ctranslate2", "4.4.0", "2024-09-09")
        index.wheel("ctranslate2", "4.6.0", "2025-04-08")
        index.wheel("onnxruntime-gpu", "1.22.0", "2025-05-09")
        index.wheel("onnxruntime-gpu", "1.32.0", "2026-11-13")
        solve._solver.cache_clear()  # It may know another module's index.
        yield index


@pytest.fixture(scope="module")
def catalog(index):
    """With the stand-in in the place of PyTorch's and JAX's own sources too."""
    own = index.url.removesuffix("/simple") + "/whl/"
    elsewhere = {
        "torch": {"index": own},
        "jax": {"variant": {"cuda11": {"links": f"{own}cuda11.cudnn86/jaxlib/"}}},
    }
    return Catalog(lambda name: merge(read(name), elsewhere.get(name, {})))


@pytest.fixture
def ask(index, catalog, tmp_path, monkeypatch):
    """Solves a requirements.txt with this text, for a prefix on Ubuntu 22.04."""
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))

    def run(text=None, gpu="A100", driver=None, earlier=(), **data):
        for cached in (solve.solve, solve._solver):
            cached.cache_clear()
        if text is not None:
            (tmp_path / "requirements.txt").write_text(text)
            data["cuda_project"] = tmp_path
        machine = describe(catalog, os="ubuntu-22.04", gpu=None, installed_driver=driver)
        machine = replace(machine, gpus=(catalog.gpu(gpu),))
        request = settings.parse({"cuda_prefix": "/gpu"} | data, catalog)
        return project.resolve(request, machine, catalog, earlier)

    return run
