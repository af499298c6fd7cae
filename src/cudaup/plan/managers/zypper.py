"""SLES and openSUSE Leap."""

from cudaup.plan.actions import Action, Call, Packages, Spec, call, sh
from cudaup.plan.managers.base import SignedRepository
from cudaup.plan.managers.dnf import Rpm

# Not "*nvidia*", which would hold back the distro's kernel-firmware-nvidia.
DRIVER = ("nvidia-*", "libnvidia-*", "libnvsdm*", "cuda-drivers*")
NO_DKMS = "On SLES, turn Package Hub on with SUSEConnect, then run again."


class Zypper(Rpm):
    def add(self, repository: SignedRepository) -> list[Action]:
        return [*super().add(repository), call("check_index", repository.url)]

    def options(self) -> list[str]:
        # zypper never moves a package to another vendor unasked, so no guard is needed.
        return ["autorefresh=1", "type=rpm-md"]

    def install(self, *specs: Spec) -> Packages:
        options = "--no-recommends --oldpackage --auto-agree-with-licenses"
        return Packages(f"zypper install {options}", specs)

    def reinstall(self, *names: str) -> Packages:
        packages = self.context.host.packages
        return self.install("--force", *(sh(f"{n}={packages[n].version}") for n in names))

    def exact(self, name: str, version: str = "$version") -> Spec:
        if "*" in version:
            return Call(f'"$(build_of "{version}" {name})"', f"{name} at {version}")
        return f'"{name}={version}"'

    def prepare_build(self) -> list[Action]:
        return [call("require_dkms", NO_DKMS)]

    def hold_driver(self) -> list[Action]:
        return [
            Call(f'{sh("refuse", names)} "> $version"', f'zypper addlock "{names} > $version"')
            for names in DRIVER
        ]
