"""A first PyTorch environment, the same `apply` again, and a second environment, beside uv alone.

    python benchmarks/environments.py [VERSION [ROUNDS]]

Each side starts with no cache. uv's side is `uv venv`, `uv pip install` and one `import torch`.
The sides take turns to go first. Nothing is deleted until the end, since ext4 is slow to make
files just after it has deleted many, so each round takes 11 GB.
"""

import os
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


def seconds_less_verification(command):
    """Verification starts at its line of progress, and ends at the line that comes next."""
    start, verifying = time.monotonic(), 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as run:
        for line in run.stdout:
            if line.endswith(b"Verifying\n"):
                began = time.monotonic()
                run.stdout.readline()
                verifying = time.monotonic() - began
    assert verifying and run.returncode == 0
    return time.monotonic() - start - verifying


def megabytes(folder):
    return int(subprocess.check_output(["du", "-s", "-BMB", folder]).split(b"MB")[0])


def by_uv(folder, release):
    python, uv = folder / "venv/bin/python", find_uv_bin()
    total = seconds(
        [uv, "venv", "--python", "/usr/bin/python3", folder / "venv"],
        [uv, "pip", "install", "--python", python, f"torch=={release}"],
        [python, "-c", "import torch"],
        UV_CACHE_DIR=str(folder / "cache"),
    )
    return {"uv, s": total}


def by_cudaup(folder, release):
    prefix = folder / "gpu"
    flags = ["--torch", release, "--gpu", "A100", "--prefix", prefix]
    apply = [sys.executable, "-m", "cudaup", "apply", "-y", *flags]
    first, size = seconds(apply), megabytes(prefix)
    return {
        "first, s": first,
        "again, s": statistics.median(seconds_less_verification(apply) for _ in range(3)),
        "second, s": seconds([*apply, "--env", "second"]),
        "second adds, MB": megabytes(prefix) - size,
    }


def one_round(folder, release, sides):
    figures = {name: value for side in sides for name, value in side(folder, release).items()}
    figures["first / uv"] = figures["first, s"] / figures["uv, s"]
    figures["second / uv"] = figures["second, s"] / figures["uv, s"]
    show("round", figures)
    return figures


def show(title, figures):
    text = "; ".join(f"{name} {value:.2f}" for name, value in sorted(figures.items()))
    print(f"{title}: {text}; load {os.getloadavg()[0]:.1f}", flush=True)


def main(release="2.7.1", count="3"):
    orders = [(by_uv, by_cudaup), (by_cudaup, by_uv)]
    with tempfile.TemporaryDirectory() as scratch:
        rounds = [
            one_round(Path(scratch, str(n)), release, orders[n % 2]) for n in range(int(count))
        ]
    show("median", {name: statistics.median(each[name] for each in rounds) for name in rounds[0]})


if __name__ == "__main__":
    main(*sys.argv[1:])
