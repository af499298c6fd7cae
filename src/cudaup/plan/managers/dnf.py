"""The RHEL family, Fedora and Amazon Linux, and what they share with SUSE."""

import re
from dataclasses import replace

from cudaup.model.host import Kernel
from cudaup.plan.actions import Action, Call, Packages, Spec, call, sh
from cudaup.plan.managers.base import Manager, SignedRepository, get_key, if_available

DRIVER = "nvidia-[!c]* nvidia-compute* kmod-nvidia* libnvidia-[!c]* libnvidia-cfg cuda-drivers*"


class Rpm(Manager):
    def add(self, repository: SignedRepository) -> list[Action]:
        mirror, options = self.context.request.mirror, self.options()
        key_file = repository.key_url.rpartition("/")[2]
        add = sh("add_repository", repository.name, repository.url, key_file, *options)
        entry = " ".join([f"baseurl={repository.url}", "gpgcheck=1", *options])
        does = f"rpm --import {key_file}\n# reuse or repair the host's entry, or add one: {entry}"
        return [
            get_key(repository.key_url, *repository.fingerprints),
            Call(f"mirrored={sh(mirror)} {add}" if mirror else add, does),
        ]

    def options(self) -> list[str]:
        """Further lines for a repository entry that cudaup writes."""
        return []

    def hold(self, label: str, names: list[str], version: str) -> list[Action]:
        does = f"# versionlock {' '.join(names)} at {version}"
        return [Call(f'lock "{version}" {sh(*names)}', does)]

    def previous_parts(self) -> list[Spec]:
        return [Call("$(previous_parts)", "the previous driver's further packages, at $version")]

    def newest_kernel(self) -> Call:
        headers = self.headers(self.context.host.kernels[-1])
        separator = "=" if "=" in headers else "-"
        return call("newest_kernel", re.sub("(?<=-devel).*", "", headers), separator)


class Dnf(Rpm):
    versionlock_plugin = "python3-dnf-plugin-versionlock"

    def options(self) -> list[str]:
        return [] if self.driver_is_nvidias else [f"exclude={DRIVER} dkms"]

    def install(self, *specs: Spec) -> Packages:
        return Packages(f"{self.platform.manager} install", specs)

    def reinstall(self, *names: str) -> Packages:
        return Packages(f"{self.platform.manager} reinstall", tuple(map(sh, names)))

    def exact(self, name: str, version: str = "$version") -> Spec:
        return f'"{name}-{version}"'

    def prepare_build(self) -> list[Action]:
        # exclude=kernel* is there to keep kernels away, which the preflight sees to.
        return [Call("past_excludes=yes"), *(self._epel() if self.row.epel else [])]

    def _epel(self) -> list[Action]:
        epel, major = self.context.catalog.packages.epel, self.platform.version
        package = epel.package.get(self.context.host.machine.os.id, "epel-release")
        key: list[Action] = []
        if not package:
            latest = f"{epel.url}/epel-release-latest-{major}.noarch.rpm"
            package = epel.archived.get(major, latest)
            fingerprint = self.context.catalog.packages.epel_key(major)
            key.append(get_key(f"{epel.url}/RPM-GPG-KEY-EPEL-{major}", fingerprint))
            key.append(call("import_key", does=f"rpm --import RPM-GPG-KEY-EPEL-{major}"))
        package = package.format(major=major)
        install = replace(self.install('"$package"'), wrapper="unless_preflight")
        return [
            Call("if ! has_dkms; then", "# unless a repository already has dkms:"),
            *key,
            call("release_package", package, does=sh(f"package={package}")),
            install,
            call("require_dkms", "Turn EPEL on, then run again."),
            Call("fi"),
        ]

    def build_tools(self) -> list[Spec]:
        # Left to itself, dkms takes the newest kernel-devel-matched, and with it half a kernel.
        kernels = self.context.host.kernels
        wanted = [("devel-matched", kernels[-1])]
        wanted += [(part, kernel) for part in self.row.kernel for kernel in kernels]
        names = (self.headers(kernel).replace("devel", part, 1) for part, kernel in wanted)
        return [if_available(*names)]

    def required_for(self, kernel: Kernel) -> str:
        if not kernel.has_headers or "dkms" in self.context.host.programs:
            return super().required_for(kernel)
        matched = self.headers(kernel).replace("devel", "devel-matched", 1)
        return f'$([ -z "$(available kernel-devel-matched)" ] || {sh("echo", matched)})'

    def hold_driver(self) -> list[Action]:
        choice = self.context.stack.driver
        if choice.source != "nvidia":  # A repair of RPM Fusion's, say.
            return []
        stream = f"{choice.branch}-{'open' if choice.module == 'open' else 'dkms'}"
        enable = call("enable_stream", stream, does=f"dnf module enable nvidia-driver:{stream}")
        lock = Call('lock "$version-*" $(driver_names)', "# versionlock the driver at $version")
        # Precompiled modules have streams of their own.
        switches = not choice.in_place or self.context.host.driver_state.uses_dkms
        return [*([enable] if self.row.streams and switches else []), *self._plugin(), lock]

    def hold(self, label: str, names: list[str], version: str) -> list[Action]:
        return [*self._plugin(), *super().hold(label, names, version)]

    def _plugin(self) -> list[Action]:
        return [] if self.row.dnf5 else [self.install(self.versionlock_plugin)]


class Yum(Dnf):
    versionlock_plugin = "yum-plugin-versionlock"

    def build_tools(self) -> list[Spec]:
        return []
