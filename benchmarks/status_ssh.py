"""`cudaup status` on 200 hosts of five kinds, beside bare ssh. Needs the lab.

The hosts are 40 names for each of five lab hosts, which share this machine's cores.

sudo .venv/bin/python benchmarks/status_ssh.py
"""

import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import driving
from lab import Lab, Mirror
from stage import Stage

from cudaup import facts
from cudaup.deploy.direct import PARALLEL

DRIVER_ONLY = ("--cuda", "none", "--driver")
KINDS = (
    ({"gpus": ["2330"] * 8}, ("--torch", "2.7")),
    ({}, (*DRIVER_ONLY, "580.95.05")),  # It has an update.
    ({"gpus": ["20b0"] * 4}, (*DRIVER_ONLY, "570")),  # Its branch has ended.
    ({"gpus": ["2204"]}, (*DRIVER_ONLY, "580")),  # It is given a fault.
    ({"distro": "rocky-9"}, (*DRIVER_ONLY, "580")),
)


def timed(name, function):
    start, result = time.monotonic(), function()
    seconds = time.monotonic() - start
    print(f"{name}: {seconds:.1f} s, at a load of {os.getloadavg()[0]:.0f}", flush=True)
    return seconds, result


def bare_ssh(hosts):
    probe = facts.script(updates=True)
    with ThreadPoolExecutor(PARALLEL) as pool:
        answers = pool.map(lambda host: host.run("sh", "guest", check=False, input=probe), hosts)
        return sum(bool(answer.returncode) for answer in answers)


with Lab() as lab, Mirror() as mirror, tempfile.TemporaryDirectory() as folder:
    hosts = []
    for kind, flags in KINDS:
        on = Stage.of(lab, mirror, folder, **kind)
        on.apply(*flags)
        on.host.put("/etc/ssh/sshd_config.d/many.conf", "MaxStartups 500\n")
        on.host.run("systemctl reload ssh", "root")
        hosts += [on.host] * 40
    mismatch = "echo 580.95.05 >/run/lab/sys/module/nvidia/version; rm -f /run/cudaup/driver"
    hosts[120].run(mismatch, "root")
    names = (SimpleNamespace(name=f"gpu{n:03}", port=host.port) for n, host in enumerate(hosts))
    inventory = lab.inventory(*names, user="guest")
    ours, ran = timed("cudaup status", lambda: driving.cudaup("status", inventory))
    bare, failed = timed("bare ssh", lambda: bare_ssh(hosts))
    print(f"{ran.stdout}{len(ran.stdout.splitlines())} lines, in {ours / bare:.2f} of the time")
    print(f"bare ssh failed on {failed} hosts")
