"""Real installers, made to fail against a server on loopback, are read rightly."""

import fcntl
import os
import shutil
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from cudaup import catalog, diagnose

PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
WHEEL = "demo-1.0-py3-none-any.whl"


class Source(BaseHTTPRequestHandler):
    """Has nothing, but under /cut/, where each file ends early, and /whole/."""

    def do_HEAD(self):
        found = self.path.startswith(("/cut/", "/whole/"))
        self.send_response(200 if found else 404)
        self.send_header("Content-Length", "9000" if self.path.startswith("/cut/") else "4")
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"PK\3\4")

    def log_message(self, *args):
        pass


@contextmanager
def serving(context=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Source) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"{'https' if context else 'http'}://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    pem = tmp_path_factory.mktemp("tls") / "self.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=127.0.0.1"]
    subprocess.run([*request, "-keyout", pem, "-out", pem], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    with serving() as plain, serving(context) as untrusted, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        closed = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        yield {"PLAIN": plain, "UNTRUSTED": untrusted, "CLOSED": closed}


def cause_of(script, folder, urls):
    if not shutil.which(tool := script.split()[0], path=PATH):
        pytest.skip(f"{tool} is not installed")
    variables = {"PATH": PATH, "HOME": str(folder), "UV_HTTP_RETRIES": "0", **urls}
    if (folder / "apt.conf").exists():
        variables["APT_CONFIG"] = str(folder / "apt.conf")
    done = subprocess.run(
        f"exec 2>&1; {script}",
        shell=True,
        cwd=folder,
        env=variables,
        capture_output=True,
        text=True,
    )
    print(done.stdout)
    assert done.returncode != 0, done.stdout
    diagnosis = diagnose.from_text(done.stdout, catalog.load())
    return diagnosis.findings[0].id if diagnosis.verdict == "fault" else diagnosis.verdict


UV = f"uv pip install --no-config --no-cache --python {sys.executable} --target here"
MAMBA = "micromamba create --no-rc -y -r root -n env --override-channels demo -c"


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("curl -fsS $CLOSED/a", "source-unreachable"),
        ("curl -fsS $UNTRUSTED/a", "untrusted-ca"),
        ("curl -fsS $PLAIN/a", "package-not-available"),
        ("curl -fsS -o a $PLAIN/cut/a", "download-cut"),
        ("curl -fsS -o /dev/full $PLAIN/whole/a", "disk-full"),
        ("sha256sum /dev/null | sed s,/dev/null,/bin/sh, | sha256sum -c", "hash-mismatch"),
        ("tar -cz -C /usr/bin env | head -c 999 | tar -xz", "download-cut"),
        (f"{UV} --index-url $CLOSED demo", "source-unreachable"),
        (f"{UV} --index-url $UNTRUSTED demo", "untrusted-ca"),
        (f"{UV} --index-url $PLAIN demo", "package-not-available"),
        (f"{UV} --no-index $PLAIN/cut/{WHEEL}", "download-cut"),
        (f"{MAMBA} $CLOSED/c", "source-unreachable"),
        (f"{MAMBA} $UNTRUSTED/c", "untrusted-ca"),
    ],
    ids=lambda text: text.split()[0],
)
@pytest.mark.thorough
def test_downloaders(script, cause, tmp_path, urls):
    assert cause_of(script, tmp_path, urls) == cause


@pytest.fixture
def apt_root(tmp_path):
    """A folder that apt takes for the whole system."""
    for name in ("etc/apt", "var/lib/apt/lists/partial", "var/cache/apt/archives", "var/lib/dpkg"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "var/lib/dpkg/status").touch()
    (tmp_path / "apt.conf").write_text(
        f'Dir "{tmp_path}"; Dir::State::status "{tmp_path}/var/lib/dpkg/status";\n'
        'Acquire::Retries "0"; APT::Sandbox::User "root"; APT::Update::Error-Mode "any";\n'
    )
    return tmp_path


@pytest.mark.parametrize(
    ("sources", "command", "cause"),
    [
        ("deb {CLOSED}/ /", "update", "source-unreachable"),
        ("deb {UNTRUSTED}/ /", "update", "untrusted-ca"),
        ("deb {PLAIN}/ /", "update", "package-not-available"),
        ("deb [signed-by=/a.gpg] {PLAIN}/ /\ndeb {PLAIN}/ /", "update", "repo-listed-twice"),
        ("", "-s install cuda-toolkit-12-4", "package-not-available"),
        ("", "-s install linux-headers-6.1.0-9-amd64", "kernel-headers-missing"),
    ],
)
def test_apt(sources, command, cause, apt_root, urls):
    (apt_root / "etc/apt/sources.list").write_text(sources.format(**urls) + "\n")
    assert cause_of(f"apt-get {command}", apt_root, urls) == cause


def test_apt_with_its_lock_held(apt_root, urls):
    with open(apt_root / "var/lib/apt/lists/lock", "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        assert cause_of("apt-get update", apt_root, urls) == "package-manager-locked"
