"""Tiny wheels under real names, for tests of how environments are built and replaced."""

import zipfile
from pathlib import Path

TORCH = Path(__file__).with_name("torch.py.in").read_text()


def wheel(folder, name, version, source=""):
    path = Path(folder, f"{name}-{version}-py3-none-any.whl")
    path.parent.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": source,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(path, "w") as archive:
        for file, text in files.items():
            archive.writestr(zipfile.ZipInfo(file), text)
    return path


def torch(folder, version, source=TORCH):
    return wheel(folder, "torch", version, source.replace("@VERSION@", version))


def index(folder, *torch_versions):
    for name in ("ipykernel", "ninja", "numpy", "pip", "setuptools"):
        wheel(folder, name, "1.0")
    for version in torch_versions:
        torch(folder, version)
    return Path(folder)


def use(folder):
    """The environment in which uv sees only this folder."""
    return {"UV_FIND_LINKS": str(folder), "UV_OFFLINE": "1"}
