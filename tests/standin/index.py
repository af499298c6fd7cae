"""A package index on loopback, with tiny packages under real names and their upload dates."""

import hashlib
import io
import json
import tarfile
import threading
import zipfile
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from standin.wheels import TORCH


class Index:
    def __init__(self):
        self.pages, self.files, self.requests = defaultdict(list), {}, []
        index = self

        class Handler(BaseHTTPRequestHandler):
            def do_HEAD(self):
                self.send_error(405)

            def do_GET(self):
                index.requests.append(self.path)
                kind, _, name = unquote(self.path).strip("/").partition("/")
                if kind == "simple" and name in index.pages:
                    page = {
                        "meta": {"api-version": "1.1"},
                        "name": name,
                        "files": index.pages[name],
                    }
                    self.answer(json.dumps(page).encode(), "application/vnd.pypi.simple.v1+json")
                elif kind == "whl":
                    files = index.pages.get(f"{kind}/{name}", ())
                    links = (f'<a href="{e["url"]}">{e["filename"]}</a>' for e in files)
                    self.answer("".join(links).encode(), "text/html")
                elif kind == "files" and name in index.files:
                    self.answer(index.files[name], "application/octet-stream")
                else:
                    self.send_error(404)

            def answer(self, body, kind):
                self.send_response(200)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.send_header("Cache-Control", "no-store")
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/simple"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def wheel(self, name, version, day, *requires, tag="py3-none-any", source=""):
        """A version such as 2.1.2+cu118 goes on a page like those of PyTorch's own index."""
        module = name.replace("-", "_")
        info = f"{module}-{version}.dist-info"
        files = {
            f"{module}/__init__.py": source or f"__version__ = {version!r}\n",
            f"{info}/METADATA": _metadata(name, version, requires),
            f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
        data = io.BytesIO()
        with zipfile.ZipFile(data, "w") as archive:
            for file, text in files.items():
                archive.writestr(zipfile.ZipInfo(file), text)
        page = f"whl/{version.partition('+')[2]}/{name}" if "+" in version else name
        return self.add(page, f"{module}-{version}-{tag}.whl", data.getvalue(), day)

    def torch(self, version, day, *requires):
        self.wheel("torch", version, day, *requires, source=TORCH.replace("@VERSION@", version))

    def sdist(self, name, version, day, files):
        stem, data = f"{name.replace('-', '_')}-{version}", io.BytesIO()
        with tarfile.open(fileobj=data, mode="w:gz") as archive:
            for file, text in files.items():
                member = tarfile.TarInfo(f"{stem}/{file}")
                member.size = len(text.encode())
                archive.addfile(member, io.BytesIO(text.encode()))
        return self.add(name, f"{stem}.tar.gz", data.getvalue(), day)

    def add(self, name, filename, data, day):
        """Returns the file's SHA-256."""
        digest = hashlib.sha256(data).hexdigest()
        self.files[filename] = data
        self.pages[name].append(
            {
                "filename": filename,
                "url": f"/files/{filename}",
                "hashes": {"sha256": digest},
                "size": len(data),
                "upload-time": f"{day}T12:00:00Z",
            }
        )
        return digest


def _metadata(name, version, requires):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    return "".join(f"{line}\n" for line in [*lines, *(f"Requires-Dist: {r}" for r in requires)])


SYSTEM = 'requires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
BACKEND = '''
"""A build backend with no needs. It notes in the wheel what it found at build time."""
import importlib.util, os, pathlib, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    name = pathlib.Path("NAME").read_text()
    has_torch = importlib.util.find_spec("torch")
    torch = has_torch and importlib.import_module("torch").__version__
    info, wheel = f"{name}-1.0.dist-info", f"{name}-1.0-py3-none-any.whl"
    files = {
        f"{name}.py": pathlib.Path("module.py").read_text() + f"\\nBUILT_WITH = {torch!r}\\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 1.0\\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\\n" for file in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(os.path.join(folder, wheel), "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)
    return wheel

def build_editable(folder, config_settings=None, metadata_directory=None):
    wheel = build_wheel(folder)
    with zipfile.ZipFile(os.path.join(folder, wheel), "a") as archive:
        archive.writestr("editable.pth", os.getcwd())
    return wheel
'''


def local_package(folder, name, code="", setup=None):
    """A folder that builds with nothing from an index."""
    folder.mkdir(parents=True, exist_ok=True)
    files = {"pyproject.toml": f"[build-system]\n{SYSTEM}", "backend.py": BACKEND}
    for file, text in (files | {"NAME": name, "module.py": code, "setup.py": setup}).items():
        if text is not None:
            (folder / file).write_text(text)
    return folder
