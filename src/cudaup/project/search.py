"""The search for a project's Python: one that was usual at its date, with wheels for most."""

from collections.abc import Sequence

from packaging.version import Version

from cudaup.catalog.index import Release
from cudaup.catalog.rows import FrameworkBuild, series
from cudaup.errors import Conflict, Reason
from cudaup.project import dates
from cudaup.project.attempt import Attempt, Context, Solution
from cudaup.project.demands import LEAD_ORDER
from cudaup.project.files.project import Origin

# Each try runs uv, for seconds. A project that fails this often has a fault of its own.
_PYTHON_TRIES = 3


def search(context: Context) -> Solution:
    """Try the likeliest Pythons in turn. If all fail, the likeliest one's conflict says why."""
    attempts = sorted((Attempt(context, name) for name in _pythons(context)), key=_rank)
    failures = []
    try:
        # Only a first solution shows what the dependencies bring, such as the framework.
        _, packages = attempts[0].probe
    except Conflict as conflict:
        failures.append(conflict)
    else:
        build = attempts[0].best_build
        sdists = [each for each in packages if each.sdist and not each.wheels]
        releases = [context.index.release(each.name, str(each.version)) for each in sdists]
        attempts.sort(key=lambda attempt: _rank(attempt, build, list(filter(None, releases))))
    for attempt in attempts[len(failures) : _PYTHON_TRIES]:
        try:
            return attempt.solve()
        except Conflict as conflict:
            failures.append(conflict)
    raise failures[0]


def _pythons(context: Context) -> list[str]:
    """The host's and conda-forge's, as far as the setting or else the project allows."""
    machine, asked = context.machine, context.request.python
    own = [series(each.version) for each in machine.pythons]
    names = [
        n for n in {*context.catalog.pythons(machine.arch), *own} if Version(n) >= Version("3.6")
    ]
    limits = [(asked.specifier, Origin("a setting", text=f"cuda_python={asked}"))] if asked else []
    for specifier, origin in limits or context.project.pythons:
        # Python is chosen by major and minor, so 3.7.13 allows 3.7.
        names = [n for n in names if any(specifier.filter(f"{n}.{patch}" for patch in range(30)))]
        if not names:
            reason = Reason(
                "no-python", "No Python that cudaup can install meets {line}.", line=origin
            )
            raise Conflict(reason)
    return names


def _rank(
    attempt: Attempt, build: FrameworkBuild | None = None, more: Sequence[Release] = ()
) -> tuple[int, ...]:
    """Lowest for the best Python. `build` and `more` are what the project is known to bring."""
    context, python = attempt.context, attempt.python
    day = attempt.cutoff.day if attempt.cutoff else None
    releases = [(line.name, dates.available(line, day, context.index)) for line in attempt.lines]
    gpu = {*LEAD_ORDER, *(library.package for library in context.ecosystem.library)}
    newest = [found[-1:] for name, found in releases if name in gpu]
    groups = [*(found for _, found in releases), *([each] for each in more)]
    return (
        not attempt.has_builds,
        bool(build and python not in build.pythons),
        dates.without_wheels(newest, python, context.machine.arch),
        dates.without_wheels(groups, python, context.machine.arch),
        bool(attempt.previous and python != attempt.previous.python),
        bool(build and python == build.partial_python),
        not dates.was_common(context.ecosystem.pythons.get(python), day or context.ecosystem.date),
        python not in [series(each.version) for each in context.machine.pythons],
        -Version(python).minor,
    )
