"""Debian and Ubuntu."""

import re
from dataclasses import replace

from cudaup.plan.actions import HEADER, Action, Call, File, Packages, Spec, Template, call, sh
from cudaup.plan.managers.base import REFRESH, Manager, SignedRepository, get_key, if_available
from cudaup.remote import source

# The path that NVIDIA's own keyring package uses. Were that installed later beside an entry with
# another Signed-By, apt would stop working.
KEYRING = "/usr/share/keyrings/cuda-archive-keyring.gpg"
DRIVER = (
    "*nvidia* cuda-drivers* libcuda1* libcudadebugger* libnvcuvid* libnvoptix* libnvsdm* "
    "libxnvctrl* *nvidia*:i386 libcuda1:i386 libnvcuvid1:i386"
)
PREFERENCES = "/etc/apt/preferences.d"
GUARD = f"{PREFERENCES}/00-cudaup-guard"
NVIDIA_PIN = f"{PREFERENCES}/01-cudaup-driver"
DISTRO_PIN = f"{PREFERENCES}/01-cudaup-distro-driver"
KERNEL_PIN = f"{PREFERENCES}/03-cudaup-kernel"
KERNEL_HOOK = "/etc/apt/apt.conf.d/99cudaup-kernel"
HOLD_KERNEL = "/usr/local/sbin/cudaup-hold-kernel"


def hold_path(label: str) -> str:
    return f"{PREFERENCES}/02-cudaup-{label}"


class Apt(Manager):
    format = "deb"
    compiler = "g++"

    def add(self, repository: SignedRepository) -> list[Action]:
        entry = f"/etc/apt/sources.list.d/cudaup-{repository.name}.list"
        line = f"deb [signed-by={{}}] {repository.url}/ /"
        guard = (
            *_pin("*nvidia-container*", "release l=NVIDIA CUDA", 500),
            *_pin(f"{DRIVER} dkms", "release l=NVIDIA CUDA", -1),
        )
        # The preflight keeps its copy of the key elsewhere.
        write_entry = Template(entry, (line.format(f"$(at {KEYRING})"),)).shell
        unless_present = "# unless apt already has a working entry for it:"
        actions: list[Action] = [
            Call(f"if ! {sh('reuse_repository', repository.url)}; then", unless_present),
            get_key(repository.key_url, *repository.fingerprints),
            Call(f'put {KEYRING} <"$key.gpg"', f"# save that key as {KEYRING}"),
            Call(write_entry, f"{sh('echo', line.format(KEYRING))} >{entry}"),
        ]
        if self.driver_is_nvidias:
            return [*actions, Call("fi"), call("drop", GUARD, does=f"rm -f {GUARD}"), REFRESH]
        return [*actions, Template(GUARD, guard), Call("fi"), REFRESH]

    def prepare_build(self) -> list[Action]:
        return [REFRESH]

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
        pin = self._driver_pin()
        others = (NVIDIA_PIN, DISTRO_PIN, KERNEL_HOOK, KERNEL_PIN, HOLD_KERNEL)
        stale = [path for path in others if path in self.context.host.files and path != pin.path]
        return [*(call("drop", path, does=f"rm {path}") for path in stale), pin]

    def keep_held(self, *, signed: bool) -> list[Action]:
        if self.context.stack.driver.source != "distro":
            return []
        # Ubuntu retires a branch by an upgrade, of the same release, that depends on the next.
        later = _pin("nvidia-kernel-common-[0-9]* libnvidia-compute-[0-9]*", "version *", -1)
        pin = self._driver_pin()
        actions: list[Action] = [replace(pin, lines=(*pin.lines, *later))]
        actions += [call("drop", NVIDIA_PIN)] if self.holds_only_branch else []
        if signed and (flavours := self.kernel_flavours()):
            copy = f"{self.context.host.prefix}/.cudaup/last-written{KERNEL_PIN}"
            command = sh(HOLD_KERNEL, KERNEL_PIN, copy, *flavours)
            actions += [
                File(HOLD_KERNEL, source("sh/hold-kernel.sh"), 0o755),
                File(KERNEL_PIN, ""),
                File(
                    KERNEL_HOOK, f'{HEADER}APT::Update::Post-Invoke {{ "{command} || true"; }};\n'
                ),
            ]
        return actions

    @property
    def holds_only_branch(self) -> bool:
        return NVIDIA_PIN in self.context.host.files

    def _driver_pin(self) -> Template:
        exact = _pin(DRIVER, "version /^([0-9]+:)?$version(-|\\$)/", 1001)
        if self.context.stack.driver.source == "nvidia":
            return Template(NVIDIA_PIN, exact)
        not_nvidias = (
            *_pin("*nvidia-container*", "release l=NVIDIA CUDA", 500),
            *_pin(DRIVER, "release l=NVIDIA CUDA", -1),
        )
        return Template(DISTRO_PIN, (*not_nvidias, *exact))

    def hold(self, label: str, names: list[str], version: str) -> list[Action]:
        pin = _pin(" ".join(names), f"version {_glob(version)}", 1001)
        return [Template(hold_path(label), pin)]

    def kernel_flavours(self) -> list[str]:
        images = (
            re.fullmatch(r"linux-image-([a-z].*)", name) for name in self.context.host.packages
        )
        names = [image[1] for image in images if image]
        return [name for name in names if not re.match("unsigned|extra|uc-", name)]

    def newest_kernel(self) -> Call:
        flavours = self.kernel_flavours() or [self.running_flavour]
        names = (f"linux-{part}-{each}" for each in flavours for part in ("image", "headers"))
        return call("available", *names)

    def build_tools(self) -> list[Spec]:
        host = self.context.host
        compilers = sorted({kernel.compiler for kernel in host.kernels if kernel.compiler})
        specs: list[Spec] = [*self.row.needs, *([if_available(*compilers)] if compilers else [])]
        # Naming one that is there would upgrade it, and through linux-generic the kernel.
        for flavour in self.kernel_flavours():
            if (name := f"linux-headers-{flavour}") not in host.packages:
                version = host.packages[f"linux-image-{flavour}"].version
                headers = f'$([ -n "${{kernel:-}}" ] || {sh("following_headers", name, version)})'
                specs.append(Call(headers, f"{name} unless it would bring a kernel"))
        return specs


def _glob(version: str) -> str:
    """apt drops one closing star before it matches a version against a pattern."""
    return f"{version}*" if "*" in version[:-1] and version.endswith("*") else version


def _pin(packages: str, pin: str, priority: int) -> tuple[str, ...]:
    return (f"Package: {packages}", f"Pin: {pin}", f"Pin-Priority: {priority}", "")
