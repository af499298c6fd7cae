"""Install, use, roll back and remove PyTorch environments on a machine with a GPU and no network.

    python benchmarks/install_gpu.py [FOLDER-OF-FURTHER-WHEELS]

The wheels are packed from the PyTorch that this Python has. ipykernel and pip, with what they
need, come from it too, or else from the folder.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path

from packaging.requirements import Requirement

COMPUTE = "import torch; x = torch.ones(64, 64, device='cuda'); print((x @ x).sum().item())"


def needed(*names):
    """The installed distributions of these names, and all that they need."""
    queue, seen, found = [Requirement(name) for name in names], set(), {}
    for each in queue:
        with suppress(PackageNotFoundError):
            found[distribution(each.name).name] = installed = distribution(each.name)
            for line in installed.requires or ():
                need = Requirement(line)
                extras = ({"extra": extra} for extra in ("", *each.extras))
                if (not need.marker or any(map(need.marker.evaluate, extras))) and line not in seen:
                    seen.add(line)
                    queue.append(need)
    return found.values()


def pack(folder, installed):
    tag = re.findall(r"Tag: (\S+)", installed.read_text("WHEEL"))[-1]
    name = f"{re.sub(r'[-.]+', '_', installed.name)}-{installed.version}-{tag}.whl"
    files = [
        file
        for file in installed.files
        if file.parts[0] != ".." and file.suffix != ".pyc" and file.locate().is_file()
        if file.name not in ("INSTALLER", "REQUESTED", "direct_url.json")
    ]
    with zipfile.ZipFile(folder / name, "w", strict_timestamps=False) as wheel:
        for file in files:
            if file.name == "RECORD" and file.parent.suffix == ".dist-info":
                wheel.writestr(str(file), "".join(map(_row, files)))
            else:
                wheel.write(file.locate(), str(file))


def _row(file):
    digest = f"{file.hash.mode}={file.hash.value}" if file.hash else ""
    return f'"{file}",{digest},{file.size or ""}\n'


def megabytes(folder):
    return int(subprocess.check_output(["du", "-sm", folder]).split()[0]) if folder.exists() else 0


def main(further=()):
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(8) as pool:
        wheels, prefix = Path(scratch, "wheels"), Path(scratch, "gpu")
        wheels.mkdir()
        names = ("torch", "numpy", "setuptools", "ninja", "ipykernel", "pip")
        list(pool.map(partial(pack, wheels), needed(*names)))
        links = ",".join([str(wheels), *map(os.path.abspath, further)])
        env = os.environ | {"UV_FIND_LINKS": links, "UV_OFFLINE": "1"}
        release = version("torch").partition("+")[0]

        def cudaup(*words):
            start, command = time.monotonic(), [sys.executable, "-m", "cudaup", *words]
            options = ["--prefix", prefix, "--json", *([] if words[0] == "verify" else ["-y"])]
            done = subprocess.run([*command, *options], env=env, capture_output=True, text=True)
            if done.returncode:
                sys.exit(f"{' '.join(words)} failed:\n{done.stderr[-3000:]}{done.stdout[-3000:]}")
            checks = json.loads(done.stdout)["hosts"][0].get("checks", ())
            seconds, size = time.monotonic() - start, megabytes(prefix)
            envs = sorted(path.name for path in prefix.glob("envs/*"))
            print(f"{' '.join(words)}: {seconds:.1f} s, {size} MB, environments {envs}")
            for check in (each for each in checks if "torch" in each["name"]):
                print(f"    {check['status']} {check['name']}: {check['detail']}", flush=True)

        cudaup("apply", "--torch", release)
        python = prefix / "envs/torch/bin/python"
        print("   ", subprocess.check_output([python, "-c", COMPUTE], text=True).strip())
        cudaup("apply", "--torch", release, "--env", "second")
        cudaup("rollback")
        cudaup("verify")
        cudaup("remove")
        print("left:", sorted(map(str, prefix.rglob("*"))))


if __name__ == "__main__":
    main(sys.argv[1:])
