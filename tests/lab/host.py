"""One disposable host: an overlay on a cached root, booted by systemd-nspawn, reached by SSH."""

import hashlib
import os
import shlex
import shutil
import socket
import stat
import subprocess
import time
from pathlib import Path

from .cache import LabError, call, write

KEEPER = Path(__file__).with_name("keeper.sh")
BOOT_SECONDS = 120
SYSTEM = ("/boot", "/etc", "/home", "/opt", "/root", "/srv", "/usr", "/var")
RUNTIME = (
    *("/proc", "/sys", "/dev", "/run", "/tmp", "/var/tmp", "/var/log", "/var/cache"),
    "/opt/cudaup/.cudaup/cache",
    *("/var/lib/systemd", "/var/lib/sudo", "/var/lib/wtmpdb", "/var/lib/lastlog"),
    # These databases' journals change on being read.
    *("/var/lib/dnf/history.sqlite-shm", "/var/lib/dnf/history.sqlite-wal"),
    *("/var/lib/rpm/rpmdb.sqlite-shm", "/var/lib/rpm/rpmdb.sqlite-wal"),
)
_DIGESTS = {}  # Hosts share most of their files, so most need reading only once.


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Unreachable:
    """An inventory entry whose port refuses connections."""

    def __init__(self, name):
        self.name = name
        self._socket = socket.socket()  # Bound and not listening, so that nothing else takes it.
        self._socket.bind(("127.0.0.1", 0))
        self.port = self._socket.getsockname()[1]

    def close(self):
        self._socket.close()


class Host:
    def __init__(self, name, folder, layers, ssh_config, island=None):
        self.name = name
        self.island = island
        self.port = island.bridge() if island else free_port()
        self.root = folder / "root"
        self._folder = folder
        self._ssh_config = ssh_config
        nspawn = (
            *("--quiet", "--register=no", "--keep-unit", "--console=pipe", "--settings=no"),
            *("--resolv-conf=off", "--timezone=off", "--link-journal=no"),
            *([f"--network-namespace-path={island.path}"] if island else []),
            *(f"--machine={name}", f"--directory={self.root}", "/usr/lib/lab/init"),
        )
        self._keeper = subprocess.Popen(
            ["sh", KEEPER, folder, ":".join(map(str, layers)), *nspawn],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,  # Out of reach of Ctrl-C, which would cut its cleaning short.
        )
        if not self._keeper.stdout.readline():
            self.close()
            raise LabError(f"could not mount an overlay in {folder}")

    def __repr__(self):
        return f"<Host {self.name}>"

    def start(self):
        self._keeper.stdin.write(b"\n")
        self.wait()

    def close(self):
        self._keeper.stdin.close()
        self._keeper.stdout.close()
        self._keeper.wait()

    def ssh(self, user="admin"):
        """The command that logs in."""
        return ["ssh", "-F", str(self._ssh_config), "-p", str(self.port), f"{user}@127.0.0.1"]

    def run(self, command, user="admin", login=False, check=True, input="", timeout=1800):
        """Run a shell command in a new SSH connection. Returns a text CompletedProcess."""
        remote = f"bash --login -c {shlex.quote(command)}" if login else command
        done = subprocess.run(
            [*self.ssh(user), remote], input=input, capture_output=True, text=True, timeout=timeout
        )
        if check and done.returncode:
            raise AssertionError(
                f"{self.name}: `{command}` ended with {done.returncode}:\n"
                f"{done.stdout[-3000:]}{done.stderr[-3000:]}"
            )
        return done

    def put(self, path, content, mode=0o644, user="root"):
        """Write text, bytes or the content of a local Path to a file that `user` then owns."""
        data = content.read_bytes() if isinstance(content, Path) else content
        write(self.root / "var/tmp/lab-put", data)
        # Moved from inside, where absolute links lead to the host's files and not to ours.
        folder, target = shlex.quote(os.path.dirname(path)), shlex.quote(str(path))
        self.run(
            f"runuser -u {user} -- mkdir -p {folder} && "
            f"install -o {user} -g {user} -m {mode:o} /var/tmp/lab-put {target}",
            user="root",
        )
        (self.root / "var/tmp/lab-put").unlink()

    def snapshot(self, paths=SYSTEM):
        """Every entry under `paths`, less logs and runtime state: path -> what it is."""
        entries = {}
        pending = [str(path) for path in paths]
        while pending:
            path = pending.pop()
            local = f"{self.root}{path}"
            if not os.path.lexists(local):
                continue
            status = os.lstat(local)
            if stat.S_ISLNK(status.st_mode):
                content = f"-> {os.readlink(local)}"
            elif stat.S_ISREG(status.st_mode):
                content = self._digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            else:
                content = ""
            if stat.S_ISDIR(status.st_mode):
                children = (os.path.join(path, name) for name in os.listdir(local))
                pending += (child for child in children if child not in RUNTIME)
            owner = f"{status.st_uid}:{status.st_gid}"
            entries[path] = f"{stat.filemode(status.st_mode)} {owner} {content}".rstrip()
        return entries

    def _digest(self, path, *stamp):
        if (path, stamp) not in _DIGESTS:
            _DIGESTS[path, stamp] = hashlib.sha256(
                Path(f"{self.root}{path}").read_bytes()
            ).hexdigest()
        return _DIGESTS[path, stamp]

    def packages(self):
        """The installed packages, name -> version, as the host's own package manager has them."""
        if (self.root / "usr/bin/dpkg-query").exists():
            query = "dpkg-query -W -f '${db:Status-Status} ${Package} ${Version}\\n'"
        else:
            query = "rpm -qa --qf 'installed %{NAME} %{EVR}\\n'"
        rows = (line.split() for line in self.run(query).stdout.splitlines())
        return {row[1]: row[2] for row in sorted(rows) if row[0] == "installed"}

    @property
    def kernel(self):
        return self.run("uname -r").stdout.strip()

    def boot_id(self):
        """None while the host is down."""
        done = self.run("cat /proc/sys/kernel/random/boot_id", check=False)
        return done.stdout.strip() or None

    def wait(self, after=None):
        """Wait until the host answers from a boot other than `after`."""
        deadline = time.monotonic() + BOOT_SECONDS
        while self.boot_id() in (None, after):
            if time.monotonic() > deadline or (self._folder / "off").exists():
                console = (self._folder / "console").read_text(errors="replace")
                raise LabError(f"{self.name} did not boot:\n{console[-3000:]}")
            time.sleep(0.1)

    def reboot(self, power_cut=False):
        """Boot again from the same disk, into the newest kernel in /boot."""
        before = self.boot_id()
        if power_cut:
            self._keeper.stdin.write(b"\n")
        else:
            self.run("systemctl reboot", user="root", check=False)
        self.wait(after=before)

    def partition(self, path, megabytes, options="exec"):
        """Give a folder a small disk of its own before the first boot, or resize that disk."""
        folder = self.root / path.lstrip("/")
        if folder.is_mount():
            call("mount", "-o", f"remount,size={megabytes}m", folder)
            return
        folder.mkdir(parents=True, exist_ok=True)
        content = self._folder / "moving"
        call("cp", "-a", folder, content)
        call("mount", "-t", "tmpfs", "-o", f"size={megabytes}m,{options}", "lab", folder)
        call("cp", "-aT", content, folder)
        shutil.rmtree(content)

    def mount(self, path, folder):
        """Before the first boot, show a folder of this machine at `path`, as NFS would."""
        target = self.root / path.lstrip("/")
        target.mkdir(parents=True, exist_ok=True)
        call("mount", "--bind", folder, target)

    def gpu_answers(self, answers=True):
        """Choose whether loading nvidia works from now on, or fails with "No such device"."""
        self.run(f"{'touch' if answers else 'rm -f'} /usr/lib/lab/gpu-answers", user="root")

    def use_module(self, name="nvidia", users=1):
        """Add to a loaded module's use count, as a job or a desktop does. Negative releases it."""
        self.run(f". /usr/lib/lab/modules.sh; add_users {name} {users}", user="root")
