"""Using again what was solved for an installed environment, or for a lock file."""

from dataclasses import replace
from typing import NamedTuple

from cudaup.catalog import Catalog
from cudaup.model.machine import Machine
from cudaup.model.packages import PackageSet
from cudaup.model.request import Request
from cudaup.model.stack import Framework, Stack
from cudaup.project import conda
from cudaup.project.candidates import Candidate, candidates, python_constraint
from cudaup.project.demands import LEAD_ORDER
from cudaup.project.files.project import Project
from cudaup.project.sharing import Runtime


class Previous(NamedTuple):
    frameworks: tuple[Framework, ...]
    packages: PackageSet

    def answers(self, question: PackageSet) -> bool:
        """Whether it was solved for the same requirements, hardware and settings."""
        return self.packages.inputs == question.inputs and self._has_same_conditions(question)

    def precedes(self, question: PackageSet) -> bool:
        """Whether the question is this one with its project edited, or with packages added."""
        if not self.packages.inputs:  # It was never solved, so it has no conditions.
            return True
        return self.packages.project == question.project and self._has_same_conditions(question)

    def _has_same_conditions(self, question: PackageSet) -> bool:
        by_lines = ("cuda_project", "cuda_packages")  # These count through `inputs`.
        ours, theirs = (
            [setting for setting in each.settings if setting[0] not in by_lines]
            for each in (self.packages, question)
        )
        return (self.packages.hardware, ours) == (question.hardware, theirs)

    def stack(self, request: Request, machine: Machine, catalog: Catalog, why: str) -> Stack | None:
        """Give it today's driver and toolkit, if this machine can still run it."""
        packages = self.packages
        chosen = {each.name: (each.version, each.variant) for each in self.frameworks}
        builds = {
            name: [
                build
                for build in conda.with_torch_builds(catalog.builds(name), catalog.ecosystem)
                if (str(build.version), build.variant, build.arch) == (*chosen[name], machine.arch)
            ]
            for name in LEAD_ORDER
            if name in chosen
        }
        candidate = next(candidates(builds, {}), None)
        if packages.cuda:
            candidate = Candidate(runtime=Runtime(packages.cuda, packages.cudnn))
        request = replace(request, python=python_constraint(packages.python))
        needs_nvcc = bool(packages.architectures)
        stack = candidate and candidate.stack(request, machine, catalog, needs_nvcc=needs_nvcc)
        if not stack:
            return None
        return replace(
            stack, frameworks=self.frameworks, packages=packages, reasons=(why, *stack.reasons)
        )


def relocated(packages: PackageSet, project: Project) -> PackageSet:
    """Point a solution's local packages to where the project now has them."""
    paths = [each.location for each in project.sources if each.is_local]
    sources = tuple(replace(each, location=paths[each.number]) for each in packages.sources)
    return replace(packages, project=project.name, sources=sources)
