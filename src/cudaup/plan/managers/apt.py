"""Debian and Ubuntu."""

import re

from cudaup.plan.managers.base import Manager, Repository, write
from cudaup.plan.steps import sh

# The path that NVIDIA's own keyring package uses. Were that installed later beside an entry with
# another Signed-By, apt would stop working.
KEYRING = "/usr/share/keyrings/cuda-archive-keyring.gpg"
DRIVER = (
    "*nvidia* cuda-drivers* libcuda1* libcudadebugger* libnvcuvid* libnvoptix* libnvsdm* "
    "libxnvctrl* *nvidia*:i386 libcuda1:i386 libnvcuvid1:i386"
)
PREFERENCES = "/etc/apt/preferences.d"
GUARD = f"{PREFERENCES}/00-cudaup-guard"


class Apt(Manager):
    format = "deb"
    dev = "dev"
    compiler = "g++"
    library_folder = "/usr/lib/{arch}-linux-gnu"

    def add(self, repository: Repository) -> list[str]:
        entry = write(
            f"/etc/apt/sources.list.d/cudaup-{repository.name}.list",
            f"deb [signed-by=$(at {KEYRING})] {repository.url}/ /",
        )
        guard = write(
            GUARD,
            *_pin("*nvidia-container*", "release l=NVIDIA CUDA", 500),
            *_pin(f"{DRIVER} dkms", "release l=NVIDIA CUDA", -1),
        )
        return [
            f"if ! {sh('reuse_repository', repository.url)}; then",
            repository.get_key,
            f'put {KEYRING} <"$key.gpg"',
            entry,
            *([] if self.driver_is_nvidias else [guard]),
            "fi",
            *([f"drop {GUARD}"] if self.driver_is_nvidias else []),
            "refresh",
        ]

    def prepare_driver(self) -> list[str]:
        if "components" not in self.row:
            return ["refresh"]
        from_distro = self.context.stack.driver.source == "distro"
        components = self.row["components"] if from_distro else "contrib"
        return [f"enable_components {self.platform.codename} {components}"]

    def install(self, *specs: str) -> str:
        options = "-y --no-install-recommends --allow-downgrades"
        return " ".join(["transaction apt-get install", options, *specs])

    def exact(self, name: str, version: str = "$version") -> str:
        # The driver's pin picks its version, for dependencies as well.
        return name if version == "$version" else sh(f"{name}={_glob(version)}")

    def hold_driver(self) -> list[str]:
        choice = self.context.stack.driver
        path = f"{PREFERENCES}/01-cudaup-driver"
        if choice.source == "nvidia":
            return [write(path, *_pin(DRIVER, "version /^([0-9]+:)?$version(-|\\$)/", 1001))]
        # The distro's own updates of the branch carry its security fixes and signed modules.
        return [
            write(
                path,
                *_pin("*nvidia-container*", "release l=NVIDIA CUDA", 500),
                *_pin(DRIVER, "release l=NVIDIA CUDA", -1),
                *_pin(DRIVER, f"version {choice.version or f'{choice.branch}.'}*", 1001),
            )
        ]

    def hold(self, label: str, names: list[str], version: str) -> list[str]:
        pin = _pin(" ".join(names), f"version {_glob(version)}", 1001)
        return [write(f"{PREFERENCES}/02-cudaup-{label}", *pin)]

    def kernel_flavours(self) -> list[str]:
        images = (
            re.fullmatch(r"linux-image-([a-z].*)", name) for name in self.context.host.packages
        )
        names = [image[1] for image in images if image]
        return [name for name in names if not re.match("unsigned|extra|uc-", name)]

    def build_tools(self) -> list[str]:
        compilers = {kernel.compiler for kernel in self.context.host.kernels if kernel.compiler}
        headers = [f"linux-headers-{flavour}" for flavour in self.kernel_flavours()]
        # A mainline or vendor kernel has no such packages, and brings its own.
        optional = [f"$({sh('available', *sorted(compilers), *headers)})"]
        return [*self.row.get("needs", []), *(optional if compilers or headers else [])]


def _glob(version: str) -> str:
    """apt drops one closing star before it matches a version against a pattern."""
    return version + "*" * ("*" in version[:-1] and version.endswith("*"))


def _pin(packages: str, pin: str, priority: int) -> list[str]:
    return [f"Package: {packages}", f"Pin: {pin}", f"Pin-Priority: {priority}", ""]
