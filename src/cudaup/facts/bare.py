"""The facts of a described machine: a fresh install, with its usual kernel."""

import re

from cudaup.catalog import Catalog
from cudaup.model.host import Host, Kernel, Package
from cudaup.model.layout import Layout
from cudaup.model.machine import Machine


def bare_host(machine: Machine, prefix: str | None, catalog: Catalog) -> Host:
    platform = catalog.platform(machine.os)
    release = machine.kernel or (platform.kernel if platform else "")
    if machine.arch == "aarch64":
        release = release.replace("amd64", "arm64").replace("x86_64", "aarch64")
    flavour = re.sub(r"^.*?-(?=[a-z])", "", release)
    is_apt = platform and platform.manager == "apt"
    return Host(
        machine,
        Layout(prefix, system_wide=False) if prefix else Layout(),
        kernels=(Kernel(release),),
        packages={f"linux-image-{flavour}": Package(release)} if is_apt else {},
        programs=frozenset({"xz", "bzip2", "gpgv", "libxml2"}),
        nvlink5=machine.nvswitch and any(gpu.capability.major >= 10 for gpu in machine.gpus),
    )
