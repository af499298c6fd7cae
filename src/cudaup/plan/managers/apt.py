"""Debian and Ubuntu."""

import re

from cudaup.plan.actions import Action, Call, Packages, Spec, Template, call, sh
from cudaup.plan.managers.base import REFRESH, Manager, SignedRepository, get_key, if_available

# The path that NVIDIA's own keyring package uses. Were that installed later beside an entry with
# another Signed-By, apt would stop working.
KEYRING = "/usr/share/keyrings/cuda-archive-keyring.gpg"
DRIVER = (
    "*nvidia* cuda-drivers* libcuda1* libcudadebugger* libnvcuvid* libnvoptix* libnvsdm* "
    "libxnvctrl* *nvidia*:i386 libcuda1:i386 libnvcuvid1:i386"
)
PREFERENCES = "/etc/apt/preferences.d"
GUARD = f"{PREFERENCES}/00-cudaup-guard"


def hold_path(label: str) -> str:
    return f"{PREFERENCES}/02-cudaup-{label}"


class Apt(Manager):
    format = "deb"
    dev = "dev"
    compiler = "g++"
    library_folder = "/usr/lib/{arch}-linux-gnu"

    def add(self, repository: SignedRepository) -> list[Action]:
        entry = f"/etc/apt/sources.list.d/cudaup-{repository.name}.list"
        source = f"deb [signed-by={{}}] {repository.url}/ /"
        guard = (
            *_pin("*nvidia-container*", "release l=NVIDIA CUDA", 500),
            *_pin(f"{DRIVER} dkms", "release l=NVIDIA CUDA", -1),
        )
        # The preflight keeps its copy of the key elsewhere.
        write_entry = Template(entry, (source.format(f"$(at {KEYRING})"),)).shell
        unless_present = "# unless apt already has a working entry for it:"
        actions: list[Action] = [
            Call(f"if ! {sh('reuse_repository', repository.url)}; then", unless_present),
            get_key(repository.key_url, *repository.fingerprints),
            Call(f'put {KEYRING} <"$key.gpg"', f"# save that key as {KEYRING}"),
            Call(write_entry, f"{sh('echo', source.format(KEYRING))} >{entry}"),
        ]
        if self.driver_is_nvidias:
            return [*actions, Call("fi"), call("drop", GUARD, does=f"rm -f {GUARD}"), REFRESH]
        return [*actions, Template(GUARD, guard), Call("fi"), REFRESH]

    def prepare_driver(self) -> list[Action]:
        if self.row.components is None:
            return [REFRESH]
        from_distro = self.context.stack.driver.source == "distro"
        components = self.row.components if from_distro else "contrib"
        does = f"# add {components} to Debian's sources, in /etc/apt/sources.list.d/cudaup-debian.*"
        return [Call(f"enable_components {self.platform.codename} {components}", does)]

    def install(self, *specs: Spec) -> Packages:
        return Packages("apt-get install -y --no-install-recommends --allow-downgrades", specs)

    def reinstall(self, *names: str) -> Packages:
        packages = self.context.host.packages
        specs = tuple(sh(f"{name}={packages[name].version}") for name in names)
        return Packages("apt-get install -y --no-install-recommends --reinstall", specs)

    def exact(self, name: str, version: str = "$version") -> Spec:
        # The driver's pin picks its version, for dependencies as well.
        return name if version == "$version" else sh(f"{name}={_glob(version)}")

    def hold_driver(self) -> list[Action]:
        choice = self.context.stack.driver
        path = f"{PREFERENCES}/01-cudaup-driver"
        if choice.source == "nvidia":
            return [Template(path, _pin(DRIVER, "version /^([0-9]+:)?$version(-|\\$)/", 1001))]
        # The distro's own updates of the branch carry its security fixes and signed modules.
        pins = (
            *_pin("*nvidia-container*", "release l=NVIDIA CUDA", 500),
            *_pin(DRIVER, "release l=NVIDIA CUDA", -1),
            *_pin(DRIVER, f"version {choice.version or f'{choice.branch}.'}*", 1001),
        )
        return [Template(path, pins)]

    def hold(self, label: str, names: list[str], version: str) -> list[Action]:
        pin = _pin(" ".join(names), f"version {_glob(version)}", 1001)
        return [Template(hold_path(label), pin)]

    def kernel_flavours(self) -> list[str]:
        images = (
            re.fullmatch(r"linux-image-([a-z].*)", name) for name in self.context.host.packages
        )
        names = [image[1] for image in images if image]
        return [name for name in names if not re.match("unsigned|extra|uc-", name)]

    def build_tools(self) -> list[Spec]:
        compilers = {kernel.compiler for kernel in self.context.host.kernels if kernel.compiler}
        headers = [f"linux-headers-{flavour}" for flavour in self.kernel_flavours()]
        # A mainline or vendor kernel has no such packages, and brings its own.
        optional = [if_available(*sorted(compilers), *headers)]
        return [*self.row.needs, *(optional if compilers or headers else [])]


def _glob(version: str) -> str:
    """apt drops one closing star before it matches a version against a pattern."""
    return f"{version}*" if "*" in version[:-1] and version.endswith("*") else version


def _pin(packages: str, pin: str, priority: int) -> tuple[str, ...]:
    return (f"Package: {packages}", f"Pin: {pin}", f"Pin-Priority: {priority}", "")
