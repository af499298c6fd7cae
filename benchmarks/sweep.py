"""Really install each release into a prefix, verify it, delete it, and print a Markdown table.

python benchmarks/sweep.py                      # all of them
python benchmarks/sweep.py tensorflow=2.15 jax=latest
"""

import argparse
import gzip
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

from packaging.version import Version

from cudaup import catalog, facts
from cudaup.artifacts.tools import Tool

# From PyTorch 2.0 on a step is compiled for the CPU, and before that scripted.
TORCH_BUILDS = """
import torch, torch.utils.cpp_extension
torch.utils.cpp_extension.verify_ninja_availability()
if hasattr(torch, "compile"):
    step = torch.compile(lambda x: x - x.cos(), fullgraph=True)
else:
    step = torch.jit.CompilationUnit("def step(x):\\n    return x - x.cos()\\n").step
assert step(torch.zeros(3)).numpy().tolist() == [-1, -1, -1]
"""


def releases():
    def minors(name, oldest):
        known = {Version(each).release[:2] for each in catalog.load().versions(name)}
        return [f"{name}={a}.{b}" for a, b in sorted(known) if (a, b) >= oldest]

    return [*minors("tensorflow", (1, 13)), *minors("torch", (1, 0)), "jax=0.4", "jax=latest"]


def cudaup(command, environment, framework):
    run = subprocess.run(
        [sys.executable, "-m", "cudaup", *command], capture_output=True, env=environment
    )
    if run.returncode == 2:
        sys.exit(run.stderr.decode())
    host = json.loads(run.stdout)["hosts"][0]
    checks = (check for check in host.get("checks", ()) if check["name"] == framework)
    return run, host, next(checks, None)


@cache
def stub_driver(caches):
    program, known = Path(caches, "micromamba"), catalog.load()
    file, _ = Tool("micromamba", facts.local(known).machine, known).file(compressed=True)
    program.write_bytes(gzip.decompress(file.read_bytes()))
    program.chmod(0o755)
    create = [program, "create", "-qy", "-r", caches, "-p", f"{caches}/stub", "-c", "conda-forge"]
    subprocess.run([*create, "cuda-driver-dev=12.2"], check=True, env=os.environ | {"HOME": caches})
    Path(caches, "libcuda.so.1").symlink_to(next(Path(caches, "stub").rglob("stubs/libcuda.so")))
    return caches


def misread(host, name):
    """What the environment's own files say against it, or against the catalog's architectures."""
    check = next(check for check in host["checks"] if check["name"] == f"binaries@{name}")
    if problems := [each for each in check["binaries"]["problems"] if not each["latent"]]:
        return problems[0]["detail"]
    framework = host["stack"]["frameworks"][0]
    package = next(each for each in check["binaries"]["packages"] if each["name"].startswith(name))
    # Code for one model alone, such as 9.0a, is a few special kernels, and is not in the catalog.
    read = re.findall(r"(\d+\.\d)(\+|(?= |$))", package["kernels"])
    read = " ".join(map("".join, read))
    for build in catalog.load().builds(name):
        wanted = (framework["version"].partition("+")[0], framework["variant"], "x86_64")
        if (str(build.version), build.variant, build.arch) == wanted and str(build.archs) != read:
            return f"the wheel has {read}, and the catalog {build.archs}"
    return None


def install(release, caches, then):
    name, version = release.split("=", 1)
    with tempfile.TemporaryDirectory(dir=caches) as prefix:
        command = ["apply", f"--{name}", version, "--gpu", "T4", "--prefix", prefix, "-y", "--json"]
        # Most releases share a toolkit or a Python with their neighbours.
        environment = os.environ | {"CONDA_PKGS_DIRS": f"{caches}/conda"}
        run, host, check = cudaup(command, environment, name)
        if check and check["status"] == "skipped":
            # It is linked to the driver. NVIDIA's link-time stub lets it be imported without one.
            environment["LD_LIBRARY_PATH"] = stub_driver(caches)
            check = cudaup(["verify", "--prefix", prefix, "--json"], environment, name)[2]
        python = f"{prefix}/envs/{name}/bin/python"
        if then and host["ok"]:
            subprocess.run([*then, python, release], stdout=sys.stderr)
        if name == "torch" and host["ok"]:
            own_cache = os.environ | {"TORCHINDUCTOR_CACHE_DIR": f"{prefix}/inductor"}
            built = subprocess.run(
                [python, "-c", TORCH_BUILDS], capture_output=True, text=True, env=own_cache
            )
            if built.returncode:
                return False, [release, "", "", "", "", f"FAILED: {built.stderr.splitlines()[-1]}"]
    if not (host["ok"] and check and check["status"] == "passed"):
        print(run.stderr.decode()[-3000:], check and check["evidence"], file=sys.stderr)
        return False, [release, "", "", "", "", f"FAILED: {host['error']}"]
    if wrong := misread(host, name):
        return False, [release, "", "", "", "", f"FAILED: {wrong}"]
    stack, framework = host["stack"], host["stack"]["frameworks"][0]
    versions = [framework[key] for key in ("python", "cuda", "cudnn")]
    result = "loads, compiles" if name == "torch" else "loads"
    return True, [f"{name} {framework['version']}", *versions, stack["source"], result]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("releases", nargs="*", default=releases())
    parser.add_argument(
        "--then", type=shlex.split, help="a command to run with each Python's path and release"
    )
    options = parser.parse_args()
    print("| Release | Python | CUDA | cuDNN | From | Result |\n|---|---|---|---|---|---|")
    passed, start = [], time.monotonic()
    with tempfile.TemporaryDirectory(prefix="cudaup-sweep-") as caches:
        for release in options.releases:
            ok, row = install(release, caches, options.then)
            passed.append(ok)
            print("|", " | ".join(row), "|", flush=True)
    minutes = (time.monotonic() - start) / 60
    print(f"\n{sum(passed)} passed, {len(passed) - sum(passed)} failed in {minutes:.0f} minutes")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
