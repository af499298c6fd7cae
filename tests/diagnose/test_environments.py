"""Environments of tiny real libraries, each broken in one way, read without importing them."""

import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from standin.wheels import wheel

from cudaup.cli import main
from cudaup.remote.py.checks.elf import Code, Elf, read
from cudaup.verification import Target, parse, script

NEW, OLD = "_ZN3c103NewEv", "_ZN3c103OldEv"
UV = str(Path(sys.executable).with_name("uv"))
NEVER = "raise SystemExit('it was imported')"


def fatbin(*targets):
    """Targets are written so: "80" is machine code, and "80+" PTX."""
    entries = b"".join(
        struct.pack("<H2xIQ12xI32x", 1 if "+" in each else 2, 64, 0, int(each.rstrip("+")))
        for each in targets
    )
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def library(folder, name, *, has=(), uses=(), needs=(), kernels=(), text="", runpath=""):
    source = "".join(f"void {each}(void) {{}}" for each in has)
    source += "".join(f"void {each}(void); void *p{i} = {each};" for i, each in enumerate(uses))
    source += f'const char text[] = "{text}";'
    if kernels:
        data = ",".join(map(str, fatbin(*kernels)))
        source += f'__attribute__((section(".nv_fatbin"))) const char code[] = {{{data}}};'
    path = Path(folder, name)
    flags = [f"-Wl,-soname,{name},--no-as-needed", *(Path(folder, each) for each in needs)]
    flags += [f"-Wl,-rpath,{runpath}"] if runpath else []
    command = ["gcc", "-shared", "-fPIC", "-o", path, "-xc", "-", "-xnone", *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return path.read_bytes()


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")

    def add(name, version, path=None, requires=(), **options):
        files = {path: library(folder, os.path.basename(path), **options)} if path else {}
        wheel(folder, name, version, NEVER, requires=requires, files=files, hashed=True)

    nccl, cudart = "nvidia/nccl/lib/libnccl.so.2", "nvidia/cuda_runtime/lib/libcudart.so.12"
    add("nvidia_nccl_cu11", "2.1", nccl, text="an older one" * 999)
    add("nvidia_nccl_cu12", "2.20", nccl)
    add("nvidia_nccl_cu13", "2.30", nccl, has=["ncclCommResume"], text="a later one" * 999)
    add("nvidia_nccl_cu12", "2.27", nccl, has=["ncclCommResume"])
    add("nvidia_cuda_runtime_cu12", "12.8", cudart)
    library(folder, "libcudart.so.99")
    add(
        *("torch", "2.8.0", "torch/lib/libtorch_python.so"),
        requires=["nvidia-nccl-cu12==2.27", "nvidia-cuda-runtime-cu12"],
        has=[NEW],
        uses=["ncclCommResume", "PyImport_ImportModule"],
        needs=["libnccl.so.2", "libcudart.so.12"],
        kernels=["75", "80"],
        text="numpy.core._multiarray_umath",
        runpath="$ORIGIN/../../nvidia/nccl/lib:$ORIGIN/../../nvidia/cuda_runtime/lib",
    )
    vision = {"path": "torchvision/_C.so", "needs": ["libtorch_python.so"]}
    add("torchvision", "0.22.0", requires=["torch==2.7.0"], uses=[OLD], **vision)
    add("torchvision", "0.23.0", requires=["torch==2.8.0"], uses=[NEW], kernels=["75+"], **vision)
    addons = {
        f"addon/for_torch{release}.so": library(
            folder, "addon.so", uses=[symbol], needs=["libtorch_python.so"], text="x" * size
        )
        for release, symbol, size in ((27, OLD, 0), (28, NEW, 0), (29, OLD, 9999))
    }
    wheel(folder, "addon", "1", NEVER, files=addons, hashed=True)
    for version, major in (("1.26.0", 12), ("1.27.0", 99)):
        add("onnxruntime_gpu", version, "ort/cuda.so", needs=[f"libcudart.so.{major}"])
    for version in ("1.26", "2.0"):
        add("numpy", version)
    for version in ("0.6.0", "0.7.0"):
        extras = ["jaxlib==0.5.0; extra == 'ci'", f"jaxlib=={version}; extra == 'cuda12'"]
        add("jax", version, requires=[*extras, f"jax-cuda12-plugin=={version}; extra == 'cuda12'"])
        add("jax_cuda12_plugin", version)
        add("jaxlib", version)
    return folder


class Environment:
    def __init__(self, folder, wheels):
        self.python = str(folder / "it's an env/bin/python")
        self.env = os.environ | {"UV_FIND_LINKS": str(wheels), "UV_OFFLINE": "1"}
        self.env |= {"UV_CACHE_DIR": str(folder / "cache"), "UV_LINK_MODE": "copy"}
        self.env["PATH"] = f"{Path(UV).parent}:{self.env['PATH']}"
        # The tests' own Python may be too new for torch 2.8.
        self.run([UV, "venv", "-p", "/usr/bin/python3", folder / "it's an env"])
        self.install("torch", "torchvision", "numpy<2", "onnxruntime-gpu<1.27", "jax[cuda12]")

    def run(self, command):
        subprocess.run(command, env=self.env, check=True, capture_output=True)

    def install(self, *words):
        self.run([UV, "pip", "install", "-p", self.python, *words])

    def diagnose(self, *words, gpu="A100", **options):
        command = ["diagnose", "--python", self.python, "--gpu", gpu, "--json", *words]
        result = CliRunner().invoke(main, command, **options)
        return result.exit_code, json.loads(result.stdout)


@pytest.fixture
def environment(tmp_path, wheels):
    return Environment(tmp_path, wheels)


def test_a_healthy_environment_is_described(environment):
    status, answer = environment.diagnose()
    assert (status, answer["verdict"], answer["findings"]) == (0, "benign", [])
    packages = answer["environments"][0]["packages"]
    assert [(each["name"], each["kernels"], each["cuda"], each["found"]) for each in packages] == [
        ("onnxruntime-gpu", "", "12", "once preloaded"),
        ("torch", "7.5 8.0", "12", "yes"),
        ("torchvision", "7.5+PTX", "", "yes"),
    ]


@pytest.mark.parametrize(
    ("damage", "cause", "package"),
    [
        ("torchvision==0.22.0", "package-mismatch", "torchvision"),
        ("jax-cuda12-plugin==0.6.0", "package-mismatch", "jax-cuda12-plugin"),
        ("nvidia-nccl-cu12==2.20", "package-mismatch", "nvidia-nccl-cu12"),
        ("nvidia-nccl-cu11", "packages-overlap", "nvidia-nccl-cu12"),
        ("onnxruntime-gpu==1.27.0", "cuda-library-missing", "onnxruntime-gpu"),
        ("numpy==2.0", "numpy-too-new", "numpy"),
    ],
)
def test_the_package_at_fault_is_named_and_the_command_fixes_it(
    environment, damage, cause, package
):
    environment.install("--no-deps", damage)
    status, answer = environment.diagnose()
    (finding,) = answer["findings"]
    assert (status, finding["id"], finding["package"]) == (1, cause, package)
    environment.run(["sh", "-c", finding["command"]])
    assert environment.diagnose()[0] == 0


def test_a_later_nccl_and_libraries_for_other_torches_do_no_harm(environment):
    environment.install("nvidia-nccl-cu13", "addon")
    assert environment.diagnose()[1]["findings"] == []


def test_only_damage_fails_an_environment_that_cudaup_is_to_activate(environment):
    def binaries():
        own = (("torch", environment.python),)
        target = Target(environments=own, only_binaries=True, capabilities=(61,))
        run = subprocess.run(["sh"], input=script(target), capture_output=True, text=True)
        return parse(run.stdout).checks[0]

    check = binaries()
    assert (check.status, "but torch 2.8.0 has no kernels" in check.detail) == ("passed", True)
    environment.install("numpy==2.0")
    assert (binaries().name, binaries().cause) == ("binaries@torch", "numpy-too-new")


def test_a_file_that_an_overlapping_package_took_with_it(environment):
    environment.install("nvidia-nccl-cu11")
    environment.run([UV, "pip", "uninstall", "-p", environment.python, "nvidia-nccl-cu11"])
    (finding,) = environment.diagnose()[1]["findings"]
    assert finding["command"].endswith("--force-reinstall --no-deps nvidia-nccl-cu12==2.27")


def test_a_card_that_is_not_there(environment):
    (finding,) = environment.diagnose(gpu="GTX 1080")[1]["findings"]
    assert (finding["id"], finding["package"]) == ("gpu-too-old-for-build", "torch")
    assert "torch==2.8.0 'torchvision==0.23.*' --index-url" in finding["command"]
    assert finding["command"].endswith("/cu126")


def test_an_older_library_on_the_path(environment, tmp_path):
    library(tmp_path, "libnccl.so.2")
    path = {"LD_LIBRARY_PATH": f"{tmp_path}/:/usr/games"}
    (finding,) = environment.diagnose(env=path)[1]["findings"]
    assert finding["id"] == "wrong-library-loaded"
    assert finding["command"] == "export LD_LIBRARY_PATH=/usr/games"


def test_a_log_and_an_environment_together_beat_either(environment):
    log = "OSError: libcudart.so.12: cannot open shared object file: No such file or directory"
    (finding,) = environment.diagnose("-", input=log)[1]["findings"]
    assert finding["id"] == "library-off-path"
    assert "nvidia/cuda_runtime/lib" in finding["command"]
    environment.install("nvidia-nccl-cu11")
    log = "ImportError: libtorch_cuda.so: undefined symbol: ncclCommResume"
    (finding,) = environment.diagnose("-", input=log)[1]["findings"]
    assert finding["cause"].startswith("nvidia-nccl-cu11 2.1 has overwritten libnccl.so.2")


def test_a_python_that_is_not_there_is_bad_input():
    result = CliRunner().invoke(main, ["diagnose", "--python", "/no/such/python"])
    assert (result.exit_code, "/no/such/python" in result.output) == (2, True)


@pytest.mark.parametrize(
    ("code", "gpus"),
    [
        (Code(80, "", False), [80, 86]),
        (Code(86, "", True), [86, 90, 100, 103, 120]),
        (Code(100, "a", True), [100]),
        (Code(100, "f", True), [100, 103]),
    ],
)
def test_where_code_runs(code, gpus):
    assert [gpu for gpu in (75, 80, 86, 90, 100, 103, 120) if code.runs_on(gpu)] == gpus


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs a real nvcc")
def test_what_nvcc_compiled_is_what_is_read(tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void k(int *x) { *x = 1; }")
    targets = ["-gencode=arch=compute_75,code=compute_75", "-gencode=arch=compute_90a,code=sm_90a"]
    subprocess.run(["nvcc", "-c", *targets, "k.cu"], cwd=tmp_path, check=True)
    assert list(Elf(str(tmp_path / "k.o")).fatbins()) == [{(75, "", True), (90, "a", False)}]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.data())
def test_a_damaged_library_is_read_or_passed_over(wheels, data):
    content = bytearray((wheels / "libtorch_python.so").read_bytes())
    places = st.integers(0, 2000) | st.integers(len(content) - 2000, len(content) - 1)
    for place in data.draw(st.lists(places, max_size=30)):
        content[place] = data.draw(st.integers(0, 255))
    (wheels / "damaged").write_bytes(content[: data.draw(st.just(None) | places)])
    if elf := read.__wrapped__(str(wheels / "damaged")):
        assert len(list(elf.fatbins())) < len(content)
        assert all(isinstance(each, str) for each in elf.symbols(True) | elf.versions())
        assert isinstance(elf.versions_needed(), dict)
