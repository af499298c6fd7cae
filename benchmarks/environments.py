"""A first and a second PyTorch environment, beside uv alone.

    python benchmarks/environments.py [VERSION [ROUNDS]]

Each side starts with no cache. uv's side is `uv venv`, `uv pip install` and one `import torch`.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from uv import find_uv_bin


def seconds(*commands, **env):
    os.sync()
    start = time.monotonic()
    for command in commands:
        subprocess.run(command, check=True, capture_output=True, env=os.environ | env)
    return time.monotonic() - start


def megabytes(folder):
    return int(subprocess.check_output(["du", "-s", "-BMB", folder]).split(b"MB")[0])


def by_uv(folder, release):
    python, uv = folder / "venv/bin/python", find_uv_bin()
    return seconds(
        [uv, "venv", "--python", "/usr/bin/python3", folder / "venv"],
        [uv, "pip", "install", "--python", python, f"torch=={release}"],
        [python, "-c", "import torch"],
        UV_CACHE_DIR=str(folder / "cache"),
    )


def by_cudaup(prefix, release, name):
    flags = ["--torch", release, "--env", name, "--gpu", "A100", "--prefix", prefix]
    return seconds([sys.executable, "-m", "cudaup", "apply", "-y", *flags])


def one_round(release):
    with tempfile.TemporaryDirectory() as scratch:
        alone, prefix = Path(scratch, "uv"), Path(scratch, "gpu")
        uv = by_uv(alone, release)
        shutil.rmtree(alone)
        first, size = by_cudaup(prefix, release, "first"), megabytes(prefix)
        second, added = by_cudaup(prefix, release, "second"), megabytes(prefix) - size
    print(f"uv {uv:.1f} s; first {first:.1f} s, {size} MB; second {second:.1f} s, {added} MB more")
    return first / uv, second / uv


if __name__ == "__main__":
    release, rounds = [*sys.argv[1:], *("2.7.1", "3")[len(sys.argv) - 1 :]]
    ratios = zip(*(one_round(release) for _ in range(int(rounds))), strict=True)
    first, second = map(statistics.median, ratios)
    print(
        f"median against uv: first {first:.2f}, second {second:.2f}; load {os.getloadavg()[0]:.1f}"
    )
