"""cuDNN and the other libraries. Each comes built for several CUDA releases, often in one name."""

from .package import Package, library, linker_name, listed, numbers, script

# version: the CUDA releases that it was built with.
CUDNN = {
    "8.6.0.163": ("11.8",),
    "8.9.6.50": ("11.8", "12.2"),
    "8.9.7.29": ("11.8", "12.2"),
    "9.1.0.70": ("11", "12"),
    "9.3.0.75": ("11", "12"),
    "9.5.1.17": ("11", "12"),
    "9.10.2.21": ("11", "12"),
    "9.14.0.64": ("12", "13"),
    "9.25.0.15": ("12", "13"),
    "9.28.1.4": ("12", "13"),
}
NCCL = {
    "2.15.5": ("11.8",),
    "2.19.3": ("12.2",),
    "2.20.3": ("12.3",),
    "2.21.5": ("12.4",),
    "2.22.3": ("12.5",),
    "2.23.4": ("12.6",),
    "2.25.1": ("12.8",),
    "2.27.3": ("12.9",),
    "2.28.3": ("12.9", "13.0"),
    "2.29.2": ("13.1",),
    "2.29.7": ("13.2",),
    "2.32.6": ("13.5",),
}
TENSORRT = {"10.13.3.9": ("12.9", "13.0"), "11.4.0.106": ("12.9", "13.4")}
CUTENSOR = {"2.3.1.0": ("12", "13"), "2.8.1.0": ("12", "13")}
CUSPARSELT = {"0.8.1.1": ("12", "13")}
CONTAINER_TOOLKIT = ("1.18.2", "1.20.2")
# NCCL on the CPU, for one GPU. The stand-in driver's memory is the host's.
ALL_REDUCE = """
int ncclCommInitAll() { return 0; }
int ncclGroupStart() { return 0; }
int ncclGroupEnd() { return 0; }
int ncclCommDestroy() { return 0; }
int ncclAllReduce(volatile float *in, float *out, long count) {
    while (count--) out[count] = in[count];
    return 0;
}
"""
# As the real one does, it writes a specification only while the driver answers.
NVIDIA_CTK = """
case "$1 $2" in
    --version*) echo NVIDIA Container Toolkit CLI version VERSION ;;
    "cdi generate")
        driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader) || exit
        mkdir -p "$(dirname "${3#--output=}")"
        printf 'kind: nvidia.com/gpu\\n# driver %s\\n' "$driver" >"${3#--output=}" ;;
    "runtime configure")
        mkdir -p /etc/containerd/conf.d
        echo 'version = 2' >/etc/containerd/conf.d/99-nvidia.toml ;;
    "system create-device-nodes" | "system create-dev-char-symlinks") ;;
    *) exit 1 ;;
esac"""
CUDNN_PARTS = {
    8: ("ops_infer", "ops_train", "cnn_infer", "cnn_train", "adv_infer", "adv_train"),
    9: (
        "ops",
        "cnn",
        "adv",
        "graph",
        "heuristic",
        "engines_precompiled",
        "engines_runtime_compiled",
    ),
}


def everything(repo):
    tables = {
        cudnn: CUDNN,
        nccl: NCCL,
        tensorrt: TENSORRT,
        cutensor: CUTENSOR,
        cusparselt: CUSPARSELT,
    }
    for product, table in tables.items():
        for version, builds in table.items():
            for cuda in filter(repo.has_cuda, builds):
                yield from product(repo, version, cuda)
    for version in CONTAINER_TOOLKIT:
        yield from container_toolkit(version)
    yield Package("nvlsm", "2025.10.14-1")


def cudnn(repo, version, cuda):
    major, minor, patch, _ = numbers(version)
    short = version.rsplit(".", 1)[0]
    number = major * (10000 if major >= 9 else 1000) + minor * 100 + patch
    soname = f"libcudnn.so.{major}"
    files = library(repo.lib, soname, short, f"long cudnnGetVersion(void) {{ return {number}; }}")
    for part in CUDNN_PARTS[major]:
        files |= library(repo.lib, f"libcudnn_{part}.so.{major}", short)
    defines = {"MAJOR": major, "MINOR": minor, "PATCHLEVEL": patch}
    headers = {
        "/usr/include/cudnn_version.h": "".join(
            f"#define CUDNN_{k} {v}\n" for k, v in defines.items()
        ),
        "/usr/include/cudnn.h": '#include "cudnn_version.h"\n',
    }
    links = linker_name(repo.lib, soname)
    spell = repo.spell

    if major == 8:
        full = f"{version}-1{'+' if repo.apt else '.'}cuda{cuda}"
        yield Package("libcudnn8", full, files=files)
        yield Package(spell("libcudnn8-dev"), full, f"libcudnn8 (= {full})", headers | links)
        return
    full = f"{version}-1"
    run, dev, include = (spell(f"libcudnn9{kind}-cuda-{cuda}") for kind in ("", "-dev", "-headers"))

    def alone(name, *rivals):
        # rpm's Obsoletes would swap one CUDA's build for another's in an upgrade.
        return {"provides": name, "conflicts": listed(name, *map(spell, rivals))}

    yield Package(run, full, files=files, **alone("libcudnn9"))
    if minor >= 10:
        yield Package(include, full, files=headers, **alone("libcudnn9-headers", "libcudnn8-dev"))
        yield Package(
            dev, full, listed(run, include, bound=f"= {full}"), links, **alone("libcudnn9-dev")
        )
    else:
        yield Package(
            dev,
            full,
            f"{run} (= {full})",
            headers | links,
            **alone("libcudnn9-dev", "libcudnn8-dev"),
        )
    yield Package(f"cudnn9-cuda-{cuda}", full, listed(run, dev, bound=f">= {version}"))
    if cuda == CUDNN.get(version, (cuda,))[-1]:
        yield Package("cudnn9", f"{short}-1", f"cudnn9-cuda-{cuda} (>= {version})")
        yield Package("cudnn", f"{short}-1", f"cudnn9 (>= {short})")


def nccl(repo, version, cuda):
    full = f"{version}-1+cuda{cuda}"
    run = "libnccl2" if repo.apt else "libnccl"
    major, minor, patch = numbers(version)
    source = (
        f"int ncclGetVersion(int *v) {{ *v = {major * 10000 + minor * 100 + patch}; return 0; }}"
    )
    yield Package(run, full, files=library(repo.lib, "libnccl.so.2", version, source + ALL_REDUCE))
    files = linker_name(repo.lib, "libnccl.so.2") | {"/usr/include/nccl.h": ""}
    yield Package(repo.spell("libnccl-dev"), full, f"{run} (= {full})", files)


def tensorrt(repo, version, cuda):
    full = f"{version}-1{'+' if repo.apt else '.'}cuda{cuda}"
    major = numbers(version)[0]
    core = f"libnvinfer{major}"
    stems = (
        "nvinfer",
        "nvinfer-plugin",
        "nvinfer-vc-plugin",
        "nvinfer-lean",
        "nvinfer-dispatch",
        "nvonnxparsers",
    )
    run = [f"lib{stem}{major}" for stem in stems]
    for stem, name in zip(stems, run, strict=True):
        soname = f"lib{stem.replace('-', '_').removesuffix('s')}.so.{major}"
        needs = f"{core} (= {full})" if "plugin" in stem or "onnx" in stem else ""
        yield Package(name, full, needs, library(repo.lib, soname, version.rsplit(".", 1)[0]))
    headers = ["libnvinfer-headers-dev", *["libnvinfer-safe-headers-dev"] * (major >= 11)]
    headers = [repo.spell(name) for name in headers]
    for name in headers:
        yield Package(name, full)
    dev = repo.spell("libnvinfer-dev")
    links = linker_name(repo.lib, f"libnvinfer.so.{major}")
    yield Package(dev, full, listed(core, *headers, bound=f"= {full}"), links)
    trtexec = {"/usr/bin/trtexec": script(f"echo TensorRT {version}")}
    yield Package("libnvinfer-bin", full, listed(*run, bound=f"= {full}"), trtexec)
    yield Package("tensorrt-libs", full, listed(*run, bound=f"= {full}"))
    yield Package(
        "tensorrt", full, listed("tensorrt-libs", "libnvinfer-bin", dev, bound=f"= {full}")
    )


def cutensor(repo, version, cuda):
    return _per_major(repo, "cutensor", "cutensor", version, cuda)


def cusparselt(repo, version, cuda):
    return _per_major(repo, "cusparselt", "cusparseLt", version, cuda)


def _per_major(repo, stem, file, version, cuda):
    """These go to a folder per CUDA major, which is not on the linker's path."""
    abi, full = numbers(version)[0], f"{version}-1"
    folder, soname = f"{repo.lib}/lib{file}/{cuda}", f"lib{file}.so.{abi}"
    run, dev = (repo.spell(f"lib{stem}{abi}{kind}-cuda-{cuda}") for kind in ("", "-dev"))
    yield Package(run, full, files=library(folder, soname, version.rsplit(".", 1)[0]))
    yield Package(dev, full, f"{run} (= {full})", linker_name(folder, soname))
    yield Package(f"{stem}-cuda-{cuda}", full, listed(run, dev, bound=f">= {version}"))


def container_toolkit(version):
    full = f"{version}-1"
    base, tools = "nvidia-container-toolkit-base", "libnvidia-container-tools"
    ctk = script(NVIDIA_CTK.replace("VERSION", version))
    yield Package("libnvidia-container1", full)
    yield Package(tools, full, f"libnvidia-container1 (= {full})")
    yield Package(base, full, files={"/usr/bin/nvidia-ctk": ctk})
    yield Package("nvidia-container-toolkit", full, listed(base, tools, bound=f"= {full}"))
