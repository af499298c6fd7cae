import json

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cudaup.catalog.describe import describe
from cudaup.cli import main
from cudaup.errors import BadInput
from cudaup.model.machine import Os

QUICK = settings(
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


@pytest.mark.parametrize(
    ("capability", "names"),
    {
        "3.7": "Tesla K80|k80",
        "6.1": "GeForce GTX 1080 Ti|1080ti|GeForce GTX 1060 with Max-Q Design|TITAN X (Pascal)",
        "7.0": "Tesla V100-SXM2-32GB|Tesla V100S-PCIE-32GB|nvidia-tesla-v100",
        "7.5": "10de:1eb8|0x1EB8|GPU 0: Tesla T4 (UUID: GPU-5f3c)|Quadro RTX 6000|TITAN RTX",
        "8.0": "A100-SXM4-40GB|NVIDIA A100 80GB PCIe|NVIDIA A100-SXM4-40GB MIG 1g.5gb",
        "8.6": "RTX 3090|rtx3090|NVIDIA GeForce RTX 3090|sm_86|8.6|A6000|A10G|NVIDIA A10-24Q"
        "|NVIDIA Corporation GA102 [GeForce RTX 3090] (rev a1)|GeForce RTX 3050 Ti Laptop GPU",
        "8.9": "NVIDIA L4|L40S|RTX 6000 Ada|NVIDIA RTX 4000 SFF Ada Generation|RTX 4070 Ti SUPER",
        "9.0": "H100 PCIe|NVIDIA H100 80GB HBM3|NVIDIA H200|NVIDIA GH200 480GB|sm_90a|8xH100",
        "10.0": "NVIDIA B200|NVIDIA GB200",
        "12.0": "GeForce RTX 5080 Laptop GPU|NVIDIA RTX PRO 6000 Blackwell Server Edition|sm_120"
        "|NVIDIA Corporation Device 2b85 (rev a1)|3D controller: NVIDIA Corporation Device 2b85",
        "12.1": "NVIDIA GB10|DGX Spark|NVIDIA DGX Spark",
    }.items(),
)
def test_gpus_as_people_and_tools_write_them(capability, names, catalog):
    for name in names.split("|"):
        gpu = catalog.gpu(name)
        assert (name, str(gpu.capability), gpu.known) == (name, capability, True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("RTX 3095", "nearest names are GeForce RTX 3090"),
        ("RTX 6000", "Quadro RTX 6000 .* or RTX 6000 Ada"),
        ("GT 730", "PCI id"),
        ("sm_85", "8.6"),
        ("Radeon RX 7900", "Unknown GPU"),
    ],
)
def test_an_unknown_or_ambiguous_gpu_is_not_guessed(text, words, catalog):
    with pytest.raises(BadInput, match=words):
        catalog.gpu(text)


def test_every_model_is_found_by_its_own_name_and_ids(catalog):
    for model, ids in catalog.gpus.models.items():
        try:
            assert catalog.gpu(model.name).capability == model.capability
        except BadInput as error:
            assert model.name in str(error)  # Sold with chips of two kinds.
        assert all(catalog.gpu_by_id(each).name == model.name for each in ids)


def test_an_id_without_a_name_still_has_an_architecture(catalog):
    assert str(catalog.gpu_by_id("2233").capability) == "8.6"
    assert str(catalog.gpu_by_id("3021").capability) == "10.7"
    assert not catalog.gpu_by_id("4abc").known


@QUICK
@given(number=st.integers(0, 0xFFFF), text=st.text(max_size=30))
def test_no_input_ends_in_a_traceback(number, text, catalog):
    assert catalog.gpus.architecture(catalog.gpu_by_id(f"{number:04x}")).drivers
    for attempt in (lambda: catalog.gpu(text), lambda: describe(catalog, os=text, gpu=None)):
        try:
            attempt()
        except BadInput as error:
            assert str(error)


@pytest.mark.parametrize(
    ("os", "key"),
    [
        (Os("ubuntu", "22.04", ("debian",), "jammy"), "ubuntu-22.04"),
        (Os("linuxmint", "22.1", ("ubuntu", "debian"), "noble"), "ubuntu-24.04"),
        (Os("linuxmint", "6", ("debian",), "bookworm"), "debian-12"),
        (Os("pop", "22.04", ("ubuntu", "debian"), "jammy"), "ubuntu-22.04"),
        (Os("rocky", "9.4", ("rhel", "centos", "fedora")), "rhel-9"),
        (Os("centos", "10", ("rhel", "fedora")), "rhel-10"),
        (Os("centos", "7", ("rhel", "fedora")), "centos-7"),
        (Os("ol", "8.10", ("fedora",)), "rhel-8"),
        (Os("amzn", "2023", ("fedora",)), "amzn-2023"),
        (Os("opensuse-leap", "15.6", ("suse", "opensuse")), "opensuse-leap-15"),
        (Os("amzn", "2", ("centos", "rhel", "fedora")), None),
        (Os("ubuntu", "25.10", ("debian",), "questing"), None),
        (Os("kali", "2026.3", ("debian",), "kali-rolling"), None),
    ],
)
def test_a_derivative_follows_its_base(os, key, catalog):
    platform = catalog.platform(os)
    assert (platform and platform.key) == key


@pytest.mark.parametrize(
    ("key", "spellings"),
    {
        "ubuntu-22.04": "Ubuntu 22.04|ubuntu2204|Ubuntu 22.04.4 LTS|jammy"
        "|WSL2-Ubuntu-22.04|Mint 21.3|Pop!_OS 22.04 LTS|Linux Mint 21",
        "debian-12": "debian12|Debian GNU/Linux 12 (bookworm)|debian-12.5|LMDE 6 (faye)",
        "debian-13": 'PRETTY_NAME="Debian GNU/Linux 13 (trixie)"|Debian GNU/Linux trixie/sid',
        "rhel-9": "rocky-9|Rocky Linux 9.4|alma9|Oracle Linux 9|CentOS Stream 9"
        "|Red Hat Enterprise Linux 9.4 (Plow)|AlmaLinux 9.4 (Seafoam Ocelot)"
        "|Oracle Linux Server 9.4",
        "centos-7": "CentOS Linux 7 (Core)|Red Hat Enterprise Linux Server 7.9 (Maipo)",
        "fedora-42": "Fedora Linux 42 (Workstation Edition)",
        "sles-15": "SUSE Linux Enterprise Server 15 SP6|SUSE Linux Enterprise Desktop 15 SP6",
        "sles-16": "SUSE Linux Enterprise Server 16.0|openSUSE Leap 16.0",
        "amzn-2023": "al2023|Amazon Linux 2023|Amazon Linux 2023.6.20241010",
        "opensuse-leap-15": "opensuse-leap-15.6|openSUSE Leap 15.6",
    }.items(),
)
def test_systems_as_people_write_them(key, spellings, catalog):
    for text in spellings.split("|"):
        machine = describe(catalog, os=text, gpu=None)
        assert catalog.platform(machine.os).key == key
        assert (machine.kind == "wsl") == text.startswith("WSL")


@pytest.mark.parametrize(
    ("os", "glibc", "torch"),
    [
        ("Arch Linux", "2.42", "2.16.0"),
        ("openSUSE Tumbleweed", "2.42", "2.16.0"),
        ("Ubuntu 18.04.6 LTS", "2.27", "2.6.0"),
        ("Amazon Linux 2", "2.26", "2.6.0"),
        ("glibc-2.17", "2.17", "2.6.0"),
        ("Gentoo Linux (glibc 2.40)", "2.40", "2.16.0"),
    ],
)
def test_any_other_linux_is_planned_for_by_its_glibc(os, glibc, torch, catalog):
    assert str(describe(catalog, os=os, gpu=None).glibc) == glibc
    flags = ["--os", os, "--gpu", "T4", "--installed-driver", "620", "--torch", "latest", "--json"]
    [host] = json.loads(CliRunner().invoke(main, ["plan", *flags]).stdout)["hosts"]
    assert (host["stack"]["frameworks"][0]["version"], host["stack"]["source"]) == (
        torch,
        "archive",
    )


@pytest.mark.parametrize("os", ["Windows 11", "wsl", "ubuntu-22.05", "Linux Mint 11"])
def test_a_system_that_is_not_known_is_not_guessed(os, catalog):
    with pytest.raises(BadInput, match="by its glibc"):
        describe(catalog, os=os, gpu=None)


@pytest.mark.parametrize("name", ["GH200", "Grace Hopper", "GB200", "GB10", "DGX Spark", "sm_121"])
def test_a_grace_gpu_implies_arm(name, catalog):
    gpu = catalog.gpu(name)
    assert describe(catalog, os="ubuntu-24.04", gpu=gpu).arch == "aarch64"
    with pytest.raises(BadInput, match="is aarch64, but --arch says x86_64"):
        describe(catalog, os="ubuntu-24.04", gpu=gpu, arch="amd64")
