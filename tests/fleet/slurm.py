"""A cluster of lab hosts with Debian's Slurm. The first host is also its controller."""

from lab.host import free_port

PACKAGES = ("munge", "slurm-client", "slurmctld", "slurmd")
# Each daemon binds its own name's address, which on a lab host is this one, on loopback.
ADDRESS = "127.0.1.1"
SETTINGS = """ClusterName=lab
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
JobCompType=jobcomp/filetxt
JobCompLoc=/var/lib/slurm/slurmctld/jobs
MinJobAge=3600
PartitionName=gpu Nodes=ALL Default=YES
"""
# It holds the GPU, as a CUDA process does, until it is told to end.
JOB = """#!/bin/sh -e
. /usr/lib/lab/modules.sh
add_users nvidia_uvm 1
until [ -e /run/end-job ]; do nvidia-smi -L; sleep 1; done
add_users nvidia_uvm -1
"""


class Cluster:
    def __init__(self, lab, size):
        self.hosts = [
            lab.host(distro="ubuntu-24.04", tools=PACKAGES, gpu_answers=True) for _ in range(size)
        ]
        self.head = self.hosts[0]
        lines = [f"SlurmctldHost={self.head.name}({ADDRESS})", f"SlurmctldPort={free_port()}"]
        lines += [
            f"NodeName={self.node(host)} NodeHostname={host.name} NodeAddr={ADDRESS} "
            f"Port={free_port()}"
            for host in self.hosts
        ]
        for host in self.hosts:
            host.put("/etc/slurm/slurm.conf", "\n".join([*lines, SETTINGS]))
            # Nothing here uses cgroups, but version 2's plugin will not load beside version 1.
            host.put("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n")
            daemons = "slurmctld slurmd" if host is self.head else "slurmd"
            host.run(f"systemctl restart {daemons}", "root")
            if host is not self.head:
                host.run("systemctl mask --now slurmctld", "root")

    @staticmethod
    def node(host):
        """Its name in Slurm, which need not be its hostname."""
        return f"gpu-{host.name}"

    def run(self, command, **options):
        return self.head.run(command, "root", **options).stdout.strip()

    def states(self):
        """Each host's state and reason, by its name in the inventory."""
        rows = (line.split(" ", 2) for line in self.run("sinfo -hN -o '%n %T %E'").splitlines())
        return {name: (state.rstrip("*"), reason) for name, state, reason in rows}

    def submit(self, host):
        return self.run(f"sbatch --parsable -o /dev/null -w {self.node(host)}", input=JOB)

    def job_state(self, job):
        return self.run(f"squeue -h -t all -j {job} -o %T")
