"""A set of hosts that share an SSH key and end together."""

import os
import platform
import pprint
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from . import roots
from .cache import HOME, LabError, call, write
from .disguise import DISTROS, PREINSTALLED, disguise
from .dress import Hardware, dress
from .host import Host, Unreachable
from .island import Island
from .repos import rpm

TOOLS = ("mmdebstrap", "systemd-nspawn", "apt-config", "unshare", "ssh", "ssh-keygen")
TOOLS += ("gcc", "gpg", "gpg-agent", *rpm.TOOLS)
KERNEL_GCC = {"11": "10.2.1", "12": "12.2.0", "13": "14.2.0"}


def obstacle():
    """Why this machine cannot run the lab, or None if it can."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return "the lab needs x86-64 Linux"
    if os.geteuid() != 0:
        return "the lab needs root"
    if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
        return f"the lab needs {', '.join(missing)} (see docs/lab.md)"
    try:
        call("unshare", "--mount", "--pid", "--fork", "true")
    except LabError:
        return "the lab needs to make namespaces, which this container forbids"
    return None


class Lab:
    def __enter__(self):
        self._stack = ExitStack()
        self._count = 0
        self._folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="lab-")))
        self.key = self._folder / "key"
        self._host_key = self._folder / "host_key"
        for key in (self.key, self._host_key):
            call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", key)
        self._known_hosts = self._folder / "known_hosts"
        self._known_hosts.touch()
        self._ssh_config = self._folder / "ssh_config"
        self._ssh_config.write_text(
            f"IdentityFile {self.key}\nIdentitiesOnly yes\nBatchMode yes\nConnectTimeout 20\n"
            f"UserKnownHostsFile {self._known_hosts}\nStrictHostKeyChecking yes\nLogLevel ERROR\n"
            "KexAlgorithms curve25519-sha256\n"
        )
        return self

    def __exit__(self, *error):
        self._stack.close()

    def host(
        self,
        release="12",
        *,
        distro=None,
        name=None,
        os_release=None,
        tools=(),
        partitions=None,
        shared=None,
        noexec=(),
        offline=False,
        **hardware,
    ):
        """Boot a host. `tools` are extra Debian packages; `Hardware` has the other keywords."""
        hardware = Hardware(**hardware)
        gcc = KERNEL_GCC[release]
        if distro:
            assert release == "12", "other distros are built on Debian 12"
            tools = {*tools, *PREINSTALLED[DISTROS[distro].family]}
            os_release = os_release or DISTROS[distro].os_release
            gcc = DISTROS[distro].gcc
        layers = roots.layers(release, tools)
        island = self._stack.enter_context(Island()) if offline else None
        folder = Path(tempfile.mkdtemp(prefix="host-", dir=HOME))
        host = Host(name or self._name("host"), folder, layers, self._ssh_config, island)
        self._stack.callback(host.close)
        roots.share_network(host.root)
        dress(host.root, hardware, gcc)
        if distro:
            disguise(host.root, distro)
        if (host.root / "usr/bin/python3").is_symlink():
            # Without it, each test of PyTorch would fetch a Python from conda-forge.
            python = (host.root / "usr/bin/python3").readlink().name
            write(host.root / f"usr/include/{python}/Python.h", "")
        if os_release:
            write(host.root / "usr/lib/os-release", _os_release(os_release))
        self._admit(host)
        for path, megabytes in (partitions or {}).items():
            host.partition(path, megabytes)
        for path in noexec:
            host.partition(path, 200, "noexec")
        for path, folder in (shared or {}).items():
            host.mount(path, folder)
        host.start()
        return host

    def unreachable(self, name=None):
        host = Unreachable(name or self._name("unreachable"))
        self._stack.callback(host.close)
        return host

    def inventory(self, *hosts, user="admin", data=None):
        """A pyinfra inventory file. Give a host as `(host, {...})` for data of its own."""
        entries = []
        for entry in hosts:
            host, own = entry if isinstance(entry, tuple) else (entry, {})
            connection = {
                "ssh_hostname": "127.0.0.1",
                "ssh_port": host.port,
                "ssh_user": user,
                "ssh_key": str(self.key),
                "ssh_allow_agent": False,
                "ssh_look_for_keys": False,
                "ssh_config_file": str(self._ssh_config),
                "ssh_known_hosts_file": str(self._known_hosts),
                "ssh_strict_host_key_checking": "yes",
            }
            entries.append((host.name, connection | (data or {}) | own))
        path = Path(tempfile.mkdtemp(dir=self._folder)) / "inventory.py"
        path.write_text(f"hosts = {pprint.pformat(entries, sort_dicts=False)}\n")
        return path

    def _name(self, kind):
        self._count += 1
        return f"{kind}{self._count}"

    def _admit(self, host):
        """Give the host its name and its sshd, which lets in the lab's key on loopback only."""
        etc = host.root / "etc"
        write(etc / "hostname", f"{host.name}\n")
        write(etc / "hosts", f"{(etc / 'hosts').read_text()}\n127.0.1.1 {host.name}\n")
        write(etc / "ssh/ssh_host_ed25519_key", self._host_key.read_bytes(), 0o600)
        write(etc / "ssh/lab_keys", self.key.with_suffix(".pub").read_text())
        write(
            etc / "ssh/sshd_config.d/lab.conf",
            f"ListenAddress 127.0.0.1:{host.port}\nHostKey /etc/ssh/ssh_host_ed25519_key\n"
            "AuthorizedKeysFile /etc/ssh/lab_keys\nPasswordAuthentication no\n",
        )
        with self._known_hosts.open("a") as known:
            known.write(f"[127.0.0.1]:{host.port} {self._host_key.with_suffix('.pub').read_text()}")


def _os_release(fields):
    if isinstance(fields, str):
        return fields
    return "".join(f'{key}="{value}"\n' for key, value in fields.items())
