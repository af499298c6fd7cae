"""Break real environments as users do, diagnose each, run the command given, and look again.

    python benchmarks/broken_environments.py FOLDER [CASE ...]

FOLDER keeps uv's cache, of about 20 GB. No GPU is needed. Two cases need nvcc 13 and g++.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

NEW, OLD = "torch==2.11.0 numpy", "torch==2.2.2 numpy<2"
SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
module = CUDAExtension("twice", ["twice.cu"])
setup(name="twice", version="1", ext_modules=[module], cmdclass={"build_ext": BuildExtension})
"""
KERNEL = """
#include <Python.h>
#include <c10/cuda/CUDAFunctions.h>
__global__ void twice(float *x) { x[threadIdx.x] *= 2; }
void run(float *x) { c10::cuda::set_device(0); twice<<<1, 32>>>(x); }
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "twice"};
PyMODINIT_FUNC PyInit_twice() { return PyModule_Create(&module); }
"""
# The GPU; what is installed, one step after another; the package at fault; what fails to run.
CASES = {
    "torchvision": (
        "A100",
        [NEW, "--no-deps torchvision==0.24.1"],
        "torchvision",
        "import torchvision",
    ),
    "xformers": (
        "A100",
        [OLD, "--no-deps xformers==0.0.27"],
        "xformers",
        "import xformers._cpp_lib as x; assert not x._cpp_library_load_exception",
    ),
    "jax-plugin": (
        "A100",
        ["jax[cuda13]", "--no-deps jax-cuda13-plugin==0.9.0 jax-cuda13-pjrt==0.9.0"],
        "jax-cuda13-plugin",
        "import jaxlib.plugin_support as p; assert p.import_from_plugin('cuda', '_linalg')",
    ),
    "nccl": ("A100", [NEW, "nvidia-nccl-cu12==2.21.5"], "nvidia-nccl-cu13", "import torch"),
    "onnxruntime": ("A100", [NEW, "onnxruntime-gpu==1.22.0"], "onnxruntime-gpu", "LOADS"),
    "numpy": ("A100", [OLD, "numpy>=2"], "numpy", "import torch; torch.zeros(1).numpy()"),
    "extension-kernels": ("H100", [f"{NEW} setuptools ninja", "BUILD"], "twice", "HAS_SM_90"),
    "torch-kernels": (
        "RTX 5090",
        [OLD],
        "torch",
        "import torch; assert 'sm_120' in torch._C._cuda_getArchFlags()",
    ),
}
SNIPPETS = {
    "LOADS": "import torch, onnxruntime as o, subprocess as s, glob, os; site = o.__path__[0];"
    "os.environ['LD_LIBRARY_PATH'] = ':'.join(glob.glob(site + '/../nvidia/*/lib'));"
    "out = s.getoutput(f'ldd {site}/capi/libonnxruntime_providers_cuda.so | grep -v libcuda.so');"
    "assert 'not found' not in out",
    "HAS_SM_90": "import torch, twice, subprocess as s;"
    "assert 'sm_90' in s.getoutput(f'strings {twice.__file__}')",
}


def diagnose(python, gpu):
    started = time.monotonic()
    command = [sys.executable, "-m", "cudaup", "diagnose", "--python", python, "--gpu", gpu]
    answer = json.loads(subprocess.run([*command, "--json"], capture_output=True).stdout)
    return answer["findings"], time.monotonic() - started


def works(python, code):
    return not subprocess.run(
        [python, "-c", SNIPPETS.get(code, code)], capture_output=True
    ).returncode


def run(name, folder):
    gpu, steps, culprit, code = CASES[name]
    python, source = str(folder / "env/bin/python"), folder / "env/twice"
    subprocess.run(["uv", "venv", "-q", "--clear", "-p", "3.11", folder / "env"], check=True)
    for step in steps:
        words, env = step.split(), os.environ | {"TORCH_CUDA_ARCH_LIST": "7.5"}
        if step == "BUILD":
            source.mkdir()
            (source / "setup.py").write_text(SETUP)
            (source / "twice.cu").write_text(KERNEL)
            words = ["--no-build-isolation", source]
        subprocess.run(["uv", "pip", "install", "-q", "-p", python, *words], check=True, env=env)
    (found, *_), seconds = diagnose(python, gpu)
    before = works(python, code)
    subprocess.run(found["command"], shell=True, check=True, capture_output=True)
    ok = found["package"] == culprit and not before and works(python, code)
    ok = ok and not diagnose(python, gpu)[0]
    print("ok" if ok else "FAILED", f"{name} in {seconds:.1f} s: {found['cause']}")
    print(f"    {found['evidence']}\n    {found['command']}", flush=True)
    shutil.rmtree(folder / "env")
    return ok


if __name__ == "__main__":
    top = Path(sys.argv[1]).resolve()
    os.environ["UV_CACHE_DIR"] = str(top / "uv")
    results = [run(name, top) for name in sys.argv[2:] or CASES]
    sys.exit(not all(results))
