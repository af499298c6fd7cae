"""Real dnf and zypper against the stand-ins of NVIDIA's repositories, among their decoys."""

import re
import ssl
from dataclasses import dataclass

import driving
import pytest
from lab.cache import call
from lab.repos import distros, keys
from lab.repos.package import Package
from stage import SETTINGS, changes

slow = pytest.mark.slow


@dataclass(frozen=True)
class Distro:
    name: str
    repository: str
    key: str
    cuda: str
    upgrade: str = "dnf -y --refresh upgrade"
    entries: str = "/etc/yum.repos.d"

    @property
    def request(self):
        return ("--cuda", self.cuda, "--cudnn", "9.14")


ROCKY_9 = Distro("rocky-9", "rhel9", "D42D0685.pub", "12.8")
ROCKY_10 = Distro("rocky-10", "rhel10", "CDF6BA43.pub", "13.0")
LEAP = Distro(
    "opensuse-leap-15.6",
    "opensuse15",
    "D42D0685.pub",
    "12.8",
    "zypper -n refresh && zypper -n update && zypper -n dist-upgrade",
    "/etc/zypp/repos.d",
)
# Made by the linker, and by package scripts that do not take them back.
REMNANTS = {"/etc/ld.so.cache"}


def on_each(*distros, default=()):
    cases = (pytest.param(d, id=d.name, marks=() if d in default else slow) for d in distros)
    return pytest.mark.parametrize("distro", list(cases))


@pytest.fixture
def start(stage):
    def start(distro, **kind):
        return stage(distro=distro.name, tools=["python3"] if distro == LEAP else [], **kind)

    return start


def stack(host):
    packages = host.packages().items()
    return {name: v for name, v in packages if re.search("nvidia|cuda(?!.*config)|cudnn", name)}


def state(host):
    return host.packages(), host.snapshot(SETTINGS)


def assert_back_to(before, host):
    assert host.packages() == before[0]
    assert set(changes(before[1], host.snapshot(SETTINGS))) <= REMNANTS


@on_each(ROCKY_9, ROCKY_10, LEAP, default=(ROCKY_9, LEAP))
def test_versions_land_hold_and_change(start, mirror, distro):
    on = start(distro)
    on.succeeds("apply", "--driver", "580", *distro.request)
    installed = stack(on.host)
    assert on.driver_versions() == {on.loaded} == {"580.178.04"}
    assert {name[-4:] for name in installed if "nvcc" in name} == {distro.cuda.replace(".", "-")}
    cudnn = {version for name, version in installed.items() if "cudnn" in name}
    assert cudnn == {"9.14.0.64-1"}
    assert not (on.host.root / "usr/share/nvidia-desktop").exists()
    assert len(list((on.host.root / "boot").glob("vmlinuz-*"))) == 1
    fetched = [request.path for request in mirror.requests if request.path.endswith(".rpm")]
    assert len(fetched) == len(set(fetched))

    before = state(on.host)
    assert on.succeeds("apply", "--driver", "580", *distro.request)["steps"] == []
    assert state(on.host) == before

    on.host.run(distro.upgrade, user="root")
    assert stack(on.host) == installed
    assert len(list((on.host.root / "boot").glob("vmlinuz-*"))) == 2

    on.succeeds("apply", "--driver", "595", *distro.request)
    on.host.run(distro.upgrade, user="root")
    assert on.driver_versions() == {on.loaded} == {"595.91.07"}
    on.host.reboot()
    assert on.loaded == "595.91.07"


@on_each(ROCKY_9, ROCKY_10, LEAP)
def test_the_way_back(start, mirror, distro):
    on = start(distro)
    bare = state(on.host)
    on.succeeds("apply", "--driver", "595", *distro.request)
    installed = stack(on.host)

    on.succeeds("apply", "--driver", "580.95.05", *distro.request)
    assert on.driver_versions() == {on.loaded} == {"580.95.05"}
    on.succeeds("rollback")
    assert (stack(on.host), on.loaded) == (installed, "595.91.07")

    mirror.publish(distro.repository, driver="620.70.10", broken=True)
    assert "Rolled back" in on.error("apply", "--driver", "620", *distro.request)
    assert (stack(on.host), on.loaded) == (installed, "595.91.07")
    assert on.driver_computes()
    # The previous locks are back too.
    dry = "zypper -n list-updates" if distro == LEAP else "dnf --assumeno --refresh upgrade"
    offered = on.host.run(dry, user="root", check=False).stdout
    assert "kernel" in offered and "-driver-" not in offered

    on.succeeds("remove")
    assert_back_to(bare, on.host)


@on_each(ROCKY_9, LEAP)
def test_a_wrong_key_or_package_stops_the_host_untouched(start, mirror, distro):
    on = start(distro)
    before = state(on.host)
    mirror.wrong_key = True
    assert "wrong fingerprint" in on.error("apply", *distro.request)
    mirror.wrong_key = False

    # One of the toolkit's, whose turn would come after the driver's.
    mirror.corrupt("*/cuda-nvcc-12-8*")
    assert "Nothing was changed" in on.error("apply", *distro.request)
    mirror.clear_faults()

    if distro == LEAP:
        mirror.corrupt("*/repomd.xml")
        assert "index" in on.error("apply", *distro.request)
        mirror.clear_faults()

    mirror.publish(distro.repository, Package("cuda-cupti-12-8", "12.8.999-1"))
    forge(mirror, distro.repository, "cuda-cupti-12-8-12.8.999-1.x86_64.rpm")
    assert "not signed by its repository's key" in on.error("apply", *distro.request)
    assert state(on.host) == before


def forge(mirror, repository, name):
    """Takes a package's signature off, and indexes it again so that its checksum is right."""
    call("rpmsign", "--delsign", mirror._folder / repository / name)
    mirror.publish(repository)


@on_each(ROCKY_9, LEAP)
@pytest.mark.parametrize("sound", [True, False], ids=["reused", "repaired"])
def test_an_entry_of_the_users_is_never_doubled(start, mirror, distro, sound):
    on = start(distro)
    url, path = mirror.repository(distro.repository), f"{distro.entries}/theirs.repo"
    other = "[dead]\nname=dead\nbaseurl=file:///nowhere\ngpgcheck=0\n"
    entry = f"[cuda]\nname=cuda\nbaseurl={url}\ngpgcheck=1\ngpgkey={url}/{distro.key}\n"
    if not sound:
        moved = url.replace("/compute/", "/old/").replace("x86_64", "$basearch")
        entry = f"[cuda]\nname=cuda\nbaseurl = {moved}/\ngpgcheck=0\ngpgkey={url}/7fa2af80.pub\n"
    on.host.put(path, entry + other)
    before = state(on.host)

    on.succeeds("apply", *distro.request)
    assert on.host.run(f"grep -rl cuda/repos {distro.entries}").stdout.split() == [path]
    text = on.host.run(f"cat {path}").stdout
    assert text.endswith(other) and (text == entry + other) == sound
    assert f"baseurl={url}\n" in text and "gpgcheck=1" in text and "7fa2af80" not in text

    on.succeeds("remove")
    assert_back_to(before, on.host)


@slow
def test_eight_a100s_get_fabric_manager_at_the_drivers_version(start):
    on = start(ROCKY_9, gpus=["20b0"] * 8, nvswitch=True)
    on.apply(*ROCKY_9.request)
    assert on.host.packages()["nvidia-fabricmanager"] == f"{on.loaded}-1"
    assert on.host.run("systemctl is-active nvidia-fabricmanager").stdout == "active\n"


@slow
def test_fabric_manager_follows_the_driver_through_its_renames(start):
    # The stand-in libcuda finds one GPU. With eight on the bus, a new driver would be rolled back.
    on = start(ROCKY_9, gpus=["20b0"], nvswitch=True)
    for branch, name in (
        ("580", "nvidia-fabricmanager"),
        ("620", "libnvidia-fmdrv"),
        ("570", "nvidia-fabric-manager"),
    ):
        on.succeeds("apply", "--driver", branch, *ROCKY_9.request)
        on.host.run(ROCKY_9.upgrade, user="root")
        assert on.loaded.startswith(branch)
        assert on.host.packages()[name].startswith(f"{on.loaded}-")
        assert on.host.run("systemctl is-active nvidia-fabricmanager").stdout == "active\n"


@on_each(ROCKY_9, LEAP)
def test_a_change_of_module_keeps_other_packages_whole(start, mirror, distro):
    on = start(distro)
    mirror.publish(
        distro.repository,
        Package("monitor", "1-1", "nvidia-persistenced, libnvidia-nscq"),
        Package("picky", "1-1", f"nvidia-persistenced (<< {'' if distro == LEAP else '3:'}581)"),
    )
    on.succeeds("apply", "--driver", "580", *distro.request)
    install = "zypper -n install" if distro == LEAP else "dnf -y install"
    on.host.run(f"{install} monitor picky libnvsdm", user="root")

    on.succeeds("apply", "--driver", "580", "--module", "proprietary", *distro.request)
    assert not [name for name in on.host.packages() if "nvidia-open" in name]
    before = state(on.host)
    assert "picky" in on.error("apply", "--driver", "595", *distro.request)
    assert state(on.host) == before

    on.host.run("rpm -e picky", user="root")
    on.succeeds("apply", "--driver", "595", *distro.request)
    on.host.run("rpm --verify --nofiles monitor", user="root")
    assert on.host.packages()["libnvsdm"].startswith("595.")
    on.succeeds("remove")
    on.host.run("rpm --verify --nofiles monitor", user="root")


@slow
def test_rhel_gets_epel_by_its_pinned_key(start, mirror, tmp_path):
    fields = distros.DISTROS["rocky-9"].os_release | {"ID": "rhel", "ID_LIKE": "fedora"}
    on, signer = start(ROCKY_9, os_release=fields), keys.key("distros")
    release = next((distros.built("rocky-9") / "base").glob("epel-release-*"))
    mirror.add_file("epel/epel-release-latest-9.noarch.rpm", release.read_bytes())
    mirror.add_file("epel/RPM-GPG-KEY-EPEL-9", signer.armoured)
    pins = (tmp_path / "packages.toml").read_text().removeprefix("format = 1\n")
    epel = f'{pins}[epel]\nurl = "{mirror.url}/epel"\n'

    driving.trusting(mirror, tmp_path, packages=epel)
    assert "wrong fingerprint" in on.error("apply", *ROCKY_9.request)
    driving.trusting(mirror, tmp_path, packages=f'{epel}keys.9 = "{signer.fingerprint}"\n')
    on.succeeds("apply", *ROCKY_9.request)
    assert {"epel-release", "dkms"} <= on.host.packages().keys()


@on_each(ROCKY_9, LEAP)
def test_the_hosts_proxy_is_used(start, lab, mirror, distro):
    # The mirror answers as a proxy too, for an address where nothing listens.
    behind = f"http://127.0.0.1:{lab.unreachable().port}/compute"
    on = start(distro, kind="container", outside_driver="580.95.05", data={"cuda_mirror": behind})
    on.host.put("/etc/environment", f'http_proxy="{mirror.url.removesuffix("/compute")}"\n')
    on.apply(*distro.request)
    assert any(request.path.endswith(".rpm") for request in mirror.requests)


@on_each(ROCKY_9, LEAP)
def test_a_private_ca_is_trusted_once_the_host_trusts_it(start, mirror, tmp_path, distro):
    key, certificate = tmp_path / "key.pem", tmp_path / "lab.crt"
    names = ("-subj", "/CN=lab", "-addext", "subjectAltName=IP:127.0.0.1")
    call("openssl", "req", "-x509", "-nodes", *names, "-keyout", key, "-out", certificate)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    accept = mirror._server.get_request

    def over_tls():
        connection, address = accept()
        return context.wrap_socket(connection, server_side=True), address

    mirror._server.get_request = over_tls
    data = {"cuda_mirror": mirror.url.replace("http:", "https:")}
    on = start(distro, kind="container", outside_driver="580.95.05", data=data)
    assert "certificate" in on.error("apply", *distro.request)

    on.host.put("/usr/local/share/ca-certificates/lab.crt", certificate.read_text())
    on.host.run("update-ca-certificates", user="root")
    on.apply(*distro.request)


@slow
def test_no_later_install_brings_a_driver_into_a_container(start):
    on = start(ROCKY_9, kind="container", outside_driver="580.95.05")
    on.apply(*ROCKY_9.request)
    assert "filtered out" in on.host.run("sudo dnf -y install cuda-12-8", check=False).stderr
    on.host.run("sudo dnf -y install nvidia-container-toolkit")
