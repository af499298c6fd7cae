"""Stand-ins for what the components take from elsewhere than the lab's repositories.

Their names and layouts follow the makers' packaging and the scripts that people install them with.
"""

import hashlib
import re
import tempfile
from pathlib import Path

import driving
import standin
from lab.repos import deb, rpm
from lab.repos.keys import key
from lab.repos.package import Link, Package, library, script, tarball

from cudaup.catalog import read

DOCKER_UNIT = """[Service]
ExecStartPre=/bin/sh -c 'echo start >>/var/log/docker-events'
ExecStart=/bin/sleep infinity
ExecReload=/bin/sh -c 'echo reload >>/var/log/docker-events'
[Install]
WantedBy=multi-user.target
"""
GDRDRV_UNIT = """[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/bin/install -m 666 /dev/null /dev/gdrdrv
[Install]
WantedBy=multi-user.target
"""
# It gives a container the GPU only if the runtime is configured and the specification is there.
ENGINE = """
if [ "$1" = --host ]; then
    shift 2
    systemctl is-active --quiet docker && [ "$(id -u)" = 0 ] || exit 1
fi
case $1 in
    ps) cat /run/containers 2>/dev/null; exit 0 ;;
    load) tar -xOf "$3" layer.tar | tar -t | grep -q libc.so.6 ;;
    run)
        case $* in *--runtime=nvidia*) grep -q nvidia /etc/docker/daemon.json || exit ;; esac
        case $* in *nvidia.com/gpu=all*) [ -e /run/cdi/nvidia.yaml ] || exit ;; *) exit 1 ;; esac
        case $* in
            *"nbody -gpu -benchmark") echo "= 4321.000 single-precision GFLOP/s at 20 flops" ;;
            *) PATH=$PATH:/usr/lib/wsl/lib nvidia-smi -L ;;
        esac ;;
esac"""


def service(name, unit, files=None):
    return {
        "files": {f"/usr/lib/systemd/system/{name}.service": unit} | (files or {}),
        "after_install": f"systemctl daemon-reload; systemctl enable --now {name}",
        "before_removal": f"systemctl disable --now {name}",
    }


def docker(name="docker.io"):
    files = {"/usr/bin/docker": script(ENGINE), "/usr/bin/dockerd": script()}
    return Package(name, "27.5.1-2", **service("docker", DOCKER_UNIT, files))


def rdma_core(repo, version):
    """The same names come from the distro, and newer from AWS."""
    verbs, manager = (f"lib{name}{'1' * repo.apt}" for name in ("ibverbs", "rdmacm"))
    others = ["ibverbs-providers", "ibverbs-utils", "librdmacm-dev"] * repo.apt or [
        "libibverbs-utils"
    ]
    headers = "libibverbs-dev" if repo.apt else "rdma-core-devel"
    return [
        Package(verbs, version, files=library(repo.lib, "libibverbs.so.1", f"1.14.{version[:2]}")),
        Package(headers, version, f"{verbs} (= {version})"),
        *(
            Package(name, version, verbs)
            for name in [manager, "rdma-core", "infiniband-diags", *others]
        ),
    ]


def gdrcopy(repo):
    files = library(repo.lib, "libgdrapi.so.2", "2.5")
    module = service("gdrdrv" if repo.apt else "gdrcopy", GDRDRV_UNIT)
    if repo.apt:
        return [
            Package("libgdrapi", "2.5.1-1", files=files),
            Package("gdrdrv-dkms", "2.5.1-1", "dkms", **module),
        ]
    return [
        Package("gdrcopy", "2.5.1-1", files=files),
        Package("gdrcopy-devel", "2.5.1-1", "gdrcopy"),
        Package("gdrcopy-kmod", "2.5.1-1", "dkms", **module),
    ]


def compat(repo, version="580.178.04"):
    """Unlike a driver's own libcuda, it computes on an older module."""
    with tempfile.TemporaryDirectory() as top:
        built = standin.build(top, driver=version, cuda="13.0", computes=True)
        content = (built / "libcuda.so.1").read_bytes()
    folder = "/usr/local/cuda-13.0/compat"
    files = {f"{folder}/libcuda.so.{version}": content}
    files[f"{folder}/libcuda.so.1"] = Link(f"libcuda.so.{version}")
    return Package("cuda-compat-13-0", f"{version}-1{repo.dist}", files=files)


def of_the_distro(repo):
    engine = (
        docker()
        if repo.apt
        else Package("podman", "5.4.0-2", files={"/usr/bin/podman": script(ENGINE)})
    )
    numa = Package("libnuma1" if repo.apt else "numactl-libs", "2.0.18-2")
    return [engine, numa, *rdma_core(repo, "50.0-2")]


def hpcx():
    """Like Open MPI once it has been moved, its mpirun needs OPAL_PREFIX."""
    mpirun = script(
        '[ -e "$OPAL_PREFIX/lib/libmpi.so.40" ] || exit 1',
        'case $1 in --version) echo "mpirun (Open MPI)" ;; *) shift 4; "$@"; "$@" ;; esac',
    )
    files = {"hpcx/ompi/bin/mpirun": mpirun, "hpcx/ucx/bin/ucx_info": script("echo UCX")}
    files |= library("hpcx/ompi/lib", "libmpi.so.40", "40.30.7")
    return tarball(files | library("hpcx/ucx/lib", "libucp.so.0", "0.0.0"), "bz2")


def efa(repo):
    lib = "lib" if repo.apt else "lib64"
    fabric = library(f"/opt/amazon/efa/{lib}", "libfabric.so.1", "1.30.0")
    fabric["/opt/amazon/efa/bin/fi_info"] = script("echo fi_info: 2.4.0amzn1.0")
    plugin = {f"/opt/amazon/ofi-nccl/{lib}/libnccl-net-ofi.so": "stand-in"}
    verbs = "ibverbs-providers" if repo.apt else "libibverbs"
    name = "libfabric1-aws" if repo.apt else "libfabric-aws"
    packages = [
        Package(name, "2.4.0-1", f"{verbs} (>= 59)", fabric),
        Package("libnccl-ofi", "1.18.0-1", name, plugin),
        Package("efa", "3.0.0-1", "dkms"),
        Package("openmpi40-aws", "4.1.7-1"),
        *(Package(each, "1.7-1") for each in ("efa-config", "efa-profile", "efa-nv-peermem")),
        *[Package("libfabric-aws-bin", "2.4.0-1", name)] * repo.apt,
        *rdma_core(repo, "61.0-1"),
    ]
    inside = "DEBS/UBUNTU2404" if repo.apt else "RPMS/ROCKYLINUX9"
    with tempfile.TemporaryDirectory() as top:
        if repo.apt:
            deb.add(Path(top), packages)
        else:
            rpm.add(Path(top), packages, key("a stranger"), "Amazon")
        files = {
            f"aws-efa-installer/{inside}/x86_64/{file.name}": file.read_bytes()
            for file in Path(top).rglob("*.deb" if repo.apt else "*.rpm")
        }
    return tarball(files, "gz")


def old_tensorrt(mirror):
    """NVIDIA's retired repository, with TensorRT 6 among builds for other releases of CUDA."""
    packages = [
        Package(
            f"lib{stem.replace('_', '-')}{version[0]}",
            f"{version}-1+cuda{cuda}",
            "libcudnn7",
            library("/usr/lib/x86_64-linux-gnu", f"lib{stem}.so.{version[0]}", version, source),
        )
        for version, cuda in (
            ("6.0.1", "10.0"),
            ("6.0.1", "10.1"),
            ("6.0.1", "10.2"),
            ("7.0.0", "10.2"),
        )
        for stem in ("nvinfer", "nvinfer_plugin")
        for source in [f'const char *built = "built for CUDA {cuda}";']
    ]
    flat_repository(mirror, "machine-learning/repos/ubuntu1804/x86_64", "7fa2af80.pub", packages)


def tensorrt_8(mirror):
    source = "int getInferLibVersion(void) { return 8601; }"
    packages = [
        Package(
            f"lib{stem.replace('_', '-')}8",
            "8.6.1.6-1+cuda12.0",
            files=library("/usr/lib/x86_64-linux-gnu", f"lib{stem}.so.8", "8.6.1", source),
        )
        for stem in ("nvinfer", "nvinfer_plugin")
    ]
    flat_repository(mirror, "cuda/repos/ubuntu1804/x86_64", "3bf863cc.pub", packages)


def flat_repository(mirror, path, key_file, packages, signer="NVIDIA"):
    with tempfile.TemporaryDirectory() as top:
        deb.add(Path(top), packages)
        deb.release(Path(top), key(signer), Origin="NVIDIA")
        for file in Path(top).iterdir():
            mirror.add_file(f"{path}/{file.name}", file.read_bytes())
    mirror.add_file(f"{path}/{key_file}", key("NVIDIA").armoured)


def catalog(mirror, folder, downloads=None, more=""):
    """Serves `downloads`, by component, in place of all its files, and pins their hashes."""
    lines = [f'keys."7fa2af80.pub" = "{mirror.fingerprint}"', more]
    for name, content in (downloads or {}).items():
        digest = hashlib.sha256(content).hexdigest()
        for label, build in read("components")["component"][name]["builds"].items():
            for where, line in build.get("files", {}).items():
                address = line.split()[2]
                mirror.add_file(re.sub("^https://", "", address), content)
                lines.append(
                    f'component.{name}.builds."{label}".files."{where}" = "{digest} 1 {address}"'
                )
    driving.trusting(mirror, folder, components="\n".join(lines))
