"""Tiny wheels under real names, for tests of how environments are built and replaced."""

import base64
import hashlib
import zipfile
from pathlib import Path

TORCH = Path(__file__).with_name("torch.py.in").read_text()


def wheel(folder, name, version, source="", *, requires=(), files=None, hashed=False):
    path = Path(folder, f"{name}-{version}-py3-none-any.whl")
    path.parent.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    files = {
        f"{name}/__init__.py": source,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        **(files or {}),
    }
    rows = [f"{file},{_fields(text) if hashed else ','}\n" for file, text in files.items()]
    files[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"])
    with zipfile.ZipFile(path, "w") as archive:
        for file, text in files.items():
            archive.writestr(zipfile.ZipInfo(file), text)
    return path


def _fields(text):
    data = text if isinstance(text, bytes) else text.encode()
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
    return f"sha256={digest.decode()},{len(data)}"


def torch(folder, version, source=TORCH, **options):
    return wheel(folder, "torch", version, source.replace("@VERSION@", version), **options)


def index(folder, *torch_versions):
    for name in ("ipykernel", "ninja", "numpy", "pip", "setuptools"):
        wheel(folder, name, "1.0")
    for version in torch_versions:
        torch(folder, version)
    return Path(folder)


def use(folder):
    """The environment in which uv sees only this folder."""
    return {"UV_FIND_LINKS": str(folder), "UV_OFFLINE": "1"}


def simple_index(folder):
    """The folder's wheels, as the pages of an index."""
    for path in Path(folder).glob("*.whl"):
        page = Path(folder, "simple", path.name.partition("-")[0], "index.html")
        page.parent.mkdir(parents=True, exist_ok=True)
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        with page.open("a") as file:
            file.write(f'<a href="../../{path.name}#sha256={digest}">{path.name}</a>\n')
    return Path(folder, "simple")
