"""`--dry` on converged hosts over real SSH, beside bare ssh and Ansible. Needs the lab.

The hosts are names for one lab host, so its sshd and the facts script share this machine's cores.

sudo .venv/bin/python benchmarks/fleet_ssh.py
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from lab import Lab, Mirror
from stage import Stage

from cudaup import facts

BIN = Path(sys.executable).parent
# The state that a converged host is checked for: platform, GPU, driver, packages, files, framework.
TASKS = [
    {"setup": {"gather_subset": ["min"]}},
    {"package_facts": {}},
    {"shell": "grep -l 0x10de /sys/bus/pci/devices/*/vendor", "changed_when": False},
    {"slurp": {"src": "/sys/module/nvidia/version"}},
    {"command": "/opt/cudaup/cuda/bin/nvcc --version", "changed_when": False},
    {"stat": {"path": "/etc/profile.d/cudaup.sh"}},
    {"stat": {"path": "/opt/cudaup/envs/torch/bin/python"}},
]


def measure(name, command, env):
    """Wall time, and the CPU time and peak memory of the controller's processes."""
    start = time.monotonic()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=os.environ | env
        )
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        text = output.read()
    assert status == 0, text[-3000:]
    wall, cpu = time.monotonic() - start, usage.ru_utime + usage.ru_stime
    print(f"{name}: {wall:.1f} s, {cpu:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MB", flush=True)
    return SimpleNamespace(wall=wall, cpu=cpu, text=text)


def dry(lab, on, count):
    names = [SimpleNamespace(name=f"gpu{n}", port=on.host.port) for n in range(count)]
    inventory = lab.inventory(*names, data={"torch": "2.7", "cuda_mirror": mirror.url})
    on.host.run(": > /var/tmp/commands; chmod 666 /var/tmp/commands", user="root")
    log = on.host.root / "var/tmp/commands"
    ran = measure(
        f"--dry, {count} hosts", [BIN / "pyinfra", inventory, "deploy/cuda.py", "--dry"], on.env
    )
    assert ran.text.count("Nothing to change.") == 1 and f"{count} hosts" in ran.text, ran.text
    print(f"  remote commands a host: {len(log.read_text()) / count:g}")
    return ran


def bare_ssh(on, count):
    start = time.monotonic()
    with ThreadPoolExecutor(40) as pool:
        list(pool.map(lambda _: on.host.run("sh", input=facts.script(updates=True)), range(count)))
    print(f"bare ssh, {count} hosts: {(wall := time.monotonic() - start):.1f} s", flush=True)
    return wall


def ansible(on, count, folder):
    _, _, config, _, port, _ = on.host.ssh()
    login = f"ansible_host=127.0.0.1 ansible_port={port} ansible_user=admin"
    lines = (f"gpu{n} {login} ansible_python_interpreter=/usr/bin/python3\n" for n in range(count))
    Path(folder, "hosts").write_text("".join(lines))
    play = [{"hosts": "all", "gather_facts": False, "tasks": TASKS}]
    Path(folder, "check.yml").write_text(json.dumps(play))
    reuse = "-o ControlMaster=auto -o ControlPersist=20s"
    env = {
        "ANSIBLE_PIPELINING": "true",
        "ANSIBLE_FORKS": "8",
        "ANSIBLE_HOME": folder,
        "ANSIBLE_SSH_ARGS": f"-F {config} {reuse}",
    }
    command = [BIN / "ansible-playbook", "-i", f"{folder}/hosts", f"{folder}/check.yml"]
    return measure(f"Ansible, {count} hosts", command, env)


with Lab() as lab, Mirror() as mirror, tempfile.TemporaryDirectory() as folder:
    on = Stage.of(lab, mirror, folder, tools=["python3-apt"])
    on.succeeds("apply", "--torch", "2.7")
    on.host.put("/etc/ssh/sshd_config.d/many.conf", "MaxStartups 500\nMaxSessions 100\n")
    on.host.put("/etc/ssh/sshrc", "printf x >> /var/tmp/commands\n")
    on.host.run("systemctl reload ssh", user="root")
    print(f"wall time beside bare ssh: {dry(lab, on, 200).wall / bare_ssh(on, 200):.2f}")
    print(f"CPU beside Ansible: {dry(lab, on, 50).cpu / ansible(on, 50, folder).cpu:.3f}")
