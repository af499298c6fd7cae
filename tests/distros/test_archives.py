"""Toolkits from archives and runfiles, and the hosts that get no driver."""

import pytest
from distros.archives import Archives
from stage import SETTINGS, changes

from cudaup import catalog, facts
from cudaup.artifacts.tools import Tool

ARCHIVE = ("--source", "archive")


@pytest.fixture
def archives(mirror, tmp_path):
    return Archives(mirror, tmp_path)


def nvcc(host):
    return host.run("nvcc --version", user="guest").stdout


def driver_packages(host):
    return [name for name in host.packages() if "nvidia" in name or "dkms" in name]


def test_archives_in_a_container(stage, mirror, archives):
    on = stage(kind="container", outside_driver="580.95.05")
    archives.cuda("12.2.2"), archives.cuda("12.8.1"), archives.cudnn("9.10.2.21", "12")
    older, newer = (("--cuda", cuda, "--cudnn", "9.10", *ARCHIVE) for cuda in ("12.2", "12.8"))
    before = on.host.snapshot(SETTINGS), on.host.packages()

    mirror.corrupt("*/cudnn-*")
    assert "does not have the expected hash" in on.error("apply", *older)
    assert (on.host.snapshot(SETTINGS), on.host.packages()) == before
    mirror.clear_faults()

    mirror.requests.clear()
    mirror.cut("*/cuda_cudart-*", times=5)
    on.apply(*older)
    statuses = [request.status for request in mirror.requests if "cudart" in request.path]
    assert statuses == [200] + [206] * 5
    assert "release 12.2" in nvcc(on.host) and not driver_packages(on.host)
    assert not on.host.run("find /opt/cudaup ! -user root", user="root").stdout
    # Ubuntu 24.04's own g++ is too new for CUDA 12.2.
    assert "g++" not in on.host.packages() and "g++-12" in on.host.packages()
    on.host.run("nvcc -o /tmp/a a.cu", user="guest")
    assert on.steps(*older) == []

    first = on.host.run("readlink -f /opt/cudaup/cuda").stdout.strip()
    on.apply(*newer)
    assert "release 12.8" in nvcc(on.host)
    assert "release 12.2" in on.host.run(f"{first}/bin/nvcc --version").stdout
    on.host.run("nvcc -o /tmp/b a.cu", user="guest")


def test_wsl_gets_a_toolkit_that_windows_driver_can_run(stage):
    on = stage(kind="wsl", gpus=["1e82"], outside_driver="572.83")
    assert "Windows" in on.cudaup("apply", "--cuda", "13.0").text
    on.apply("--cudnn", "9.10")
    assert "release 12.8" in nvcc(on.host) and not driver_packages(on.host)
    # Nor can a later mistake bring one.
    assert on.host.run(
        "apt-get update && apt-get -y install cuda", user="root", check=False
    ).returncode
    assert not driver_packages(on.host)


@pytest.mark.slow
def test_a_matching_toolkit_is_used_and_others_stay(stage, mirror):
    on = stage(distro="rocky-9", kind="container", outside_driver="580.95.05")
    entry = f"{mirror.repository('rhel9')}/cuda-rhel9.repo"
    on.host.run(f"dnf config-manager --add-repo {entry}", user="root")
    on.host.run("dnf -y install cuda-toolkit-12-4", user="root")
    theirs = on.host.snapshot(["/usr/local/cuda-12.4"])

    taken = on.apply("--cuda", "12.4", "--cudnn", "8.9")["steps"]
    assert not [step for step in taken if "Install CUDA" in step["name"]]
    assert on.host.packages()["libcudnn8"] == "8.9.7.29-1.cuda12.2"
    assert "release 12.4" in nvcc(on.host)

    on.apply("--cuda", "12.9", "--cudnn", "8.9")
    assert "release 12.9" in nvcc(on.host) and not driver_packages(on.host)
    assert on.host.run("readlink -f /usr/local/cuda").stdout == "/usr/local/cuda-12.4\n"
    on.succeeds("remove")
    assert on.host.snapshot(["/usr/local/cuda-12.4"]) == theirs


def test_the_oldest_runfile_installs_only_its_toolkit(stage, archives):
    on = stage(kind="container", gpus=["1b06"], outside_driver="580.95.05")
    archives.runfile("11.8.0", "8.0", "--toolkitpath")
    archives.cudnn("8.6.0.163", "11.8", name=("6.0", "8.0"))
    before = on.host.snapshot(["/usr/local"])
    on.apply("--cuda", "8.0", "--cudnn", "6.0")
    assert "Cuda compilation tools" in nvcc(on.host)
    assert changes(before, on.host.snapshot(["/usr/local"])) == ["/usr/local/bin/nvcc"]
    assert not on.host.run("find /opt/cudaup ! -user root", user="root").stdout


@pytest.mark.slow
def test_a_runfile_under_wsl_gets_libxml2_and_a_compiler_from_conda_forge(stage, archives):
    on = stage(kind="wsl", gpus=["1e82"])
    assert "libxml2" not in on.host.run("/sbin/ldconfig -p").stdout
    archives.runfile("11.8.0", "10.1", "--installpath")
    archives.cudnn("8.6.0.163", "11.8", name=("7.6.5.32", "10.1"))
    request, log = ("--cuda", "10.1", "--cudnn", "7.6"), "/tmp/cuda-installer.log"
    on.host.run(f"touch {log}", user="guest")
    assert log in on.error("apply", *request)

    on.host.run(f"rm {log}", user="guest")
    on.apply(*request)
    on.host.run(f"nvcc -o /tmp/a a.cu && ! test -e {log}", user="guest")
    assert on.host.run("/opt/cudaup/.cudaup/store/gcc-*/bin/*-g++ -dumpversion").stdout[0] == "8"
    assert on.steps(*request) == [] and not driver_packages(on.host)


@pytest.mark.slow
def test_an_image_build_enables_services_and_starts_none(stage):
    on = stage(distro="rocky-9", gpus=[], gpu_answers=False)
    request = ("--cuda", "12.8", "--cudnn", "9.14")
    assert on.cudaup("apply", *request).status == 1 and not driver_packages(on.host)
    on.succeeds("apply", "--gpu", "T4", *request)
    assert on.driver_versions() == {"580.178.04"} and not on.loaded
    states = "systemctl is-enabled nvidia-persistenced; systemctl is-active nvidia-persistenced"
    assert on.host.run(states, check=False).stdout.split() == ["enabled", "inactive"]
    assert on.steps("--gpu", "T4", *request) == []


@pytest.mark.slow
def test_the_real_nvcc_12_compiles_on_debian_13(stage, archives):
    on = stage(distro=None, release="13", kind="container", outside_driver="580.95.05")
    archives.cudnn("9.10.2.21", "12")
    home = "/usr/local/cuda-12.9"
    micromamba = Tool("micromamba", facts.local(catalog.load()).machine, catalog.load())
    on.host.put("/tmp/micromamba.gz", micromamba.file(compressed=True)[0])
    on.host.put("/tmp/a.cu", "__global__ void f(float *x) { *x = cospif(*x); }\nint main() {}\n")
    on.host.run(
        f"""set -e; cd /tmp; gunzip <micromamba.gz >mm; chmod +x mm
        ./mm create -qy -p {home} --ssl-verify /etc/ssl/certs/ca-certificates.crt \\
            --override-channels -c conda-forge cuda-version=12.9 cuda-nvcc-impl
        mkdir -p {home}/lib64; cd {home}/lib64
        touch libcudart.so libcublas.so libcufft.so libcusolver.so libcusparse.so
        apt-get update; apt-get install -y --no-install-recommends g++ python3""",
        user="root",
    )
    assert "cospi" in on.host.run(f"{home}/bin/nvcc -o a /tmp/a.cu", check=False).stderr
    on.apply("--cuda", "12.9", "--cudnn", "9.10")
    on.host.run("nvcc -o a /tmp/a.cu && ./a", user="guest")
