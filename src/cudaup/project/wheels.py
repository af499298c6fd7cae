"""Solving with uv, and working round the packages that it cannot build or parse here."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote, urldefrag, urlsplit

from packaging.utils import canonicalize_name

from cudaup.catalog.index import PackageIndex
from cudaup.errors import Conflict, CudaupError, Reason
from cudaup.project import metadata, uv
from cudaup.project.files.project import Project, Source
from cudaup.project.pylock import Package

_LARGEST_SDIST = 200 << 20


@dataclass
class WheelSolver:
    """Runs uv, and remembers its workarounds for the next problem."""

    index: PackageIndex
    assumed: dict[str, list[str]] = field(default_factory=dict)
    """The dependencies of releases that uv could not tell, by name==version."""
    unbuilt: dict[str, bool] = field(default_factory=dict)
    """The releases and locations whose setup script failed, and whether for want of torch."""

    def solve(self, problem: uv.Problem, project: Project) -> list[Package]:
        """Solve for the problem's lines and the project's sources, or raise Conflict.

        A package that would have to be compiled is taken in a release with a wheel, if one fits.
        """
        packages = self._solve(problem, project)
        for name in [each.name for each in packages if self._has_other_wheel(each, problem)]:
            if not any(line.is_exact for line in project.lines_of(name)):
                narrower = replace(problem, only_binary=[*problem.only_binary, name])
                with suppress(Conflict):
                    others = self._solve(narrower, project)
                    # uv may instead go back to releases so old that they do without it.
                    if any(each.name == name for each in others):
                        problem, packages = narrower, others
        return packages

    def _has_other_wheel(self, package: Package, problem: uv.Problem) -> bool:
        if package.wheels or not package.sdist:
            return False
        files = (file for release in self.index.releases(package.name) for file in release.files)
        compiled = (file for file in files if any(tag.platform != "any" for tag in file.tags))
        day = problem.exempt.get(package.name, problem.as_of)
        contemporary = (file for file in compiled if not day or (file.uploaded or day) <= day)
        return any(file.suits(problem.python, problem.machine.arch) for file in contemporary)

    def _solve(self, problem: uv.Problem, project: Project) -> list[Package]:
        while True:
            sources = [each for each in project.sources if self._uv_can_read(each)]
            needs_torch = ["torch" for each in project.sources if self.unbuilt.get(each.location)]
            lines = [*problem.requirements, *map(str, sources), *needs_torch]
            try:
                return uv.solve(replace(problem, requirements=lines, metadata=self.assumed))
            except uv.Unsolved as failure:
                if not self._work_around(failure, sources):
                    raise _explained(failure, project) from None

    def is_extension(self, package: Package) -> bool:
        """Whether it has no wheel, and compiles CUDA code or imports torch to be built."""
        return self.unbuilt.get(package.line, False) or self.has_cuda(package)

    def has_cuda(self, package: Package) -> bool:
        sdist = None if package.wheels else package.sdist
        return bool(
            sdist
            and sdist.url
            and sdist.size < _LARGEST_SDIST
            and metadata.fetch(sdist.url).has_cuda
        )

    def _uv_can_read(self, source: Source) -> bool:
        return not (source.is_listed or source.is_extension or source.location in self.unbuilt)

    def _work_around(self, failure: uv.Unsolved, sources: Sequence[Source]) -> bool:
        """Record a workaround for a failure. False if there is none that has not been tried."""
        releases = failure.unparsed
        if (failed := failure.unbuilt) and failed not in self.unbuilt:
            if source := next((each for each in sources if _is_same_source(each, failed)), None):
                self.unbuilt[source.location] = failure.lacks_torch
                return True
            if " @ " not in failed and "==" in failed:
                self.unbuilt[failed] = failure.lacks_torch
                releases = [failed]
        known = len(self.assumed)
        for release in set(releases) - set(self.assumed):
            name, _, version = release.partition("==")
            if found := self.index.release(canonicalize_name(name), version):
                file = max(found.files, key=lambda each: bool(each.tags))
                self.assumed[release] = metadata.fetch(file.url).requirements
                self.assumed[release] += ["torch"] if self.unbuilt.get(release) else []
        return len(self.assumed) > known


def _is_same_source(source: Source, requirement: str) -> bool:
    """Whether uv's spelling of a requirement is of this source."""
    url = requirement.rpartition(" @ ")[2]
    if source.is_local:
        return Path(unquote(urlsplit(url).path)).resolve() == Path(source.location).resolve()
    return urldefrag(url).url == urldefrag(source.location).url


def _explained(failure: uv.Unsolved, project: Project) -> CudaupError:
    """uv's account, and the lines of the project that it speaks of."""
    text = failure.summary
    if not failure.is_conflict:
        origins = [
            each.origin for each in project.sources if urldefrag(each.location).url in str(failure)
        ]
        origins += [each.origin for each in project.dependencies if f"/{each.name}/" in text]
        subject = f"get {origins[0]}" if origins else "solve the packages"
        return CudaupError(f"Could not {subject}. {_shortened(text)}")
    words = {canonicalize_name(word) for word in re.findall(r"\w[\w.-]*\w", text)}
    lines = project.dependencies + project.limits
    blamed = list(dict.fromkeys(str(line.origin) for line in lines if line.name in words))
    where = "{lines} cannot be met" + (" together. " if len(blamed) > 1 else ". ")
    template = (where if blamed else "") + "{account}"
    return Conflict(
        Reason("packages-conflict", template, lines=blamed[:6], account=_shortened(text))
    )


def _shortened(text: str) -> str:
    return text if len(text) < 900 else f"{text[:450]} ... {text[-400:]}"
