"""Hosts that got their driver from someone else, and the ways in which they break."""

from dataclasses import dataclass

from lab.cache import write
from lab.repos import distros, parts
from lab.repos.package import Link, as_bytes, mode, script
from stage import Stage

OLD, NEW = "580.95.05", "580.178.04"
APT = "DEBIAN_FRONTEND=noninteractive apt-get -qy --no-install-recommends"
# What the real one does: by its log, itself early on, and then the linker's cache.
UNINSTALLER = script(
    "sed -n 's/^[01]: //p' /var/lib/nvidia/log | xargs rm -f",
    "rm -r /var/lib/nvidia",
    "depmod -a; ldconfig",
)


@dataclass
class Inherited:
    """Its commands leave the toolkit out, unless told otherwise."""

    on: Stage
    distro: str
    repository: str

    @classmethod
    def of(cls, stage, mirror, distro, **hardware):
        name = distros.DISTROS[distro].nvidia
        self = cls(stage(distro=distro, **hardware), distro, mirror.repository(name))
        if self.apt:
            keyring = "cuda-keyring_1.1-1_all.deb"
            self.sh(f"cd /tmp; curl -sO {self.repository}/{keyring}; dpkg -i {keyring}")
            self.sh("apt-get update")
        else:
            folder = "zypp/repos.d" if "suse" in distro else "yum.repos.d"
            self.sh(f"cd /etc/{folder}; curl -sO {self.repository}/cuda-{name}.repo")
            self.sh(f"rpm --import {self.repository}/D42D0685.pub")
        return self

    @property
    def host(self):
        return self.on.host

    @property
    def apt(self):
        return "ubuntu" in self.distro

    @property
    def next_kernel(self):
        return distros.DISTROS[self.distro].kernels[1]

    @property
    def library_folder(self):
        return "/usr/lib/x86_64-linux-gnu" if self.apt else "/usr/lib64"

    def sh(self, command, check=True):
        return self.host.run(f"set -e; {command}", user="root", check=check).stdout.strip()

    def install(self, version=OLD, *more, module="open"):
        """As NVIDIA's guide has it, at one version."""
        branch = parts.branch(version)
        if self.apt:
            pin = f"Package: *nvidia* cuda-drivers*\nPin: version {version}-*\nPin-Priority: 1001\n"
            self.host.put("/etc/apt/preferences.d/0", pin)
            dkms = f"nvidia-dkms-{branch}" + ("-open" if module == "open" else "")
            daemon = "nvidia-persistenced" if branch >= 580 else f"nvidia-compute-utils-{branch}"
            names = f"{dkms} nvidia-utils-{branch} {daemon} {' '.join(more)}"
            self.sh(f"{APT} --allow-downgrades install {names}; rm /etc/apt/preferences.d/0")
            return
        kernel = distros.DISTROS[self.distro].kernels[0]
        stream, kmod = ("open", "open") if module == "open" else ("dkms", "latest")
        self.sh(
            f"dnf -qy install epel-release; dnf -qy module reset nvidia-driver; "
            f"dnf -qy module enable nvidia-driver:{branch}-{stream}; "
            f"dnf -qy install kernel-devel-matched-{kernel} nvidia-driver-cuda-{version} "
            f"kmod-nvidia-{kmod}-dkms-{version} {' '.join(more)}"
        )

    def install_runfile(self, version=OLD):
        """The files and the log that nvidia-installer leaves, with a module for this kernel."""
        folder = f"/usr/lib/modules/{self.host.kernel}/kernel/drivers/video"
        files = {
            "/usr/bin/nvidia-uninstall": UNINSTALLER,
            **parts.libcuda(self.library_folder, version),
            **parts.nvml(self.library_folder, version),
            **parts.smi(version),
            **parts.modules(folder, version, is_open=True),
        }
        log = f"1.0-{version.replace('.', '')} ({version})\nNVIDIA Accelerated Graphics Driver\n"
        for path, content in files.items():
            file = self.host.root / path[1:]
            if isinstance(content, Link):
                file.unlink(missing_ok=True)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.symlink_to(content.target)
                log += f"0: {path}\n{content.target}\n"
            else:
                write(file, as_bytes(content), mode(content))
                log += f"1: {path}\n0\n"
        write(self.host.root / "var/lib/nvidia/log", log, 0o600)
        self.sh("depmod -a; ldconfig")

    def load(self):
        self.sh("modprobe nvidia-uvm")

    def new_kernel_without_headers(self):
        name = f"linux-image-{self.next_kernel}" if self.apt else f"kernel-{self.next_kernel}"
        self.sh(f"{APT if self.apt else 'dnf -qy'} install {name}")

    def interrupted_upgrade(self, version=NEW):
        """Some of the new packages are in, and the old ones are still there."""
        if self.apt:
            branch = parts.branch(version)
            names = (f"libnvidia-compute-{branch}", f"nvidia-kernel-source-{branch}-open")
            specs = " ".join(f"'{name}={version}-*'" for name in names)
            self.sh(f"cd /tmp; apt-get -q download {specs}; dpkg --unpack *_{version}-*.deb")
            return
        self.sh(
            f"cd /tmp; dnf -q download libnvidia-ml-{version} nvidia-driver-cuda-libs-{version}; "
            "rpm -i --nodeps --replacefiles --noscripts *.rpm"
        )

    def faults(self):
        return self.on.succeeds("plan", "--cuda", "none")["faults"]

    def apply(self, *flags):
        return self.on.succeeds("apply", "--cuda", "none", *flags)

    def error(self, *flags):
        ran = self.on.cudaup("apply", "--cuda", "none", *flags)
        assert ran.status == 1, ran
        return ran.hosts[self.host.name]["error"]

    def assert_sound(self, version):
        """After a further reboot."""
        self.host.reboot()
        plan = self.on.succeeds("plan", "--cuda", "none")
        assert (plan["faults"], plan["steps"]) == ([], [])
        assert self.on.loaded == version
        checks = {check["name"]: check["status"] for check in self.on.succeeds("verify")["checks"]}
        assert checks["kernel"] == "passed"
