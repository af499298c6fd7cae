#!/usr/bin/env python3
"""Runs the cudaup that this bundle holds, with no network: python3 BUNDLE/cudaup ARGUMENT...

Its first use installs cudaup into a virtual environment in this user's cache.
"""

import hashlib
import json
import os
import platform
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any, Dict, List

BUNDLE = Path(__file__).resolve().parent


def install(wheels: List[Dict[str, Any]], venv: Path) -> None:
    with tempfile.TemporaryDirectory(dir=str(venv.parent)) as scratch:
        for wheel in wheels:
            file = BUNDLE / "files" / wheel["sha256"]
            if not file.exists() or hashlib.sha256(file.read_bytes()).hexdigest() != file.name:
                sys.exit(
                    f"The bundle's file {wheel['name']} (files/{file.name}) is gone or damaged."
                )
            Path(scratch, wheel["name"]).symlink_to(file)
        found = list(Path(scratch).glob(f"uv-*linux*{platform.machine()}*.whl"))
        if sys.platform != "linux" or not found:
            sys.exit(f"The bundle has no cudaup for {sys.platform} on {platform.machine()}.")
        with zipfile.ZipFile(str(found[0])) as archive:
            name = next(name for name in archive.namelist() if name.endswith("scripts/uv"))
            uv = archive.extract(name, scratch)
        os.chmod(uv, 0o700)
        env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
        for words in (
            ["venv", "--clear", "--python", sys.executable, str(venv)],
            ["pip", "install", "--python", str(venv), "--no-index", "-f", scratch, "cudaup"],
        ):
            if subprocess.call([uv, "-q", "--no-config", "--no-cache", *words], env=env):
                sys.exit(
                    f"The bundle's cudaup does not install on Python {sys.version.split()[0]}."
                )


def main() -> None:
    try:
        wheels = json.loads((BUNDLE / "bundle.json").read_bytes())["cudaup"]
    except (OSError, ValueError, KeyError):
        sys.exit(f"{BUNDLE}/bundle.json is gone or damaged. Copy it again.")
    key = hashlib.sha256(repr((wheels, sys.executable, sys.version)).encode()).hexdigest()[:12]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cudaup")
    venv = cache / f"venv-{key}"
    if not (venv / ".complete").exists():
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        install(wheels, venv)
        (venv / ".complete").touch()
    python = str(venv / "bin/python")
    os.execv(python, [python, "-I", "-m", "cudaup", *sys.argv[1:]])


if __name__ == "__main__":
    main()
