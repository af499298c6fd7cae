"""On an idle GPU host whose `python3` has PyTorch: time `--deep`, and verify beside a job.

python benchmarks/verify_deep.py
"""

import json
import subprocess
import sys
import time

PYTORCH = """
import torch
def seconds(work):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _ in range(10): work()
    start.record()
    for _ in range(50): work()
    end.record(); end.synchronize()
    return start.elapsed_time(end) / 1000 / 50
x, y = (torch.empty(1 << 30, dtype=torch.uint8, device="cuda") for _ in range(2))
a, b = (torch.randn(8192, 8192, dtype=torch.bfloat16, device="cuda") for _ in range(2))
copy, product = seconds(lambda: y.copy_(x)), seconds(lambda: a @ b)
print(f"PyTorch: {2 * 2**30 / copy / 1e9:.0f} GB/s, {2 * 8192**3 / product / 1e12:.0f} TFLOP/s")
"""
JOB = """
import sys, torch
torch.ones(1, device="cuda").sum().item()
held = torch.ones(torch.cuda.mem_get_info()[0] - (int(sys.argv[1]) << 20), dtype=torch.uint8, device="cuda")
print(flush=True)
sys.stdin.read()
assert held[-1].item() == 1
"""  # noqa: E501


def verify(*flags):
    started = time.monotonic()
    command = [sys.executable, "-m", "cudaup", "verify", "--deep", "--json", *flags]
    run = subprocess.run(command, stdout=subprocess.PIPE)
    checks = {check["name"]: check for check in json.loads(run.stdout)["hosts"][0]["checks"]}
    print(f"verify --deep {' '.join(flags)}: status {run.returncode}", end=" ")
    print(f"in {time.monotonic() - started:.1f} s")
    for name, check in checks.items():
        if check["status"] == "failed" or name in (
            "kernel",
            "torch-run",
            "memory",
            "bandwidth",
            "matmul",
        ):
            print(f"  {check['status']} {name}, {check['seconds']:.1f} s: {check['detail']}")


subprocess.run(["python3", "-c", PYTORCH], check=True)
verify()
for megabytes in ("200", "2300"):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["python3", "-c", JOB, megabytes], **pipes) as job:
        job.stdout.readline()
        print(f"Beside a job that leaves {megabytes} MB free:")
        verify()
    print(f"  the job ended with status {job.returncode}", flush=True)
