"""The date as of which a project's packages are taken, and the Python that was usual then."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from cudaup.catalog.ecosystem import Ecosystem
from cudaup.catalog.index import PackageIndex, Release
from cudaup.project.files.project import Dependency, Project

# Packages that belong together are uploaded hours apart, as torchvision is after torch.
_MARGIN = timedelta(days=2)
# Packages take this long to publish wheels for a new Python, and drop it at its end of life.
_COMMON_AGES = (timedelta(days=270), timedelta(days=5 * 365))


@dataclass(frozen=True)
class Cutoff:
    day: date
    cause: str = ""
    """What it was inferred from, as the end of a sentence. Empty where `cuda_as_of` gave it."""


def default_cutoff(lines: Sequence[Dependency], index: PackageIndex) -> Cutoff | None:
    """The first day on which every line could be met, if any of them pins an outdated release."""
    if not any(line.is_pin and _is_outdated(line, index) for line in lines):
        return None
    cutoffs = []
    for line in lines:
        days = [
            each.uploaded for each in index.matching(line.name, line.specifier) if each.uploaded
        ]
        if days:
            cutoffs.append(Cutoff(min(days) + _MARGIN, f"just after {line.origin} came out"))
    return latest(*cutoffs)


def latest(*cutoffs: Cutoff | None) -> Cutoff | None:
    return max(filter(None, cutoffs), key=lambda cutoff: cutoff.day, default=None)


def written_for_old_api(
    project: Project, index: PackageIndex, known: Ecosystem
) -> Dependency | None:
    """In an undated project, find a lower bound from before an API change: `tensorflow>=1.11`."""
    if default_cutoff(project.dependencies + project.locked, index):
        return None
    for line in project.dependencies:
        last = known.last_of_api.get(known.aliases.get(line.name, line.name))
        has_floor = any(each.operator in (">=", ">") for each in line.specifier)
        if last and has_floor and line.specifier.contains(last) and line.origin.line:
            return line
    return None


def _is_outdated(line: Dependency, index: PackageIndex) -> bool:
    final = [each for each in index.releases(line.name) if each.is_final]
    return bool(final) and not line.specifier.contains(final[-1].version)


def available(line: Dependency, day: date | None, index: PackageIndex) -> list[Release]:
    """The releases that a line allows and that were out by then, oldest first."""
    releases = index.matching(line.name, line.specifier)
    return [each for each in releases if not day or (each.uploaded or day) <= day] or releases


def without_wheels(releases: Iterable[Sequence[Release]], python: str, arch: str) -> int:
    """How many packages, each given by its releases, would have to be compiled for a Python."""
    return sum(not any(each.has_wheel(python, arch) for each in group) for group in releases)


def was_common(released: date | None, day: date) -> bool:
    """Whether a Python that was released then was in common use on this day."""
    return released is not None and _COMMON_AGES[0] <= day - released <= _COMMON_AGES[1]
