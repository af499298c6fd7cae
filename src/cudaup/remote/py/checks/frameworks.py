"""Probes of TensorFlow, PyTorch and JAX, run by the environment's own Python.

Each first proves that the framework loads its CUDA libraries, without starting the driver.
It then computes on each of the `gpus`, if any; an answer from the CPU is a failure.
"""

import ctypes
import glob
import os
import re
import shutil
import sys
import sysconfig
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Iterator, Optional, Sequence, Tuple

from . import sample
from .libraries import cudnn_version, loaded, runtime_release, whole_cudnn
from .result import PASSED, Failure, Result, doing, skipped
from .sample import SIDE, WINDOW, expect
from .text import dotted, release

NAMES = ("tensorflow", "torch", "jax")
COMPUTED = "a matmul, a convolution and {} are right on {}"
# What TensorFlow calls before it registers a GPU. Its namespace changed after 2.10.
TENSORFLOW_LOADERS = (
    "_ZN3tsl8internal9DsoLoader22TryDlopenCUDALibrariesEv",
    "_ZN15stream_executor8internal9DsoLoader22TryDlopenCUDALibrariesEv",
)
TENSORFLOW_CUDNN_HEADER = "include/third_party/gpus/cudnn/include/cudnn_version.h"
# For wheels without that header: from which release on, which cuDNN.
TENSORFLOW_CUDNN = (
    *(((1, 13), (7, 4)), ((1, 15), (7, 6)), ((2, 0), (7, 4)), ((2, 1), (7, 6))),
    *(((2, 4), (8, 0)), ((2, 5), (8, 1)), ((2, 12), (8, 6)), ((2, 14), (8, 7))),
    *(((2, 15), (8, 9)), ((2, 18), (9, 3))),
)


def installed() -> Iterator[Result]:
    """Which frameworks this Python has, and where NVIDIA's wheels keep their libraries."""
    specs = [find_spec(name) for name in NAMES]
    # An uninstalled package can leave a folder, which imports as an empty namespace.
    names = [spec.name for spec in specs if spec and spec.has_location]
    patterns = [os.path.join(glob.escape(site), "nvidia/*/lib") for site in sys.path]
    folders = [folder for pattern in patterns for folder in sorted(glob.glob(pattern))]
    yield Result(PASSED, "", facts={"frameworks": names, "folders": folders, "prefix": sys.prefix})


def _import(name: str) -> Any:
    doing(f"import {name}")
    return import_module(name)


def _ready(title: str, cuda: Optional[str], cudnn_built: Sequence[int]) -> Result:
    """Judge the cuDNN that the framework has loaded, by the rule that all of them apply."""
    path, detail = loaded("cudnn"), f"{title} loads its CUDA libraries"
    if path:
        version = whole_cudnn(path)
        if cudnn_built and (version[0] != cudnn_built[0] or version[:2] < tuple(cudnn_built[:2])):
            raise Failure(
                f"Loaded runtime CuDNN library: {dotted(version)} but source was compiled with: "
                f"{dotted(cudnn_built)}; {title} took {path}",
                "cudnn-version-conflict",
            )
        detail += f" and cuDNN {dotted(version)}"
    return Result(PASSED, detail, cuda=runtime_release() or cuda)


def _require(title: str, names: Sequence[str]) -> None:
    missing = ", ".join(f"lib{name}" for name in names if not loaded(name))
    if missing:
        raise Failure(f"{title} cannot load {missing}")


def tensorflow(gpus: int) -> Iterator[Result]:
    compute = gpus > 0
    os.environ.update(
        TF_FORCE_GPU_ALLOW_GROWTH="true",
        TF_CPP_MIN_LOG_LEVEL="0",
        TF_CPP_VMODULE="dso_loader=1",  # or newer releases do not say which library failed
    )
    try:
        tf = _import("tensorflow")
    except ImportError as error:
        if compute or "libcuda.so.1: cannot open" not in str(error):
            raise
        yield skipped("up to 1.13, TensorFlow cannot be imported until there is a driver")
        return
    title, version = f"TensorFlow {tf.__version__}", release(tf.__version__)
    if not tf.test.is_built_with_cuda():
        raise Failure(f"{title} was built without CUDA", "cpu-only-build")
    root = os.path.dirname(tf.sysconfig.get_include())
    if _call_tensorflow_loader(root):
        curand = ["curand"] if version < (2, 14) else []
        _require(title, ["cudart", "cublas", "cufft", "cusolver", "cusparse", "cudnn", *curand])
    if loaded("cudnn"):  # up to 1.13 they are linked, and the import has loaded them
        yield _ready(title, None, _tensorflow_cudnn(root, version, compute))
    else:
        yield skipped(f"{title} imports, but its library loader cannot be called")
    if compute:
        doing("listing TensorFlow's devices")
        if not tf.test.gpu_device_name():
            raise Failure(f"{title} lists no GPU, and would fall back to the CPU")
        # It leaves out a GPU that is much smaller than the others.
        listed = import_module("tensorflow.python.client.device_lib").list_local_devices()
        steps = [tensorflow_computes(tf, each.name) for each in listed if each.device_type == "GPU"]
        yield Result(PASSED, COMPUTED.format(steps[0], sample.each(len(steps))))


def _call_tensorflow_loader(root: str) -> bool:
    doing("TensorFlow's library loader")
    for pattern in ("libtensorflow_framework.so*", "python/_pywrap_tensorflow_internal.so"):
        for path in glob.glob(os.path.join(glob.escape(root), pattern)):
            library = ctypes.CDLL(path)
            for symbol in TENSORFLOW_LOADERS:
                if hasattr(library, symbol):
                    # The buffer takes a C++ status whose layout varies; the maps tell instead.
                    getattr(library, symbol)(ctypes.create_string_buffer(256))
                    return True
    return False


def _tensorflow_cudnn(root: str, version: Tuple[int, ...], compute: bool) -> Sequence[int]:
    """The cuDNN it was built with. Given a GPU, TensorFlow will itself refuse an older one."""
    with suppress(FileNotFoundError), open(os.path.join(root, TENSORFLOW_CUDNN_HEADER)) as file:
        return [int(n) for n in re.findall(r"#define CUDNN_M(?:AJ|IN)OR (\d+)", file.read())]
    known = [cudnn for since, cudnn in TENSORFLOW_CUDNN if since <= version]
    return known[-1] if known and not compute else ()


def tensorflow_computes(tf: Any, device: str) -> str:
    """In a session, which every release has, and which refuses to move work to another device."""
    v1, version = getattr(tf.compat, "v1", tf), release(tf.__version__)
    numpy = import_module("numpy")

    def descend(x: Any) -> Any:
        return x - tf.gradients(tf.reduce_sum(tf.sin(x)), x)[0]

    step = "a gradient step"
    if version >= (2, 1):
        flag = "jit_compile" if version >= (2, 5) else "experimental_compile"
        descend, step = tf.function(descend, autograph=False, **{flag: True}), "an XLA step"
    with tf.Graph().as_default(), tf.device(device):
        feed = {}

        def given(values: Sequence[float], *shape: int) -> Any:
            """Fed, since constants would be folded on the CPU."""
            placeholder = v1.placeholder(tf.float32, shape)
            feed[placeholder] = numpy.reshape(values, shape)
            return placeholder

        left = given(sample.LEFT, SIDE, SIDE)
        image = given(sample.LEFT, 1, SIDE, SIDE, 1)
        window = given(sample.FILTER, WINDOW, WINDOW, 1, 1)
        work = [
            ("a matmul", tf.matmul(left, given(sample.RIGHT, SIDE, SIDE)), sample.PRODUCT),
            ("a convolution", tf.nn.conv2d(image, window, [1] * 4, "VALID"), sample.CONVOLUTION),
            (step, descend(left), sample.STEP),
        ]
        config = v1.ConfigProto(allow_soft_placement=False)
        config.gpu_options.allow_growth = True
        with v1.Session(config=config) as session:
            for what, tensor, wanted in work:
                doing(what)
                expect(what, session.run(tensor, feed).ravel().tolist(), wanted)
    return step


def torch(gpus: int) -> Iterator[Result]:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    torch = _import("torch")
    title = f"PyTorch {torch.__version__}"
    if not torch.version.cuda:
        raise Failure(f"{title}: Torch not compiled with CUDA enabled", "cpu-only-build")
    # Its libraries are linked, so the import has loaded them.
    built = getattr(torch._C, "_cudnn", None)
    yield _ready(title, torch.version.cuda, built.getCompileVersion() if built else ())
    if not gpus:
        return

    def given(gpu: int, values: Sequence[float], *shape: int) -> Any:
        return torch.tensor(values, device=f"cuda:{gpu}").reshape(shape)

    def check(what: str, tensor: Any, wanted: Sequence[float]) -> None:
        if not tensor.is_cuda:
            raise Failure(f"{title} ran {what} on the CPU")
        expect(what, tensor.flatten().tolist(), wanted)

    for gpu in range(gpus):
        doing(f"a matmul on GPU {gpu}")
        left, right = (given(gpu, values, SIDE, SIDE) for values in (sample.LEFT, sample.RIGHT))
        check(f"a matmul on GPU {gpu}", left @ right, sample.PRODUCT)
        doing(f"a convolution on GPU {gpu}")
        window = given(gpu, sample.FILTER, 1, 1, WINDOW, WINDOW)
        out = torch.nn.functional.conv2d(left.reshape(1, 1, SIDE, SIDE), window)
        check(f"a convolution on GPU {gpu}", out, sample.CONVOLUTION)
    step, function = _torch_step(torch)
    doing(step)  # On one GPU: compiling takes most of the time, and tests the host's tools.
    check(step, function(given(0, sample.LEFT, SIDE, SIDE)), sample.STEP)
    yield Result(PASSED, COMPUTED.format(step, sample.each(gpus)))


def _torch_step(torch: Any) -> Tuple[str, Any]:
    """torch.compile needs more of a host than PyTorch does; TorchScript needs only NVRTC."""

    def descend(x: Any) -> Any:
        return x - x.cos()

    if (
        find_spec("triton")
        and torch.cuda.get_device_capability() >= (8, 0)
        and (shutil.which("gcc") or shutil.which("clang"))
        and os.path.exists(os.path.join(sysconfig.get_paths()["include"], "Python.h"))
        and getattr(import_module("torch._dynamo"), "is_dynamo_supported", bool)()
    ):
        return "a torch.compile step", torch.compile(descend, fullgraph=True)
    unit = torch.jit.CompilationUnit("def descend(x):\n    return x - x.cos()\n")
    # It compiles a kernel once it has profiled the first calls.
    return "a TorchScript step", lambda x: [unit.descend(x) for _ in range(4)][-1]


def jax(gpus: int) -> Iterator[Result]:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax = _import("jax")
    title = f"JAX {jax.__version__}"
    versions = _jax_versions(title)
    for name in ("cuda_runtime", "cublas", "cufft", "cusolver", "cusparse", "cudnn"):
        doing(f"loading {name} for JAX")
        try:
            getattr(versions, f"{name}_get_version", int)()
        except Exception as error:
            library = name.replace("cuda_runtime", "cudart")
            raise Failure(f"{title} cannot load lib{library}: {error}") from None
    if not versions:
        _require(title, ["cudart", "cublas", "cufft", "cusolver", "cudnn"])
    yield _ready(title, None, cudnn_version(versions.cudnn_build_version()) if versions else ())
    if not gpus:
        return
    doing("listing JAX's devices")
    if jax.default_backend() != "gpu":
        raise Failure(f"{title} found no GPU, and fell back to {jax.default_backend()}")
    for device in jax.devices():
        _jax_computes(jax, device)
    yield Result(PASSED, COMPUTED.format("an XLA step", sample.each(len(jax.devices()))))


def _jax_computes(jax: Any, device: Any) -> None:
    def given(values: Sequence[float], *shape: int) -> Any:
        return jax.device_put(import_module("numpy").reshape(values, shape), device)

    left, window = given(sample.LEFT, SIDE, SIDE), given(sample.FILTER, 1, 1, WINDOW, WINDOW)
    doing("a matmul")
    expect("a matmul", (left @ given(sample.RIGHT, SIDE, SIDE)).ravel().tolist(), sample.PRODUCT)
    doing("a convolution")
    out = jax.lax.conv(left.reshape(1, 1, SIDE, SIDE), window, (1, 1), "VALID")
    expect("a convolution", out.ravel().tolist(), sample.CONVOLUTION)
    doing("an XLA step")
    descend = jax.jit(lambda x: x - jax.grad(lambda y: jax.numpy.sin(y).sum())(x))
    expect("an XLA step", descend(left).ravel().tolist(), sample.STEP)


def _jax_versions(title: str) -> Any:
    """The module through which JAX itself asks each CUDA library for its version.

    None for an old GPU build, which has no such module.
    """
    for major in (13, 12, 11):
        if find_spec(f"jax_cuda{major}_plugin"):
            plugin = _import(f"jax_plugins.xla_cuda{major}")
            getattr(plugin, "_load_nvidia_libraries", int)()
            return _import(f"jax_cuda{major}_plugin._versions")
    versions = getattr(import_module("jax._src.lib"), "cuda_versions", None)
    site = glob.escape(sysconfig.get_paths()["purelib"])
    if not (versions or glob.glob(f"{site}/jaxlib-*+cuda*")):
        raise Failure(f"{title}: a CUDA-enabled jaxlib is not installed", "cpu-only-build")
    return versions
