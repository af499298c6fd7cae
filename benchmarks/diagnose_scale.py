"""Time and peak memory of `cudaup diagnose -` on logs of several shapes and sizes.

Usage: python benchmarks/diagnose_scale.py [MEGABYTES ...]
"""

import base64
import json
import os
import random
import re
import subprocess
import sys

FAULT = b"\nNVRM: Xid (PCI:0000:41:00): 79, GPU has fallen off the bus.\n"
TRAINING = (
    "Mar 06 15:10:43 node-7 train[4121]: \x1b[32mINFO\x1b[0m torch step {} on cuda:0: loss {:.4f}, "
    "error rate 0.2, GPU memory not found to be full, nvidia driver version ok\n"
)
NEAR_MISSES = (
    b"cuda error cuinit failed to load nvidia kernel module libcudnn.so version not found "
)


WORDS = sorted(set(re.findall(r"[a-z]+", random.__doc__ + json.__doc__)))


def megabyte(shape: str, rng: random.Random) -> bytes:
    if shape == "training log":
        data = "".join(TRAINING.format(n, rng.random()) for n in range(8000)).encode()
    elif shape == "lines of random words":
        data = "\n".join(" ".join(rng.choices(WORDS, k=20)) for _ in range(10_000)).encode()
    elif shape == "one line of base64":
        data = base64.b64encode(rng.randbytes(750_000))
    else:
        data = NEAR_MISSES * 15_000
    return data[:1_000_000]


def measure(shape: str, megabytes: int) -> tuple[float, float]:
    """CPU seconds and peak megabytes. The fault comes last, so all of the log has to be read."""
    command = [sys.executable, "-m", "cudaup", "diagnose", "-", "--json"]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    rng = random.Random(0)
    blocks = [megabyte(shape, rng) for _ in range(min(megabytes, 10))]
    for number in range(megabytes):
        child.stdin.write(blocks[number % 10])
    child.stdin.write(FAULT)
    child.stdin.close()
    assert json.load(child.stdout)["findings"][0]["id"] == "gpu-fell-off-bus"
    usage = os.wait4(child.pid, 0)[2]
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


if __name__ == "__main__":
    for shape in (
        "training log",
        "lines of random words",
        "one line of base64",
        "one line of near misses",
    ):
        for size in [int(word) for word in sys.argv[1:]] or (0, 10, 100):
            seconds, memory = measure(shape, size)
            print(f"{shape:24} {size:4} MB {seconds:7.2f} s {memory:5.0f} MB", flush=True)
