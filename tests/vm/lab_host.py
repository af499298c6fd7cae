"""Boots a lab host's disk under a real kernel, for what a lab host may not do, such as mounting."""

import re
import subprocess
import time
from contextlib import contextmanager

from lab import LabError
from lab.cache import call, write

from .machine import BOOT_SECONDS

# The GPU stays pretended, but its device nodes are real ones, and the guest keeps all its rights.
BEFORE = """#!/bin/sh -e
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
/usr/lib/lab/real/modprobe -a virtio_net overlay
ip address add 10.0.2.15/24 dev eth0 && ip link set eth0 up
mknod -m 666 /dev/nvidia0 c 195 0
mknod -m 666 /dev/nvidiactl c 195 255
mknod -m 666 /dev/nvidia-uvm c 510 0
"""
KEEP_NODES = 'install() { case $* in *" /dev/nvidia"*) ;; *) command install "$@" ;; esac; }\n'


@contextmanager
def emulated(host, folder):
    """Power a Debian host off, and boot it in a VM that answers on its port and reaches nothing."""
    kernel, lab = host.kernel, host.root / "usr/lib/lab"
    host.run("apt-get clean; systemctl poweroff", "root", check=False)
    while not (host.root.parent / "off").exists():
        time.sleep(0.1)
    write(lab / "init", BEFORE + re.sub(r"setpriv \S+ \S+ ", "", (lab / "init").read_text()), 0o755)
    write(lab / "modules.sh", (lab / "modules.sh").read_text() + KEEP_NODES)
    write(host.root / "etc/ssh/sshd_config.d/vm.conf", "ListenAddress 10.0.2.15:22\n")
    call("mke2fs", "-qt", "ext4", "-d", host.root, folder / "disk", "6G")
    options = "root=/dev/vda rw init=/usr/lib/lab/init console=ttyS0 quiet net.ifnames=0"
    network = f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{host.port}-:22"
    command = [
        *("setpriv", "--pdeathsig", "KILL", "qemu-system-x86_64", "-nodefaults", "-accel", "tcg"),
        *("-cpu", "Nehalem", "-m", "2G", "-display", "none", "-serial", f"file:{folder}/console"),
        *("-kernel", host.root / f"boot/vmlinuz-{kernel}"),
        *("-initrd", host.root / f"boot/initrd.img-{kernel}"),
        *("-append", f"{options} no_timer_check mitigations=off", "-nic", network),
        *("-drive", f"if=virtio,cache=unsafe,format=raw,file={folder}/disk"),
        *("-device", "virtio-rng-pci"),
    ]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as qemu:
        try:
            deadline = time.monotonic() + BOOT_SECONDS
            while not host.boot_id():
                if time.monotonic() > deadline or qemu.poll() is not None:
                    console = (folder / "console").read_text(errors="replace")
                    raise LabError(f"the VM did not boot:\n{console[-3000:]}")
                time.sleep(3)
            host.run("systemctl is-system-running --wait", check=False)
            yield
        finally:
            qemu.kill()
            (folder / "disk").unlink()
