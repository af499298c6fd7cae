"""Bare Debian 12 to driver, toolkit, cuDNN and TensorFlow: by cudaup, then by hand. Needs the lab.

sudo .venv/bin/python benchmarks/install_time.py
"""

import re
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import driving
from lab import Lab

APT = "DEBIAN_FRONTEND=noninteractive apt-get -y"
DRIVER = "linux-headers-cloud-amd64 linux-headers-$(uname -r) nvidia-driver firmware-misc-nonfree"
# Debian's wiki, then TensorFlow's guide. cuDNN comes with the wheels.
BY_HAND = {
    "package lists": "sed -i 's/ main$/ main contrib non-free non-free-firmware/' "
    "/etc/apt/sources.list && apt-get update",
    "driver": f"{APT} install {DRIVER}",
    "toolkit": f"{APT} install nvidia-cuda-toolkit python3-venv",
    "TensorFlow": "python3 -m venv /opt/tf; /opt/tf/bin/pip install 'tensorflow[and-cuda]==2.15.1'",
    "import": "/opt/tf/bin/python -c 'import tensorflow'",
}
FLAGS = ("--tensorflow", "2.15", "--driver-source", "distro", "--source", "conda")


def bare_host(lab):
    """It counts the builds of its initramfs and the fetches of its package lists."""
    host = lab.host("12")
    host.put("/etc/initramfs/post-update.d/count", "#!/bin/sh\necho initramfs >>/count\n", 0o755)
    host.put("/etc/apt/apt.conf.d/count", 'APT::Update::Pre-Invoke {"echo lists >>/count";};\n')
    return host


def counts(host):
    words = (host.root / "count").read_text().split()
    return f"initramfs built {words.count('initramfs')} times, lists {words.count('lists')}"


def disk_mb(host):
    return int(host.run("du -smxc /usr /opt | tail -n 1", user="root").stdout.split()[0])


def download_mb(host, install):
    uris = host.run(f"{install} --print-uris -qq", user="root").stdout
    return sum(int(size) for size in re.findall(r"(?m)^'.*' \S+ (\d+)", uris)) / 1e6


def by_hand():
    with Lab() as lab:
        host, total = bare_host(lab), 0
        before = disk_mb(host)
        for name, command in BY_HAND.items():
            size = f", {download_mb(host, command):.0f} MB" if name == "driver" else ""
            start = time.monotonic()
            host.run(command, user="root", timeout=7200)
            total += (seconds := time.monotonic() - start)
            print(f"  {seconds:4.0f} s  {name}{size}", flush=True)
        print(f"by hand: {total:.0f} s, {disk_mb(host) - before} MB on disk; {counts(host)}")
        return total


def by_cudaup():
    with Lab() as lab:
        host = bare_host(lab)
        before, had = disk_mb(host), host.packages()
        start = last = time.monotonic()
        name = "facts and plan"
        with driving.start("cudaup", "apply", lab.inventory(host), "-y", *FLAGS) as run:
            for line in run.stderr:
                if step := re.match(r"\[host1\] (\S.*)", line):
                    print(f"  {time.monotonic() - last:4.0f} s  {name}", flush=True)
                    name, last = step[1], time.monotonic()
            answer = run.stdout.read()
        total = time.monotonic() - start
        print(f"  {start + total - last:4.0f} s  {name}")
        assert re.search(r"passed +tensorflow", answer) and "FAILED" not in answer, answer
        print(f"cudaup: {total:.0f} s, {disk_mb(host) - before} MB on disk; {counts(host)}")
        added = " ".join(name for name, v in host.packages().items() if had.get(name) != v)
        size = download_mb(host, f"apt-get update -qq; apt-get download {added}")
        print(f"its driver's download: {size:.0f} MB")
        return total


print(f"ratio: {by_cudaup() / by_hand():.2f}")
