"""The search: for each driver in turn, the best build of each framework."""

from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.version import Version

from cudaup.catalog import Catalog
from cudaup.catalog.rows import FrameworkBuild, version
from cudaup.errors import Reason
from cudaup.model.machine import Detected
from cudaup.model.request import Constraint, Request
from cudaup.model.stack import Component
from cudaup.resolve import components, drivers, frameworks, libraries
from cudaup.resolve.components import StackVersions
from cudaup.resolve.context import ResolveContext
from cudaup.resolve.drivers import DriverCandidate
from cudaup.resolve.frameworks import FrameworkCandidate
from cudaup.resolve.libraries import Libraries, LibraryRequirement
from cudaup.resolve.rejection import Rejection, Stage


@dataclass(frozen=True)
class Solution:
    driver: DriverCandidate
    toolkit: Libraries | None = None
    """None for only a driver."""
    frameworks: tuple[FrameworkCandidate, ...] = ()
    beside: tuple[Libraries, ...] = ()
    """The toolkits of `cuda_toolkits`."""
    components: tuple[Component, ...] = ()

    @property
    def versions(self) -> StackVersions:
        if not self.toolkit:
            return StackVersions(Version("0"))  # No component that is named depends on it.
        releases = {each.build.framework: each.build.version for each in self.frameworks}
        cudnn = self.toolkit.cudnn.version if self.toolkit.cudnn else None
        return StackVersions(self.toolkit.release.version, cudnn, releases.get("tensorflow"))

    @property
    def libraries(self) -> tuple[Libraries, ...]:
        own = (each.libraries for each in self.frameworks)
        return tuple(filter(None, (self.toolkit, *own, *self.beside)))


def solve(context: ResolveContext) -> Solution:
    """Find the best solution, or raise Rejection. Components never move it to another CUDA."""
    if reason := unsupported(context):
        raise Rejection(reason, Stage.MACHINE)
    only_driver = context.request.driver_only
    solution = Solution(drivers.tiers(context)[0][0]) if only_driver else _search(context)
    chosen = components.choose(context, solution.driver, solution.versions)
    return replace(solution, components=tuple(chosen))


def _search(context: ResolveContext) -> Solution:
    tiers = [[*tier, *components.with_compat(context, tier[0])] for tier in drivers.tiers(context)]
    builds = [frameworks.allowed_builds(context, *each) for each in context.request.frameworks]
    rejections: dict[int, Rejection] = {}
    for tier in tiers:
        # A newer driver runs whatever an older one does, so the newest shows what is possible.
        newest = max(tier, key=lambda driver: driver.branch)
        try:
            best = _with_driver(context, newest, builds)
        except Rejection as rejection:
            rejections.setdefault(newest.branch, rejection)
            continue
        for driver in tier[: tier.index(newest)]:
            with suppress(Rejection):
                solution = _with_driver(context, driver, builds)
                if _score(context, solution) >= _score(context, best):
                    return solution
        return best
    raise rejections[max(rejections)]


def _with_driver(
    context: ResolveContext, driver: DriverCandidate, builds: list[list[FrameworkBuild]]
) -> Solution:
    # TensorFlow sorts first among the frameworks, so the toolkit is its own if it is there.
    chosen = tuple(
        frameworks.choose(context, driver, each, picks_toolkit=each is builds[0]) for each in builds
    )
    toolkit = chosen[0].toolkit if chosen else None
    if toolkit is None:
        requirement = LibraryRequirement("", frameworks.toolkit_sources(context))
        toolkit = libraries.choose(context, driver, requirement)
    return Solution(driver, toolkit, chosen, tuple(_beside(context, driver, toolkit)))


def _beside(context: ResolveContext, driver: DriverCandidate, main: Libraries) -> list[Libraries]:
    """Choose the toolkits of `cuda_toolkits`, but for one that is the `main` one."""
    own = [main] if main.cuda.source != "wheels" else []
    chosen = list(own)
    for constraint in context.request.toolkits:
        if any(constraint.allows(each.cuda.patch or each.cuda.version) for each in chosen):
            continue
        try:
            chosen.append(_choose_beside(context, driver, constraint, chosen))
        except Rejection as rejection:
            text = "cuda_toolkits names {toolkit}. {reason}"
            reason = rejection.reason.within(text, toolkit=constraint)
            raise Rejection(reason, *rejection.depth) from None
    return chosen[len(own) :]


def _choose_beside(
    context: ResolveContext, driver: DriverCandidate, release: Constraint, others: list[Libraries]
) -> Libraries:
    """`cuda` and `cudnn` do not bind it. Only one cuDNN can be packaged."""
    request, machine = context.request, context.machine
    for other in others:
        if other.cudnn and other.cudnn.source == "nvidia" and context.platform:
            folder = context.platform.library_folder(machine.arch)
            packaged = Detected(other.cudnn.version, folder, other.release.version.major)
            machine = replace(machine, cudnns=(packaged, *machine.cudnns))
    source = "auto" if request.source == "wheels" else request.source
    request = replace(request, cuda=release, cudnn=None, source=source)
    alone = ResolveContext(request, machine, context.catalog)
    wanted = LibraryRequirement("", frameworks.toolkit_sources(alone))
    chosen = libraries.choose(alone, driver, wanted)
    if any(other.release == chosen.release for other in others):
        text = "A host has only one CUDA {release}, and this request has another."
        raise Rejection(Reason("same-toolkit", text, release=chosen.release.version), Stage.CUDA)
    return chosen


def _score(context: ResolveContext, solution: Solution) -> tuple[tuple[Version, ...], bool, int]:
    """Rank a solution. A less preferred driver wins with a newer framework or fuller support."""
    releases = tuple(each.build.version for each in solution.frameworks)
    floors = [each.release.driver for each in solution.libraries]
    floors += [
        libraries.cudnn_floor(context, e.release, e.cudnn) for e in solution.libraries if e.cudnn
    ]
    behind = max(version(floor).major for floor in floors) - solution.driver.branch
    return (releases, solution.libraries[0].cuda.source == "host", -max(behind, 0))


def needing_cuda(request: Request, catalog: Catalog) -> list[str]:
    """List the settings of a request that make no sense with only a driver."""
    builds = catalog.components.builds
    settings = {
        "cudnn": request.cudnn,
        "cuda_toolkits": request.toolkits,
        "cuda_env": request.env,
        "cuda_project": request.project,
        "cuda_packages": request.packages,
        "cuda_prefix": request.prefix,
    }
    return [
        *dict(request.frameworks),
        *(key for key, value in settings.items() if value),
        *(name for name in request.components if any(build.cuda for build in builds(name))),
    ]


def unsupported(context: ResolveContext) -> Reason | None:
    """Find what rules out every version, in the machine or among the settings."""
    machine, request = context.machine, context.request
    if machine.kind == "wsl1":
        return Reason(
            "wsl1",
            "WSL 1 cannot reach a GPU. Convert the distro: `wsl --set-version NAME 2` in Windows.",
        )
    if machine.kind == "jetson":
        return Reason(
            "jetson",
            "A Jetson takes its driver, CUDA and cuDNN from JetPack, which cudaup leaves alone.",
        )
    if machine.arch not in ("x86_64", "aarch64"):
        return Reason(
            "unsupported-cpu",
            "CUDA exists for x86_64 and aarch64, and this machine is {arch}.",
            arch=machine.arch,
        )
    if machine.glibc is None:
        return Reason("no-glibc", "CUDA needs glibc, which {os} does not have.", os=machine.os)
    if not context.gpus:
        return Reason(
            "no-gpu",
            "This machine has no NVIDIA GPU. To install for one all the same, as in an image "
            "build, name it: cuda_gpu=T4, or --gpu T4.",
        )
    cpu = None if machine.gpus else context.gpus[0].architecture.cpu
    if cpu not in (None, machine.arch):
        return Reason(
            "wrong-cpu-for-gpu",
            "The {gpu} comes only with an {cpu} CPU, and this machine is {arch}.",
            gpu=context.gpus[0].name,
            cpu=cpu,
            arch=machine.arch,
        )
    if request.driver_only and (others := needing_cuda(request, context.catalog)):
        reason = Reason(
            "driver-only",
            "cuda=none installs only a driver, which rules out {others}.",
            others=others,
        )
        hint = "{reason} For a framework with no toolkit, set cuda_source=wheels in its place."
        return reason.within(hint) if request.frameworks else reason
    if request.prefix and request.source == "nvidia":
        return Reason(
            "needs-root",
            "cuda_source=nvidia means system packages, which cannot go into cuda_prefix.",
        )
    if request.source == "wheels" and not request.frameworks:
        return Reason(
            "no-framework",
            "cuda_source=wheels takes CUDA from a framework's wheels, and none is named.",
        )
    return None
