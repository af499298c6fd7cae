"""Real uv, solving against an index on loopback."""

import hashlib

import pytest
from standin import wheels

from cudaup import catalog
from cudaup.catalog.describe import describe
from cudaup.locking.wheels import pins
from cudaup.plan.steps import LockRequest


@pytest.fixture
def index(mirror, tmp_path, monkeypatch):
    """Two releases of one package, listed with no hashes. Gives each one's hash."""
    files = {version: wheels.wheel(tmp_path, "triton", version) for version in ("1.0", "2.0")}
    for file in files.values():
        mirror.add_file(file.name, file.read_bytes())
    links = "".join(f'<a href="{mirror.url}/{f.name}">{f.name}</a>' for f in files.values())
    mirror.add_file("links.html", links)
    monkeypatch.setenv("UV_FIND_LINKS", f"{mirror.url}/links.html")
    (tmp_path / "uv").mkdir()
    (tmp_path / "uv/uv.toml").write_text("no-index = true\nno-cache = true\n")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    return {version: hashlib.sha256(f.read_bytes()).hexdigest() for version, f in files.items()}


def test_a_lock_has_hashes_that_the_index_lacks_and_ignores_the_project_around_it(
    index, tmp_path, monkeypatch
):
    project = tmp_path / "project"
    project.mkdir()
    (project / "pyproject.toml").write_text('tool.uv.override-dependencies = ["triton==1.0"]\n')
    monkeypatch.chdir(project)
    machine = describe(catalog.load(), os="debian-12", gpu=None)
    [pin] = pins(LockRequest("wheels", "torch", ("triton==2.0",), "3.12"), machine)
    assert str(pin) == f"triton 2.0 {index['2.0']}"
