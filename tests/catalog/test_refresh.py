import io
import json
import os
import re
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from click.testing import CliRunner
from driving import unwrapped

from cudaup import settings
from cudaup.catalog import Catalog, files, read
from cudaup.catalog.describe import describe
from cudaup.catalog.refresh import refresh
from cudaup.catalog.remote import default_index
from cudaup.cli import main
from cudaup.errors import Conflict
from cudaup.resolve import resolve

HASH = "ab" * 32


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.server.pages.get(self.path)
        busy = self.server.busy.pop() if self.server.busy else None
        self.send_response(busy or (404 if body is None else 200))
        body = body or b""
        if part := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            self.send_header("Content-Range", f"bytes {part[1]}-{part[2]}/{len(body)}")
            body = body[int(part[1]) : int(part[2]) + 1]
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def project(name, releases):
    """An index page and its wheels, from {version: (Python tags, requirements)}."""
    pages, listing = {}, []
    for release, (pythons, requirements) in releases.items():
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as wheel:
            lines = "".join(f"Requires-Dist: {each}\n" for each in requirements)
            wheel.writestr(f"{name}-{release}.dist-info/METADATA", f"Name: {name}\n{lines}")
        for tag in pythons.split():
            file = f"{name.replace('-', '_')}-{release}-{tag}-{tag}-manylinux_2_28_x86_64.whl"
            pages[f"/files/{file}"] = content.getvalue()
            listing.append({"filename": file, "url": f"../../files/{file}"})
    return pages | {f"/simple/{name}/": json.dumps({"files": listing}).encode()}


def archive(name):
    return {
        "relative_path": f"{name}/linux-x86_64/{name}.tar.xz",
        "sha256": HASH,
        "size": "9000000",
    }


@pytest.fixture
def server():
    """An index and NVIDIA's download server, both a little ahead of the catalog."""
    tensorflow = ["nvidia-cuda-nvcc-cu12<13,>=12.8.93", "nvidia-cudnn-cu12<10,>=9.12.0.46"]
    torch = ["cuda-toolkit[cudart]==13.4.3", "nvidia-cudnn-cu13==9.29.0.40"]
    jax = ["nvidia-cuda-nvcc>=13.1.80", "nvidia-cudnn-cu13<10,>=9.14.0.64"]
    cuda = {name: {"linux-x86_64": archive(name)} for name in ("cuda_nvcc", "cccl", "nsight")}
    cudnn = {"cudnn": {"version": "9.40.0.1", "linux-x86_64": {"cuda13": archive("cudnn")}}}
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.busy = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.pages = {
            **project(
                "tensorflow",
                {
                    "2.0.0": ("cp37", []),
                    "2.19.2": ("cp310 cp312", []),
                    "2.40.0": ("cp311 cp315", tensorflow),
                    "2.41.0rc0": ("cp312", tensorflow),
                },
            ),
            **project("torch", {"2.40.0": ("cp312 cp315", torch)}),
            **project("jax-cuda12-plugin", {}),
            **project("jax-cuda13-plugin", {"0.40.0": ("cp313", jax)}),
            "/cuda/redist/": b"redistrib_13.0.2.json redistrib_13.9.0.json redistrib_20.0.0.json",
            "/cuda/redist/redistrib_13.9.0.json": json.dumps({"release_date": "", **cuda}).encode(),
            "/cuda/redist/redistrib_20.0.0.json": b"{}",
            "/cudnn/redist/": b"<a href='redistrib_9.40.0.json'>",
            "/cudnn/redist/redistrib_9.40.0.json": json.dumps(cudnn).encode(),
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def run(server, index=None):
    flags = ["--index", index or f"{server.url}/simple", "--mirror", server.url]
    return CliRunner().invoke(main, ["catalog", "--refresh", *flags])


def ask(gpu="A100", **data):
    catalog = Catalog(read)
    machine = describe(catalog, os="rocky-9", gpu=catalog.gpu(gpu))
    return resolve(settings.parse(data, catalog), machine, catalog)


def test_it_shows_what_is_new_and_then_finds_nothing_more(server):
    server.busy = [503]
    assert [line.split(",")[0] for line in run(server).stdout.splitlines()] == [
        "tensorflow 2.19.2",
        "tensorflow 2.40.0",
        "torch 2.40.0",
        "jax 0.40.0",
        "CUDA 13.9",
        "CUDA 20.0 is left out: a new major version needs a newer cudaup",
        "cuDNN 9.40.0.1",
    ]
    assert run(server).stdout.startswith("CUDA 20.0 is left out")


def test_new_releases_resolve_with_their_own_libraries_and_a_warning(server):
    run(server)
    stack = ask(tensorflow="latest", torch="latest", jax="latest")
    assert [(each.version, each.variant, each.cuda) for each in stack.frameworks] == [
        ("2.40.0", None, "12.8"),
        ("2.40.0", "cu134", "13.4"),
        ("0.40.0", "cuda13", "13.5"),
    ]
    assert stack.cudnn.version == "9.12.0.46"
    assert sum("assumed" in warning for warning in stack.warnings) == 3
    patch = ask(tensorflow="2.19")
    assert (patch.frameworks[0].version, patch.warnings) == ("2.19.2", ())


def test_an_unexamined_release_is_not_bet_on_an_old_gpu(server):
    run(server)
    assert ask("P100", tensorflow="latest").frameworks[0].version == "2.22.1"
    with pytest.raises(Conflict, match="newer than the catalog"):
        ask("P100", tensorflow="2.40")


def test_new_libraries_come_with_their_archives(server):
    run(server)
    stack = ask(cuda="13.9")
    assert (stack.cuda.source, stack.cudnn.version) == ("archive", "9.40.0.1")
    assert read("archives")["cuda"]["13.9"] == {
        "x86_64": f"{HASH} 9 cuda/redist/cuda_nvcc/linux-x86_64/cuda_nvcc.tar.xz\n"
        f"{HASH} 9 cuda/redist/cccl/linux-x86_64/cccl.tar.xz"
    }


@pytest.mark.parametrize(
    ("path", "damage"),
    [
        ("/simple/torch/", lambda page: b"<html>Sign in</html>"),
        ("/cuda/redist/", lambda page: b"<html>Sign in</html>"),
        ("/cudnn/redist/redistrib_9.40.0.json", lambda page: None),
        ("/cudnn/redist/redistrib_9.40.0.json", lambda page: page[:50]),
        ("/cudnn/redist/redistrib_9.40.0.json", lambda page: page.replace(b"abab", b"")),
        ("/cudnn/redist/redistrib_9.40.0.json", lambda page: page.replace(b".tar", b" .tar")),
    ],
)
def test_any_failure_leaves_the_catalog_as_it_was(path, damage, server, folder):
    refresh("jax", index=f"{server.url}/simple", mirror=server.url)
    before = {file: file.read_bytes() for file in folder.iterdir()}
    server.pages[path] = damage(server.pages[path])
    result = run(server)
    assert result.exit_code == 1
    assert "as it was" in unwrapped(result.stderr)
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


def test_an_error_does_not_show_the_indexs_password(server):
    result = run(server, server.url.replace("//", "//me:hunter2@") + "/nothing")
    assert "404" in result.stderr
    assert "hunter2" not in result.output


def test_the_index_is_the_one_that_pip_is_set_to(tmp_path, monkeypatch):
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    assert re.fullmatch(r"https://[\w.]+/simple", default_index())
    pytest.importorskip("pip")
    own = "https://me:secret@my-index.example/simple"
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {own}\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    assert default_index() == own
    monkeypatch.setenv("UV_DEFAULT_INDEX", "https://other.example/simple")
    assert default_index() == "https://other.example/simple"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tensorflow", "torch", "jax"])
def test_the_real_index_gives_back_a_row_that_was_taken_out(name, monkeypatch):
    expected, whole = Catalog(read).builds(name), files.layered

    def shortened(stem, found):
        table = whole(stem, found)
        return table | {"release": table["release"][:-1]} if stem == name else table

    monkeypatch.setattr(files, "layered", shortened)
    refresh(name, index=None, mirror=None)
    newest = expected[0]
    again = next(b for b in Catalog(read).builds(name) if b.version == newest.version)
    assert again.pythons == newest.pythons
    assert again.cudnn.low.release[:2] in {b.cudnn.low.release[:2] for b in expected[:4]}
