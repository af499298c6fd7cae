"""Runs the two commands as people do: in a process of their own, with no terminal."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import forking

from cudaup.catalog import read

ROOT = Path(__file__).parent.parent

# These patch the standard library for gevent, as a fork has done already.
PATCHED = {"apply", "plan", "status", "verify", "history", "rollback", "clean", "remove"}
may_fork = False
"""Set for the tests. A benchmark has to pay for the start, as people do."""


def unwrapped(text):
    return " ".join(text.split())


@dataclass
class Ran:
    status: int
    stdout: str
    stderr: str

    @property
    def text(self):
        return unwrapped(f"{self.stderr} {self.stdout}")

    @property
    def hosts(self):
        return {host["name"]: host for host in json.loads(self.stdout)["hosts"]}

    def __repr__(self):
        return f"exit status {self.status}\n{self.stderr[-4000:]}\n{self.stdout[-4000:]}"


def start(program, *arguments, env=None, cwd=ROOT, under=()):
    return subprocess.Popen(
        [*under, sys.executable, "-m", program, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        cwd=cwd,
        env=os.environ | (env or {}),
        # A shell's background job inherits deafness to Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def _run(program, arguments, env=None, cwd=ROOT, under=()):
    words, env = [*map(str, arguments)], env or {}
    is_patched = program == "pyinfra" or PATCHED.intersection(words[:1])
    if may_fork and is_patched and not under and "PYTHONPATH" not in env:
        status, stdout, stderr = forking.run(["-m", program, *words], os.environ | env, cwd)
    else:
        with start(program, *words, env=env, cwd=cwd, under=under) as process:
            stdout, stderr = process.communicate()
        status = process.returncode
    assert "Traceback" not in stderr or "  | Traceback" in stderr, stderr
    return Ran(status, stdout, stderr)


def cudaup(*arguments, **options):
    return _run("cudaup", arguments, **options)


def pyinfra(*arguments, **options):
    return _run("pyinfra", arguments, **options)


def trusting(mirror, folder, **more):
    """The environment for a catalog that pins the mirror's key in place of each of NVIDIA's.

    `more` gives further files of the catalog, as TOML by stem.
    """
    keys = "".join(f'"{name}" = "{mirror.fingerprint}"\n' for name in read("packages")["keys"])
    for stem, text in ({"packages": f"[keys]\n{keys}"} | more).items():
        Path(folder, f"{stem}.toml").write_text(f"format = 1\n{text}")
    return {"CUDAUP_CATALOG": str(folder)}
