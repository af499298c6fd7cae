"""The checks below CUDA, on a made-up root folder with a stand-in driver."""

import os
import threading
from dataclasses import asdict
from importlib.resources import files

import pytest

from cudaup import catalog, facts
from cudaup.remote.py.checks import gpu
from cudaup.remote.py.checks.session import Session
from cudaup.remote.py.checks.system import System, xid
from cudaup.verification import Target

OLD, NEW = "6.1.0-9-amd64", "6.1.0-10-amd64"
FELL = "NVRM: Xid (PCI:0000:01:00): 79, pid=0, GPU has fallen off the bus."
PAGE_FAULT = "NVRM: Xid (PCI:0000:01:00): 31, pid={}, name=python, MMU Fault"


class Root:
    def __init__(self, folder):
        self.folder, self.system = folder, System(str(folder), OLD)

    def write(self, path, text=""):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(text)

    def gpu(self, holder=None, number=1):
        device = f"sys/bus/pci/devices/0000:0{number}:00.0"
        self.write(f"{device}/vendor", "0x10de\n")
        self.write(f"{device}/class", "0x030200\n")
        if holder:
            (self.folder / device / "driver").symlink_to(f"../../drivers/{holder}")

    def working(self, gpus=1, version="580.95.05"):
        self.write("sys/module/nvidia/version", version)
        for number in range(gpus):
            self.gpu("nvidia", number + 1)
            self.write(f"dev/nvidia{number}")

    def kernel(self, name, module=None):
        self.write(f"boot/vmlinuz-{name}")
        others = "kernel/nvidiafb.ko:\nkernel/nvidia-wmi-ec-backlight.ko.xz:\n"
        self.write(f"lib/modules/{name}/modules.dep", others + f"dkms/{module}:\n" * bool(module))


@pytest.fixture
def root(tmp_path):
    return Root(tmp_path / "root")


@pytest.fixture
def failures(root, driver, tmp_path):
    """The cause of each failure, when libcuda is built with these options."""
    host = files("cudaup.remote.py.checks").iterdir()
    sources = {file.name[:-3]: file.read_text() for file in host if file.name.endswith(".py")}

    def run(env=None, dmesg="booted", target=None, **options):
        root.write("bin/dmesg", f"#!/bin/sh\ncat <<'END'\n{dmesg}\nEND\n")
        (root.folder / "bin/dmesg").chmod(0o755)
        session = Session(asdict(target or Target()), sources, str(tmp_path))
        session.env["PATH"] = f"{root.folder}/bin:{os.environ['PATH']}"
        session.env.update(driver(driver="580.95.05", **options), **(env or {}))
        gpu.check(session, root.system)
        run.results = session.results
        return {name: r.cause for name, r in session.results.items() if r.status == "failed"}

    return run


def test_a_healthy_host(root, failures):
    root.working()
    root.gpu("vfio-pci", 2)
    assert failures() == {}
    assert failures.results["kernel"].status == "passed"


def test_no_gpu_fails_unless_it_is_optional(failures):
    assert failures(gpus=0) == {"gpu": "no-gpu"}
    assert failures(gpus=0, target=Target(gpu_optional=True)) == {}
    assert failures.results["kernel"].status == "skipped"


def test_a_gpu_that_is_there_must_work_even_if_optional(root, failures):
    root.gpu("nouveau")
    assert failures(gpus=0, target=Target(gpu_optional=True)) == {
        "gpu": "gpu-claimed-by-other-driver"
    }


def test_a_pending_reboot_skips_the_driver(root, failures):
    root.gpu("nouveau")
    assert failures(gpus=0, target=Target(reboot_pending=True)) == {}
    assert "reboot" in failures.results["kernel"].detail


def test_a_container_that_was_given_no_gpu(root, failures):
    root.gpu("nvidia")
    root.write("sys/module/nvidia/version", "580.95.05")
    root.write(".dockerenv")
    assert failures(gpus=0) == {"gpu": "container-started-without-gpu"}


def test_a_kernel_without_the_module_is_one_failure(root, failures):
    root.gpu()
    root.kernel(OLD)
    root.kernel("6.1.0-8-amd64", "nvidia.ko")
    assert failures(gpus=0) == {"module": "no-module-for-kernel"}


def test_a_module_that_did_not_load_comes_with_the_kernels_words(root, failures):
    root.gpu()
    root.kernel(OLD, "nvidia.ko")
    refusal = "Loading of module with unavailable key is rejected"
    assert failures(gpus=0, dmesg=refusal) == {"module": None}
    assert refusal in failures.results["module"].evidence


def test_libraries_newer_than_the_module(root, failures):
    root.working(version="570.86.10")
    assert failures(init_error=999) == {"driver": "driver-library-mismatch"}


def test_hidden_devices(root, failures, monkeypatch):
    root.working()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert failures() == {"driver": "gpu-hidden"}


def test_a_gpu_that_cuda_leaves_out(root, failures, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    root.working(gpus=8)
    assert failures(gpus=7) == {"driver": None}
    assert "0000:08:00.0" in failures.results["driver"].detail
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3,4,5,6")
    assert failures(gpus=7) == {}


def test_a_serious_xid_is_found_under_a_flood_and_explains_the_driver(root, failures):
    root.working()
    log = "\n".join([FELL, *map(PAGE_FAULT.format, range(2000))])
    assert failures(init_error=999, dmesg=log) == {"xid": "gpu-fell-off-bus"}


def test_a_programs_xid_is_no_fault():
    result = xid([PAGE_FAULT.format(1)])
    assert (result.status, "programs" in result.detail) == ("passed", True)


def test_other_xids_are_blamed_on_no_program():
    judged = {n: xid([f"NVRM: Xid (PCI:0000:01:00): {n}, x"]) for n in (92, 143, 145, 157, 158)}
    assert [n for n, result in judged.items() if result.status == "failed"] == [143, 157, 158]
    assert not any("programs" in result.detail for result in judged.values())


def test_cuda_is_tried_again_while_the_fabric_registers(root, failures, tmp_path):
    root.working()
    root.write("proc/7/comm", "nv-fabricmanage")
    threading.Timer(1.5, (tmp_path / "ready").touch).start()
    assert failures({"STANDIN_READY": str(tmp_path / "ready")}, init_error=802) == {}
    assert failures.results["kernel"].status == "passed"


@pytest.mark.parametrize(
    "module",
    ["nvidia.ko", "nvidia.ko.zst", "nvidia-current-open.ko.xz", "nvidia-tesla-470.ko"],
)
def test_module_names(root, module):
    root.kernel(NEW, module)
    assert root.system.next_boot().status == "passed"


@pytest.mark.parametrize(
    ("default", "saved", "status"),
    [
        ("0", "", "failed"),
        (f'"Advanced options>Debian, with Linux {OLD}"', "", "passed"),
        ("saved", f"saved_entry=0123abcd-{OLD}", "passed"),
        ("saved", f"saved_entry={OLD}\nnext_entry={NEW}", "failed"),
        ('"1>2"', "", "skipped"),
        ("saved", "", "skipped"),
        ("saved", "# GRUB Environment Block", "failed"),
    ],
)
def test_the_kernel_that_boots_next(root, default, saved, status):
    root.kernel(OLD, "nvidia.ko")
    root.kernel(NEW)
    root.write("etc/default/grub", f"GRUB_DEFAULT={default}\n")
    root.write("boot/grub/grubenv", saved)
    assert root.system.next_boot().status == status


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("4.18.0-553.el8_10.x86_64", "4.18.0-553.5.1.el8_10.x86_64"),
        ("6.1.0-0.deb11.7-amd64", "6.1.0-0.deb11.28-amd64"),
        ("6.12.9+deb13-amd64", "6.12.48+deb13-amd64"),
        ("6.8.0-87-generic", "6.11.0-9-generic"),
    ],
)
def test_the_facts_and_the_check_know_the_newer_kernel(root, older, newer):
    root.kernel(older, "nvidia.ko")
    root.kernel(newer)
    assert root.system.next_kernel() == newer
    kernels = f"running {older}\nkernel {older} no no\nkernel {newer} no no"
    answer = f"prefix /opt\n{kernels}\nend of facts"
    assert facts.parse(answer, catalog.load()).kernels[-1].release == newer
