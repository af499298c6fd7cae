"""On a machine with a real GPU, and a Python that has the wheels of NCCL and cuSPARSELt."""

import os
import shutil
import subprocess
import sysconfig
import tarfile
from pathlib import Path

import pytest

from cudaup import catalog, plan, settings, verification
from cudaup.catalog.describe import describe
from cudaup.facts.bare import bare_host
from cudaup.plan.actions import File
from cudaup.remote.py.checks import containers
from cudaup.remote.py.checks.session import Session

WHEELS = Path(sysconfig.get_path("purelib"), "nvidia")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not os.path.exists("/dev/nvidiactl"), reason="there is no GPU"),
]


def test_nccl_sums_on_the_gpu(tmp_path):
    """The wheels take the place of what conda-forge would have put in the prefix."""
    known, names, prefix = catalog.load(), ("nccl", "cusparselt"), str(tmp_path)
    data = {"cuda": "13.1", "cuda_prefix": prefix, "cuda_components": names}
    machine = describe(
        known, os="ubuntu-24.04", gpu=known.gpu("H100"), arch=None, installed_driver=None
    )
    made = plan.install(settings.parse(data, known), bare_host(machine, prefix, known), known)
    (tmp_path / "components").mkdir()
    for action in (action for step in made.steps for action in step.actions):
        if isinstance(action, File) and action.path.startswith(f"{prefix}/components/"):
            Path(action.path).write_text(action.content)
    for name in names:
        (tmp_path / name).symlink_to(WHEELS / name)

    script = verification.script(
        verification.Target(prefix, pythons=("/usr/bin/python3",), components=names)
    )
    report = verification.parse(
        subprocess.run(["sh"], input=script, capture_output=True, text=True).stdout
    )

    checks = {check.name: check for check in report.checks}
    print(*(f"{c.name}: {c.status}, {c.detail}, {c.seconds} s" for c in report.checks), sep="\n")
    assert [checks[name].status for name in (*names, "nccl-run")] == ["passed"] * 3


def test_the_checks_image_has_all_that_the_real_nvidia_smi_needs(tmp_path):
    """chroot and two copies do here what an engine and the container toolkit do."""
    smi, root = shutil.which("nvidia-smi"), tmp_path / "root"
    paths = containers.needed_by(Session({"deadline": None}, {}, str(tmp_path)), smi)
    containers.write_image(tmp_path / "image.tar", "check", paths)
    with tarfile.open(tmp_path / "image.tar") as image:
        subprocess.run(
            ["tar", "-x", f"--one-top-level={root}"],
            input=image.extractfile("layer.tar").read(),
            check=True,
        )
    nvml = subprocess.getoutput("/sbin/ldconfig -p | grep -m1 'libnvidia-ml.so.1 .*64'").split()[-1]
    libc = next(Path(path).parent for path in paths if "/libc.so" in path)
    shutil.copy(nvml, f"{root}{libc}")
    shutil.copy(smi, root / "usr/bin")
    mounts = f"for f in dev proc sys; do mkdir {root}/$f && mount --rbind /$f {root}/$f; done"
    command = f"{mounts}; chroot {root} /usr/bin/nvidia-smi -L"

    output = subprocess.run(["unshare", "-m", "sh", "-c", command], capture_output=True, text=True)

    print(output.stdout.split(" (UUID")[0])
    assert output.stdout.startswith("GPU 0: "), output
