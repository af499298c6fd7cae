"""Runs nvidia-smi in a container, or a test of the GPU in an image of the user's choice."""

import hashlib
import io
import json
import os
import re
import shutil
import tarfile
import uuid
from typing import List, NamedTuple, Sequence, Tuple

from .result import FAILED, PASSED, Result, skipped
from .session import BRIEF, Session

PULL = 1800.0  # seconds: a framework's image is gigabytes
SMI = (("nvidia-smi", "-L"), r"GPU \d+:.*")
TENSORFLOW = (
    "import tensorflow as tf; tf.config.set_soft_device_placement(False)\n"
    "with tf.device('/GPU:0'): total = tf.reduce_sum(tf.matmul(tf.ones([4, 4]), tf.ones([4, 4])))\n"
    "print('TensorFlow summed', int(total), 'on', total.device)"
)
# By a word in an image's name: what to run there, and the line that shows that it worked.
KNOWN = {
    "nbody": (("nbody", "-gpu", "-benchmark"), r"[\d.]+ .*GFLOP/s.*"),
    "tensorflow": (("python3", "-c", TENSORFLOW), r"TensorFlow summed 64 on .*GPU.*"),
}


class Engine(NamedTuple):
    command: Sequence[str]
    gpus: Sequence[str]
    load: Sequence[str] = ("load", "-i")
    delete: Sequence[str] = ("rmi", "-f")
    remove: Sequence[str] = ("rm", "-f")


DOCKER = Engine(
    ("docker", "--host", "unix:///var/run/docker.sock"),
    ("--runtime=nvidia", "-e", "NVIDIA_VISIBLE_DEVICES=nvidia.com/gpu=all"),
)
PODMAN = Engine(("podman",), ("--device", "nvidia.com/gpu=all", "--security-opt=label=disable"))
CTR = Engine(
    ("ctr",), ("--gpus", "0"), ("images", "import"), ("images", "rm"), ("tasks", "kill", "-s", "9")
)


def run(session: Session) -> Result:
    if session.no_gpu:
        return skipped(session.no_gpu)
    path = os.environ.get("PATH", "") + ":/usr/sbin:/usr/lib/wsl/lib"
    choices = (("dockerd", DOCKER), ("podman", PODMAN), ("docker", DOCKER), ("ctr", CTR))
    engine = next((each for program, each in choices if shutil.which(program, path=path)), None)
    smi, image = shutil.which("nvidia-smi", path=path), session.target["container_image"]
    if not (engine and smi):
        return skipped("it takes nvidia-smi, and one of docker, podman and ctr")

    # Asking an engine takes root or its group, which the other checks do without.
    asked = session.run(*engine.command, "images", *(["ls"] if engine is CTR else []))
    if asked.status != 0:
        if os.getuid() and session.run("sudo", "-n", "true").status != 0:
            return skipped(f"this user may not use {engine.command[0]}, nor sudo with no password")
        sudo = ["sudo", "-n"] if os.getuid() else []
        engine = engine._replace(command=(*sudo, *engine.command))
    if image:
        test = next((test for word, test in KNOWN.items() if word in image), SMI)
        if "ctr" in engine.command:
            session.run(*engine.command, "images", "pull", image, deadline=PULL)
        return _in_container(session, engine, image, test, PULL)

    image, file = f"localhost/cudaup-check:{uuid.uuid4().hex}", f"{session.scratch}/image.tar"
    write_image(file, image, needed_by(session, smi))
    try:
        loaded = session.run(*engine.command, *engine.load, file)
        if loaded.status != 0:
            return loaded.failure("loading an image", session.deadline(BRIEF))
        return _in_container(session, engine, image, SMI, BRIEF)
    finally:
        session.run(*engine.command, *engine.delete, image)


def _in_container(
    session: Session, engine: Engine, image: str, test: Tuple[Sequence[str], str], deadline: float
) -> Result:
    (program, *arguments), proof = test
    name = f"cudaup-check-{uuid.uuid4().hex}"
    what = ["--name", name, "--network=none", "--entrypoint", program, image]
    if "ctr" in engine.command:
        what = [image, name, program]
    ran = session.run(
        *engine.command, "run", "--rm", *engine.gpus, *what, *arguments, deadline=deadline
    )
    if ran.hung:  # Killing the client leaves the container.
        session.run(*engine.command, *engine.remove, name)
    where = image if session.target["container_image"] else "a container"
    if ran.status != 0:
        return ran.failure(f"{program} in {where}", session.deadline(deadline))._replace(facts=None)
    line = re.search(proof, ran.output)
    if not line:
        return Result(FAILED, f"{program} in {where} used no GPU", evidence=ran.tail)
    # A GPU's UUID would keep like hosts from being shown as one.
    return Result(PASSED, f"{program} in {where}: {line.group().split(' (UUID')[0]}")


def needed_by(session: Session, smi: str) -> List[str]:
    """The C library's files, and a shell. The driver's are for the toolkit to bring in."""
    listing = session.run("sh", "-c", 'ldd "$1"; ldd /bin/sh', "sh", smi).output
    paths = set(re.findall(r"(/\S+) \(0x", listing))
    libc = next((os.path.dirname(path) for path in paths if "/libc.so" in path), "")
    paths.update(f"{libc}/lib{name}" for name in ("m.so.6", "dl.so.2", "rt.so.1", "pthread.so.0"))
    return ["/bin/sh", *sorted(path for path in paths if os.path.exists(path))]


def write_image(file: str, name: str, paths: Sequence[str]) -> None:
    """An image of the host's own files, so that no registry is needed."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", dereference=True) as tar:
        for folder in ("etc", "etc/ld.so.conf.d", "tmp", "usr", "usr/bin", "var", "var/cache"):
            entry = tarfile.TarInfo(folder)
            entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            tar.addfile(entry)
        _add(tar, "etc/ld.so.conf", b"include /etc/ld.so.conf.d/*.conf\n")
        for path in paths:
            tar.add(path, path.lstrip("/"))
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
        "os": "linux",
        "config": {"Env": ["PATH=/usr/bin:/bin:/usr/sbin:/usr/lib/wsl/lib"]},
        "rootfs": {
            "type": "layers",
            "diff_ids": ["sha256:" + hashlib.sha256(layer.getvalue()).hexdigest()],
        },
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    with tarfile.open(file, "w") as tar:
        _add(tar, "layer.tar", layer.getvalue())
        _add(tar, "config.json", json.dumps(config).encode())
        _add(tar, "manifest.json", json.dumps(manifest).encode())


def _add(tar: tarfile.TarFile, name: str, content: bytes) -> None:
    entry = tarfile.TarInfo(name)
    entry.size = len(content)
    tar.addfile(entry, io.BytesIO(content))
