"""The RHEL family, Fedora and Amazon Linux, and what they share with SUSE."""

from cudaup.plan.managers.base import Manager, Repository
from cudaup.plan.steps import sh

DRIVER = "nvidia-[!c]* nvidia-compute* kmod-nvidia* libnvidia-[!c]* libnvidia-cfg cuda-drivers*"


class Rpm(Manager):
    def add(self, repository: Repository) -> list[str]:
        mirror = self.context.request.mirror
        key_file = repository.key_url.rpartition("/")[2]
        add = sh("add_repository", repository.name, repository.url, key_file, *self.options())
        return [repository.get_key, f"mirrored={sh(mirror)} {add}" if mirror else add]

    def options(self) -> list[str]:
        """Further lines for a repository entry that cudaup writes."""
        return []

    def hold(self, label: str, names: list[str], version: str) -> list[str]:
        return [f'lock "{version}" {sh(*names)}']

    def build_tools(self) -> list[str]:
        return ["$(previous_parts)"] if self.context.host.machine.driver else []


class Dnf(Rpm):
    lock_plugin = "python3-dnf-plugin-versionlock"

    def options(self) -> list[str]:
        return [] if self.driver_is_nvidias else [f"exclude={DRIVER} dkms"]

    def install(self, *specs: str) -> str:
        return " ".join([f"transaction {self.platform.manager} install", *specs])

    def exact(self, name: str, version: str = "$version") -> str:
        return f'"{name}-{version}"'

    def prepare_driver(self) -> list[str]:
        if not self.row.get("epel"):
            return []
        epel, major = self.context.names["epel"], self.platform.version
        package = epel["package"].get(self.context.host.machine.os.id, "epel-release")
        commands = [sh("release_package", package.format(major=major))]
        if not package:
            latest = f"{epel['url']}/epel-release-latest-{major}.noarch.rpm"
            commands = [
                sh("get_key", f"{epel['url']}/RPM-GPG-KEY-EPEL-{major}", epel["keys"][major]),
                "import_key",
                sh("release_package", epel["archived"].get(major, latest)),
            ]
        return [
            "if ! has_dkms; then",
            *commands,
            "unless_preflight " + self.install('"$package"'),
            sh("require_dkms", "Turn EPEL on, then run again."),
            "fi",
        ]

    def build_tools(self) -> list[str]:
        # Left to itself, dkms takes the newest kernel-devel-matched, and with it half a kernel.
        kernels = self.context.host.kernels
        wanted = [("devel-matched", kernels[-1])]
        wanted += [(part, kernel) for part in self.row.get("kernel", []) for kernel in kernels]
        names = (self.headers(kernel).replace("devel", part, 1) for part, kernel in wanted)
        return [f"$({sh('available', *names)})", *super().build_tools()]

    def hold_driver(self) -> list[str]:
        choice = self.context.stack.driver
        stream = f"{choice.branch}-{'open' if choice.module == 'open' else 'dkms'}"
        return [
            *([sh("enable_stream", stream)] if self.row.get("streams") else []),
            *self._plugin(),
            'lock "$version-*" $(driver_names)',
        ]

    def hold(self, label: str, names: list[str], version: str) -> list[str]:
        return [*self._plugin(), *super().hold(label, names, version)]

    def _plugin(self) -> list[str]:
        return [] if self.row.get("dnf5") else [self.install(self.lock_plugin)]


class Yum(Dnf):
    lock_plugin = "yum-plugin-versionlock"

    def build_tools(self) -> list[str]:
        return Rpm.build_tools(self)
