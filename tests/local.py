"""A prefix on this machine, driven through the runner with real sh and uv: no root, no network."""

import hashlib
import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import ClassVar
from unittest import mock

import pytest
from standin import wheels
from uv import find_uv_bin

from cudaup import catalog, settings
from cudaup.artifacts.tools import Tool
from cudaup.errors import CudaupError
from cudaup.model.task import Apply, Rollback, Verify
from cudaup.runner import Job, Rollout, Session, converge, new_run, rollback_of

RELEASES = ("2.6.0+cu124", "2.7.0", "2.7.1")
BROKEN = "raise ImportError('libcudnn.so.9: cannot open shared object file')"
# cudaup replaces every file by a rename. This one kills the whole script before the Nth.
MV = """#!/bin/sh
if read -r left 2>/dev/null <"$0.fuse"; then
    [ "$left" != 0 ] || { rm "$0.fuse"; kill -KILL 0; }
    echo $((left - 1)) >"$0.fuse"
fi
exec /bin/mv "$@"
"""
# Sent in place of uv itself, which would take longer to check and copy than to use.
UV = f'#!/bin/sh\nexec {find_uv_bin()} "$@"\n'


class Shell:
    """The transport: this machine's sh, in a session of its own."""

    name = "here"

    def __init__(self, env):
        self.env = env

    def open(self):
        pass

    close = abandon = open

    def uploaded(self, file):
        return nullcontext(str(file))

    def forward(self, port):
        return port

    def run(self, script, *, escalate=False, on_line=None, timeout=None):
        done = subprocess.run(
            ["sh"],
            input=script,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=self.env,
            start_new_session=True,
        )
        for line in done.stdout.splitlines() if on_line else ():
            on_line(line)
        return done.returncode == 0, done.stdout


class CachingSession(Session):
    """Verifies the same packages once for all tests. Failures are never cached."""

    reports: ClassVar = {}

    def verify(self, target):
        key = [target.imports, target.gpu_optional, target.capabilities]
        for name, python in target.environments:
            site = next(Path(python).parents[1].glob("lib/python3*/site-packages"), None)
            files = sorted(filter(Path.is_file, site.glob("[!_]*/*"))) if site else None
            if not files or target.cuda_home or target.toolkits or target.components:
                return super().verify(target)
            key += [name, *((str(file.relative_to(site)), file.read_bytes()) for file in files)]
        report = self.reports.get(tuple(key)) or super().verify(target)
        if report.ok:
            self.reports[tuple(key)] = report
        return report


class Prefix:
    pythons = ()
    """This machine's own."""

    def __init__(self, folder):
        self.home, self.path, self.index = folder, folder / "gpu", folder / "wheels"
        wheels.index(self.index, *(release.partition("+")[0] for release in RELEASES))
        self._mv = folder / "bin/mv"
        self._mv.parent.mkdir()
        self._mv.write_text(MV)
        self._mv.chmod(0o755)
        self._uv = folder / "bin/uv-to-send"
        self._uv.write_text(UV)
        path = f"{self._mv.parent}:/usr/bin:/bin"
        self.env = {"HOME": str(folder), "PATH": path, **wheels.use(self.index)}
        Prefix.pythons = Prefix.pythons or self.host.machine.pythons
        if not any(9 <= int(each.version[2:]) <= 13 and each.headers for each in self.pythons):
            pytest.skip("this machine has no Python of its own from 3.9 to 3.13, with headers")

    def job(self, task, **given):
        """Planned, and not carried out."""
        data = {"cuda_prefix": str(self.path), **given}
        request = settings.parse(data, catalog.load(), strict=True)
        session = Session if isinstance(task, Verify) else CachingSession
        job = Job(task, session(Shell(self.env), request, catalog.load(), new_run()), data)
        job.gather()
        if isinstance(task, Rollback) and not job.error:
            try:
                task = rollback_of([job], task.run)
            except CudaupError as error:
                job.error = error
        job.make_plan(task)
        return job

    def attempt(self, task, **given):
        job = self.job(task, **given)
        real, small = Tool.file, (self._uv, hashlib.sha256(UV.encode()).hexdigest())
        with mock.patch.object(
            Tool, "file", lambda tool, **how: small if tool.name == "uv" else real(tool, **how)
        ):
            converge(job, Rollout())
        return job

    def do(self, task, **given):
        job = self.attempt(task, **given)
        assert not job.error, job.error
        return job

    def apply(self, torch, **given):
        return self.do(Apply(), torch=torch, **{"cuda_gpu": "T4", **given})

    def steps(self, **given):
        job = self.job(Apply(), **given)
        assert not job.error, job.error
        return [step.name for step in job.plan.steps]

    def verifies(self):
        return not self.attempt(Verify()).error

    def killed(self, renames, task, **given):
        """Carry a task out, killed after so many renames. Returns whether it got that far."""
        fuse = self._mv.with_suffix(".fuse")
        fuse.write_text(f"{renames}\n")
        self.attempt(task, **given)
        blown = not fuse.exists()
        fuse.unlink(missing_ok=True)
        return blown

    @property
    def host(self):
        return self.job(None).session.host

    def build(self, release):
        (folder,) = self.path.glob(f".cudaup/store/torch-{release}-*")
        return folder

    @property
    def builds(self):
        return sorted(path.name for path in self.path.glob(".cudaup/store/*"))

    def site(self, name="torch"):
        return next(self.path.glob(f"envs/{name}/lib/python3*/site-packages"))

    def python(self, code, name="torch"):
        program = self.path / f"envs/{name}/bin/python"
        if not program.exists():
            return None
        done = subprocess.run([program, "-Bc", code], capture_output=True, text=True, env={})
        return (done.stdout + done.stderr).strip()

    def release(self, name="torch"):
        return self.python("import torch; print(torch.__version__)", name)

    def pip(self, *arguments, name="torch"):
        """As the user would, with the environment's own installer."""
        python = f"--python={self.path}/envs/{name}/bin/python"
        command = [sys.executable, "-m", "uv", "pip", *arguments, python, "--quiet", "--no-cache"]
        subprocess.run(command, check=True, env=self.env)

    def snapshot(self):
        """The content of each file and the target of each link, less what every run rewrites."""
        return {
            str(path): os.readlink(path) if path.is_symlink() else path.read_bytes()
            for folder, folders, files in os.walk(self.path)
            for path in (Path(folder, name) for name in (*files, *folders))
            if (path.is_symlink() or path.is_file()) and path.suffix != ".pyc"
            if "/.cudaup/cache/" not in str(path)
        }


class InstalledPrefixes:
    """Sets each kind of prefix up once, and gives later tests a copy.

    A prefix cannot be moved, so every copy is put in the same folder.
    """

    def __init__(self, folder):
        self._folder, self._home, self._saved = folder, folder / "home", {}

    def __call__(self, *steps):
        """The prefix after these steps: each a release of torch to apply, or a function of it."""
        if steps in self._saved or not steps:
            shutil.rmtree(self._home, ignore_errors=True)
            prefix = Prefix(self._home)
            if steps:
                _copy(self._saved[steps], self._home)
            return prefix
        prefix, last = self(*steps[:-1]), steps[-1]
        last(prefix) if callable(last) else prefix.apply(last)
        self._saved[steps] = self._folder / str(len(self._saved))
        _copy(self._home, self._saved[steps])
        return prefix


def _copy(source, target):
    subprocess.run(["cp", "-aT", source, target], check=True)  # It keeps hard links.
