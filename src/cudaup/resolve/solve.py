"""The search: for each driver in turn, the best build of each framework."""

from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.version import Version

from cudaup.catalog.rows import Build
from cudaup.model.stack import Component
from cudaup.resolve import components, drivers, frameworks, libraries
from cudaup.resolve.case import Case, Refusal, Stage
from cudaup.resolve.components import Beside
from cudaup.resolve.drivers import Option
from cudaup.resolve.frameworks import Fit
from cudaup.resolve.libraries import Libraries, Need

_KINDS = {
    "wsl1": "WSL 1 cannot reach a GPU. Convert the distro: `wsl --set-version NAME 2` in Windows.",
    "jetson": "A Jetson takes its driver, CUDA and cuDNN from JetPack, which cudaup leaves alone.",
}


@dataclass(frozen=True)
class Solution:
    driver: Option
    toolkit: Libraries
    fits: tuple[Fit, ...]
    components: tuple[Component, ...] = ()

    @property
    def beside(self) -> Beside:
        releases = {fit.build.framework: fit.build.version for fit in self.fits}
        cudnn = self.toolkit.cudnn.version if self.toolkit.cudnn else None
        return Beside(self.toolkit.release.version, cudnn, releases.get("tensorflow"))

    @property
    def libraries(self) -> tuple[Libraries, ...]:
        return (self.toolkit, *(fit.own for fit in self.fits))


def solve(case: Case) -> Solution:
    """Components follow the stack. They never move it to another CUDA."""
    _check_machine(case)
    solution = _search(case)
    chosen = components.choose(case, solution.driver, solution.beside)
    return replace(solution, components=tuple(chosen))


def _search(case: Case) -> Solution:
    tiers = [[*tier, *components.forward(case, tier[0])] for tier in drivers.tiers(case)]
    builds = [frameworks.candidates(case, name, wish) for name, wish in case.request.frameworks]
    refusals: dict[int, Refusal] = {}
    for tier in tiers:
        # A newer driver runs whatever an older one does, so the newest shows what can be had.
        newest = max(tier, key=lambda driver: driver.branch)
        try:
            best = _with_driver(case, newest, builds)
        except Refusal as refusal:
            refusals.setdefault(newest.branch, refusal)
            continue
        for driver in tier[: tier.index(newest)]:
            with suppress(Refusal):
                if _merit(solution := _with_driver(case, driver, builds)) >= _merit(best):
                    return solution
        return best
    raise refusals[max(refusals)]


def _with_driver(case: Case, driver: Option, builds: list[list[Build]]) -> Solution:
    # TensorFlow sorts first among the frameworks, so the toolkit is its own if it is there.
    fits = tuple(frameworks.choose(case, driver, each, leads=each is builds[0]) for each in builds)
    toolkit = fits[0].toolkit if fits else None
    toolkit = toolkit or libraries.choose(case, driver, Need("", frameworks.toolkit_sources(case)))
    return Solution(driver, toolkit, fits)


def _merit(solution: Solution) -> tuple[tuple[Version, ...], bool, int]:
    """A less preferred driver wins only by giving a newer framework, or more of its CUDA."""
    releases = tuple(fit.build.version for fit in solution.fits)
    behind = max(each.release.branch for each in solution.libraries) - solution.driver.branch
    return (releases, solution.toolkit.cuda.source == "host", -max(behind, 0))


def _check_machine(case: Case) -> None:
    machine, request = case.machine, case.request
    if machine.kind in _KINDS:
        text = _KINDS[machine.kind]
    elif machine.arch not in ("x86_64", "aarch64"):
        text = f"CUDA exists for x86_64 and aarch64, and this machine is {machine.arch}."
    elif machine.glibc is None:
        text = f"CUDA needs glibc, which {machine.os} does not have."
    elif not case.gpus:
        text = (
            "This machine has no NVIDIA GPU. To install for one all the same, as in an image "
            "build, name it: cuda_gpu=T4, or --gpu T4."
        )
    elif request.prefix and request.source == "nvidia":
        text = "cuda_source=nvidia means system packages, which cannot go into cuda_prefix."
    elif request.source == "wheels" and not request.frameworks:
        text = "cuda_source=wheels takes CUDA from a framework's wheels, and none is named."
    else:
        return
    raise Refusal(text, Stage.MACHINE)
