"""The controller's copy of the uv that it sends to hosts."""

import gzip
import os
import platform
from pathlib import Path

from uv import find_uv_bin

from cudaup.artifacts import cache
from cudaup.artifacts.tools import Tool
from cudaup.catalog import load
from cudaup.catalog.describe import describe


def test_a_copy_that_another_run_makes_anew_keeps_its_hash(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "own", lambda: cache.Cache(tmp_path))
    catalog = load()
    machine = describe(catalog, os="debian-12", gpu=None, arch=platform.machine())
    tool = Tool("uv", machine, catalog)
    path, sha256 = tool.file(compressed=True)

    path.unlink()
    monkeypatch.setattr(os, "getpid", lambda: 1)
    monkeypatch.setattr("time.time", lambda: 1e9)
    assert tool.file(compressed=True) == (path, sha256)
    assert cache.digest_of(path) == sha256
    assert gzip.decompress(path.read_bytes()) == Path(find_uv_bin()).read_bytes()
