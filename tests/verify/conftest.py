import os
import subprocess
import sys
import textwrap

import pytest
import standin

from cudaup.remote.py.checks.system import System
from cudaup.verification import Target, parse, script


@pytest.fixture
def verify(tmp_path):
    """Run the script as a host would, and return its checks by name, with the report."""

    def run(env=None, sh="/bin/sh", **target):
        clean = {name: value for name, value in os.environ.items() if "CUDA" not in name}
        done = subprocess.run(
            [sh],
            input=script(Target(**target)),
            env=clean | {name: str(value) for name, value in (env or {}).items()},
            cwd=tmp_path,
            capture_output=True,
            encoding="utf-8",
            timeout=900,
        )
        assert done.stdout.isascii()
        report = parse(done.stdout)
        assert "answer" not in [check.name for check in report.checks], done.stderr
        return {check.name: check for check in report.checks}, report

    return run


@pytest.fixture
def driver(tmp_path):
    """Build a stand-in driver, and return the variables that put it first."""

    def build(**options):
        options.setdefault("driver", System().module_version or "580.95.05")
        return {"LD_LIBRARY_PATH": standin.build(tmp_path / "driver", computes=True, **options)}

    return build


@pytest.fixture
def environment(tmp_path):
    """Make a virtual environment whose `torch` is the given source, and return its Python."""

    def make(source=None, name="env"):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / name], check=True)
        if source is not None:
            (site,) = (tmp_path / name).glob("lib/*/site-packages")
            (site / "torch.py").write_text(textwrap.dedent(source))
        return str(tmp_path / name / "bin/python")

    return make
