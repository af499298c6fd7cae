import gzip
import json
from importlib.resources import files

import pytest
from click.testing import CliRunner
from driving import unwrapped

from cudaup.catalog import load
from cudaup.catalog.describe import describe
from cudaup.cli import main
from cudaup.facts.parse import END, parse

EVERY = load().instances.all


def run(command, instance, *flags, os="ubuntu-24.04"):
    default = () if "--os" in flags else ("--os", os)
    return CliRunner().invoke(main, [command, "--instance", instance, *default, *flags])


def commands(instance, os="ubuntu-24.04"):
    ran = run("plan", instance, "--json", os=os)
    assert ran.exit_code == 0, ran.output
    steps = json.loads(ran.stdout)["hosts"][0]["steps"]
    return " ".join(command for step in steps for command in step["commands"])


@pytest.mark.parametrize(
    ("instance", "gpu", "count", "arch", "nvswitch"),
    [
        ("aws:p4d.24xlarge", "A100", 8, "x86_64", True),
        ("aws:p5.4xlarge", "H100", 1, "x86_64", False),
        ("aws:g5g.xlarge", "T4G", 1, "aarch64", False),
        ("aws:p6e-gb200.36xlarge", "GB200", 4, "aarch64", False),
        ("gcp:a2-highgpu-1g", "A100", 1, "x86_64", False),
        ("gcp:g2-standard-32", "L4", 1, "x86_64", False),
        ("gcp:g4-standard-96", "RTX PRO 6000 Blackwell", 2, "x86_64", False),
        ("azure:Standard_NC4as_T4_v3", "Tesla T4", 1, "x86_64", False),
        ("azure:Standard_NC96ads_A100_v4", "A100", 4, "x86_64", False),
        ("azure:Standard_ND96isr_H100_v5", "H100", 8, "x86_64", True),
    ],
)
def test_a_type_gives_its_hardware(instance, gpu, count, arch, nvswitch):
    machine = describe(load(), os="ubuntu-24.04", gpu=None, instance=instance)
    assert [each.name for each in machine.gpus] == [gpu] * count
    assert (machine.arch, machine.nvswitch, machine.vgpu) == (arch, nvswitch, False)


def test_aws_rows_agree_with_ec2s_own_description():
    """moto carries a copy of what DescribeInstanceTypes says."""
    packed = files("moto").joinpath("ec2/resources/instance_types.json.gz").read_bytes()
    theirs = json.loads(gzip.decompress(packed))
    shared = [ours for ours in EVERY if ours.cloud == "aws" and ours.type in theirs]
    assert len(shared) > 50
    for ours in shared:
        (gpu,) = theirs[ours.type]["GpuInfo"]["Gpus"]
        arm = theirs[ours.type]["ProcessorInfo"]["SupportedArchitectures"] == ["arm64"]
        assert (ours.count, ours.vgpu) == (gpu["Count"] or 1, not gpu["Count"]), ours
        assert (ours.arch == "aarch64") == arm, ours
        if not ours.amd:
            model = load().gpu(ours.gpu)
            names = (model.name.lower(), load().gpus.architecture(model).name.lower())
            assert gpu["Name"].lower().replace("server ", "") in " ".join(names), ours


def test_every_type_is_found_however_it_is_typed_and_has_a_known_gpu():
    for instance in EVERY:
        spaced = instance.type.replace("_", " ").replace(".", " ").removeprefix("Standard ")
        for text in (instance.type, f" {instance.cloud.upper()}: {spaced.upper()}\r\n"):
            assert load().instances.find(text) == instance
    for name in {name for each in EVERY for name in [each.gpu, *each.attached.split()] if name}:
        assert load().gpu(name).known
    for text in ("EC2/g5.xlarge", "amazon g5-xlarge", "g5 xlarge"):
        assert str(load().instances.find(text)) == "aws:g5.xlarge"


@pytest.mark.parametrize(
    ("instance", "flags", "said"),
    [
        ("aws:p4d.24xlarg", (), "nearest are aws:p4d.24xlarge"),
        ("gcp:p4d.24xlarge", (), "nearest are aws:p4d.24xlarge"),
        ("oracle:g5.xlarge", (), "nearest are aws:g5.xlarge"),
        ("aws:t3.micro", (), "no GPU instance type"),
        ("", (), "no GPU instance type"),
        pytest.param("x" * 10**6, (), "no GPU instance type", id="huge"),
        ("aws:g6e.xlarge", ("--gpu", "L4"), "has the L40S, but --gpu says L4"),
        ("aws:g5g.xlarge", ("--arch", "amd64"), "is aarch64"),
        ("aws:g5.xlarge", ("--os", "wsl2-ubuntu-24.04"), "WSL"),
        ("gcp:n1-standard-8", (), "Name it with --gpu: T4"),
        ("gcp:n1-standard-8", ("--gpu", "A100"), "Name it with --gpu: T4"),
    ],
)
def test_a_bad_description_names_its_cause(instance, flags, said):
    ran = run("resolve", instance, *flags)
    assert ran.exit_code == 2
    assert said in unwrapped(ran.stderr)


@pytest.mark.parametrize(
    ("instance", "gpu"),
    [("n1-standard-8", "t4"), ("NC40ads_H100_v5", "H100"), ("p4d.24xlarge", "sm_80")],
)
def test_a_gpu_that_agrees_is_taken(instance, gpu):
    assert run("resolve", instance, "--gpu", gpu).exit_code == 0


def test_amd_and_vgpu_types_never_get_a_driver():
    special = [each for each in EVERY if each.amd or each.vgpu]
    assert {each.cloud for each in special} == {"aws", "gcp", "azure"}
    for instance in special:
        ran = run("plan", str(instance), "--driver", "580")
        assert ran.exit_code == (2 if instance.amd else 1)
        assert ("AMD" if instance.amd else "vGPU") in ran.output


def test_a_vgpu_type_keeps_the_clouds_driver():
    ran = run("resolve", "NV6ads_A10_v5", "--installed-driver", "580", "--torch", "2.7", "--json")
    assert json.loads(ran.stdout)["driver"]["action"] == "keep"


@pytest.mark.parametrize(
    ("ids", "vgpu"),
    [
        ("0x27b8 0x1733", True),  # L4-3Q, as on g6f.large
        ("0x2236 0x14bb", True),  # A10-4Q, a sixth
        ("0x2236 0x14bf", True),  # A10-24Q, the whole card as a vGPU
        ("0x2bb5 0x216c", True),  # RTX PRO 6000 DC-1-12Q, an eighth
        ("0x2236 0x1482", False),
        ("0x2237 0x152f", False),
        ("0x27b8 0x16ca", False),
        ("0x2bb5 0x204e", False),
        ("0x27b8 -", False),
    ],
)
def test_a_real_vgpu_is_told_from_a_card(ids, vgpu):
    host = parse(f"prefix /opt/cudaup\npci 0x030200 {ids}\n{END}", load())
    assert host.machine.gpus
    assert host.machine.vgpu == vgpu


@pytest.mark.parametrize(
    ("instance", "os", "flavour"),
    [
        ("g5.xlarge", "ubuntu-22.04", "aws"),
        ("g2-standard-4", "ubuntu-24.04", "gcp"),
        ("NC4as_T4_v3", "ubuntu-24.04", "azure"),
        ("g2-standard-4", "debian-12", "cloud-amd64"),
        ("g5g.xlarge", "debian-13", "cloud-arm64"),
    ],
)
def test_a_cloud_kernel_gets_its_own_headers(instance, os, flavour):
    words = commands(instance, os).replace(")", " ").split()
    headers = {word for word in words if word.startswith("linux-headers-")}
    assert f"linux-headers-{flavour}" in headers
    assert len(headers) == 2
    assert all(name.endswith(flavour) for name in headers)


def test_only_switched_types_get_fabric_manager():
    assert "fabricmanager" in commands("p4d.24xlarge")
    assert "nvlsm" not in commands("p4d.24xlarge")
    assert "nvlsm" in commands("p6-b200.48xlarge")
    assert "fabricmanager" not in commands("p5.4xlarge")


def test_the_catalog_lists_every_type_in_80_columns():
    listed = CliRunner().invoke(main, ["catalog", "instances"]).stdout
    assert max(map(len, listed.splitlines())) <= 80
    assert {each.type for each in EVERY} <= set(listed.replace(",", "").split())
