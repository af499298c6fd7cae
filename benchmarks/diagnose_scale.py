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
from concurrent.futures import ProcessPoolExecutor
from pydoc_data.topics import topics

FAULT = b"\nNVRM: Xid (PCI:0000:41:00): 79, GPU has fallen off the bus.\n"
TRAINING = (
    "Mar 06 15:10:43 node-7 train[4121]: \x1b[32mINFO\x1b[0m torch step {} on cuda:0: loss {:.4f}, "
    "error rate 0.2, GPU memory not found to be full, nvidia driver version ok\n"
)
NEAR_MISSES = [
    "cuda error",
    "cuinit failed",
    "to load",
    "nvidia kernel module",
    "libcudnn.so version",
    "not found",
]

WORDS = sorted(set(re.findall(r"[a-z]+", random.__doc__ + json.__doc__)))
PROSE = re.findall(r"\S+", " ".join(topics.values()))

SHAPES = {
    "training log": lambda rng: "".join(TRAINING.format(n, rng.random()) for n in range(8000)),
    "lines of random words": lambda rng: lines(rng, WORDS),
    "lines of English": lambda rng: lines(rng, PROSE),
    "lines of one number": lambda rng: "\n".join(map(str, rng.sample(range(10**6), 150_000))),
    "lines with error codes": lambda rng: "".join(
        f"worker {rng.random()} error {rng.randrange(1000)}\n" for _ in range(30_000)
    ),
    "one line of base64": lambda rng: base64.b64encode(rng.randbytes(750_000)).decode(),
    "one line of near misses": lambda rng: " ".join(rng.choices(NEAR_MISSES, k=90_000)),
}


def lines(rng: random.Random, words: list[str]) -> str:
    return "\n".join(" ".join(rng.choices(words, k=20)) for _ in range(10_000))


def measure(shape: str, megabytes: int) -> tuple[float, float]:
    """CPU seconds and peak megabytes, with the fault in the middle of the log."""
    command = [sys.executable, "-m", "cudaup", "diagnose", "-", "--json"]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    rng = random.Random(0)
    blocks = [SHAPES[shape](rng).encode()[:1_000_000] for _ in range(min(megabytes, 20))]
    for number in range(megabytes + 1):
        child.stdin.write(FAULT if number == megabytes // 2 else blocks[number % len(blocks)])
    child.stdin.close()
    assert "gpu-fell-off-bus" in [each["id"] for each in json.load(child.stdout)["findings"]]
    usage = os.wait4(child.pid, 0)[2]
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


if __name__ == "__main__":
    for shape in SHAPES:
        for size in [int(word) for word in sys.argv[1:]] or (0, 10, 100):
            # A child's peak memory starts at its parent's, so each gets a fresh parent.
            with ProcessPoolExecutor(1) as pool:
                seconds, memory = pool.submit(measure, shape, size).result()
            print(f"{shape:24} {size:4} MB {seconds:7.2f} s {memory:5.0f} MB", flush=True)
