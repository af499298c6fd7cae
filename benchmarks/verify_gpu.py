"""On a healthy GPU host: time verify, then induce faults and see which checks fail.

    python benchmarks/verify_gpu.py FOLDER

The host needs a toolkit in /usr/local/cuda, and cuDNN 9 and NCCL among the wheels of its
`python3`. Faults come from environment variables alone. FOLDER gets each raw answer.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cudaup.report.checks import check_lines
from cudaup.verification import Target, parse, script

RUNS = 5


def answer(target, **env):
    done = subprocess.run(
        ["sh"], input=script(target), env=os.environ | env, stdout=subprocess.PIPE, text=True
    )
    return done.stdout


def core_seconds(target, env):
    """By the clock, from the start of the script to the last of the core checks."""
    started, pipes = time.monotonic(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh"], env=os.environ | env, text=True, **pipes) as run:
        run.stdin.write(script(target))
        run.stdin.close()
        last = next(line for line in run.stdout if '"name": "cudnn-run"' in line)
        seconds = time.monotonic() - started
        run.stdout.read()
    assert '"passed"' in last
    return seconds


def first_on_path(folder):
    return {"LD_LIBRARY_PATH": f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")}


def faults(scratch, cudnn):
    stub, partial = scratch / "stub", scratch / "cudnn"
    stub.mkdir()
    (stub / "libcuda.so.1").symlink_to("/usr/local/cuda/lib64/stubs/libcuda.so")
    shutil.copytree(cudnn.parent, partial, ignore=shutil.ignore_patterns("libcudnn_cnn*"))
    return {
        "stub-library": first_on_path(stub),
        "hidden-devices": {"CUDA_VISIBLE_DEVICES": ""},
        "cudnn-sublibrary-missing": first_on_path(partial),
        "wrong-architecture": {"NVCC_APPEND_FLAGS": "-arch=sm_120"},
    }


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    target = Target(components=("nccl",))
    healthy = answer(target)
    (folder / "healthy.txt").write_text(healthy)
    report = parse(healthy)
    print(*check_lines(report), {check.name: check.seconds for check in report.checks}, sep="\n")
    cudnn = next(
        Path(path) for check in report.checks for path in check.libraries if "/libcudnn.so" in path
    )

    # With no framework to check, a run is little more than the checks being timed.
    bare = Target(pythons=("/usr/bin/python3",))
    times = [core_seconds(bare, first_on_path(cudnn.parent)) for _ in range(RUNS)]
    print(f"median {statistics.median(times):.2f} s, from {min(times):.2f} to {max(times):.2f}")

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        induced = faults(Path(scratch), cudnn)
        answers = pool.map(lambda env: answer(Target(), **env), induced.values())
        for name, output in zip(induced, answers, strict=True):
            (folder / f"{name}.txt").write_text(output)
            print(f"{name}:")
            for check in parse(output).failures:
                print(f"  {check.name} [{check.cause}] {check.detail}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
