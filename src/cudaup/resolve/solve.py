"""The search: for each driver in turn, the best build of each framework."""

from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.version import Version

from cudaup.catalog import Catalog
from cudaup.catalog.rows import FrameworkBuild
from cudaup.errors import Reason
from cudaup.model.request import Request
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
        return tuple(filter(None, (self.toolkit, *(each.libraries for each in self.frameworks))))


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
                if _score(solution := _with_driver(context, driver, builds)) >= _score(best):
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
    return Solution(driver, toolkit, chosen)


def _score(solution: Solution) -> tuple[tuple[Version, ...], bool, int]:
    """Rank a solution. A less preferred driver wins only with a newer framework or fuller CUDA."""
    releases = tuple(each.build.version for each in solution.frameworks)
    behind = max(each.release.branch for each in solution.libraries) - solution.driver.branch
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
