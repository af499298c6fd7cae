"""What apt, dnf and zypper must all do: end when a source does not, and remove whole or in part."""

import socket
import subprocess

import driving
import pytest
from lab.repos import nvidia
from lab.repos.package import Package
from stage import eventually

from cudaup.plan.script import libraries

slow = pytest.mark.slow
DISTROS = {
    "ubuntu-24.04": ("ubuntu2404", "apt", "/etc/apt/sources.list.d/silent.list"),
    "rocky-9": ("rhel9", "dnf", "/etc/yum.repos.d/silent.repo"),
    "opensuse-leap-15.6": ("opensuse15", "zypper", "/etc/zypp/repos.d/silent.repo"),
}
FLAGS = ("--cuda", "12.8", "--cudnn", "9.14")
HANGS_ONCE = "[ -e /root/cut ] || { touch /root/cut; sleep 100; }"


def on_each(*quick):
    cases = [pytest.param(name, marks=() if name in quick else slow) for name in DISTROS]
    return pytest.mark.parametrize("distro", cases)


@pytest.fixture
def start(stage, distro):
    tools = ["python3"] if "suse" in distro else []
    return lambda **kind: stage(distro=distro, tools=tools, **kind)


def call(host, distro, commands, check=True):
    """Runs functions of the shell libraries, as a step does."""
    functions = libraries(DISTROS[distro][1])
    start = 'mkdir -p "$work/bin" "$work/notes"; set -e; use_packages'
    script = "\n".join(["{", "prefix=/opt/cudaup", functions, start, commands, "}\n"])
    return host.run("sh", user="root", input=script, check=check)


@on_each("ubuntu-24.04")
def test_a_part_is_removed_alone_and_an_interrupted_removal_is_finished(start, mirror, distro):
    on = start()
    host, bare = on.host, on.host.packages()
    # Under rpm its script then fails for good, as one may whose files are gone.
    script = f"{HANGS_ONCE}; [ -e /var/lib/dpkg/status ]"
    cupti = Package("cuda-cupti-12-8", "12.8.999-1", before_removal=script)
    mirror.publish(DISTROS[distro][0], cupti)
    on.succeeds("apply", *FLAGS)
    whole = host.packages()
    record = host.root / "opt/cudaup/.cudaup/record"
    wanted = [line.split()[1] for line in record.read_text().splitlines() if "wanted " in line]
    toolkit = [name for name in wanted if name.endswith("-12-8") and name != cupti.name]
    assert toolkit and cupti.name in whole

    # A package manager that does nothing, or cannot say what to do, is no success.
    removal = f"remove_added {' '.join(toolkit)}"
    for fault in ("purge() { :; }", "dependencies() { false; echo; }", "present() { false; }"):
        failed = call(host, distro, f'{fault}; rm -f "$work"/removing-*; {removal}', check=False)
        assert failed.returncode and host.packages() == whole, fault

    call(host, distro, f"{removal} sudo never-installed")
    gone = whole.keys() - host.packages().keys()
    assert {*toolkit, "cuda-nvcc-12-8"} <= gone and not gone & {*bare, "dkms", cupti.name}
    assert not [name for name in gone if "nvidia" in name or "cudnn" in name]
    noted = {line.split()[1].split(":")[0] for line in record.read_text().splitlines()}
    assert not gone & noted and cupti.name in noted

    with driving.start("cudaup", "remove", on.inventory, "-y", env=on.env) as removing:
        eventually((host.root / "root/cut").exists)
        host.reboot(power_cut=True)
        removing.communicate()
    if distro.startswith("ubuntu"):  # As a cut while unpacking leaves one.
        half = "/^Package: dkms$/,/^$/ s/^Status: .*/Status: install reinstreq half-installed/"
        host.run(f"sed -i '{half}' /var/lib/dpkg/status", user="root")
        assert "half-installed" in host.run("dpkg -s dkms").stdout
    on.succeeds("remove")
    assert host.packages() == bare


@on_each()
def test_a_silent_source_is_given_up_on_and_a_silent_install_is_not(start, mirror, distro):
    repository, _, entry = DISTROS[distro]
    on = start(data={"_env": {"CUDAUP_STALL_SECONDS": "12"}})
    before = on.host.packages()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        ini = f"[silent]\nname=silent\nbaseurl={url}\nautorefresh=1\n"
        on.host.put(entry, f"deb {url} ./\n" if nvidia.REPOS[repository].apt else ini)
        error = on.error("apply", *FLAGS)
    assert "made no progress for 12 s" in error and "Nothing was changed" in error
    assert on.host.packages() == before

    on.host.run(f"rm {entry}", user="root")
    mirror.publish(repository, Package("cuda-cupti-12-8", "12.8.999-1", after_install="sleep 20"))
    on.succeeds("apply", *FLAGS)


def test_a_transaction_stops_at_any_failure_and_still_records_what_it_added(tmp_path):
    def transaction(setup):
        script = f"""
            mkdir -p "$work/notes"; cd "$prefix"; echo theirs 1 >db; : >"$state/record"
            installed() {{ cat db; }}; before_transaction() {{ :; }}; run_manager() {{ "$@"; }}
            manager() {{ echo ours 1 >>db; false; echo more 1 >>db; }}
            {setup}
            set -e; transaction manager
        """
        text = "\n".join([f"prefix={tmp_path}", libraries(None), script])
        assert subprocess.run(["sh"], input=text, text=True).returncode
        return (tmp_path / "db").read_text().split()[::2], (tmp_path / ".cudaup/record").read_text()

    assert transaction("") == (["theirs", "ours"], "package ours\n")
    for failing in ("before_transaction() { false; :; }", "installed() { false; }"):
        assert transaction(failing) == (["theirs"], "")
