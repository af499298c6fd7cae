"""Suggestions for a conflict: the smallest changes of settings, each proved by solving again."""

from collections.abc import Iterator
from dataclasses import replace

from cudaup import settings
from cudaup.catalog.rows import series, version
from cudaup.errors import Reason, Suggestion
from cudaup.model.request import FRAMEWORKS
from cudaup.resolve.context import ResolveContext
from cudaup.resolve.rejection import Rejection
from cudaup.resolve.solve import Solution, solve

Change = dict[str, str]
"""Settings, as a person would type them."""

_MAX_SUGGESTIONS = 5


def find(context: ResolveContext) -> list[Suggestion]:
    """List changes that resolve: of one setting if possible, else of as few as will do."""
    changes = [change for change in _single_changes(context) if _solve(context, change)]
    changes = changes or _combined(context, {}) or _without_a_framework(context)
    suggestions = (_describe(context, change) for change in _fewer_components(context) + changes)
    return list({str(each): each for each in suggestions}.values())[:_MAX_SUGGESTIONS]


def with_advice(context: ResolveContext, reason: Reason) -> Reason:
    """Add what works outside cudaup, where no release of TensorFlow that was asked for can."""
    asked = dict(context.request.frameworks).get("tensorflow")
    if asked is None:
        return reason
    newest = max(gpu.capability.major for gpu in context.gpus)
    wanted = [name for name in context.catalog.versions("tensorflow") if asked.allows(name)]
    if wanted and version(wanted[0]).major == 1 and newest >= 8:
        return reason.within(
            "{reason} NVIDIA's fork, nvidia-tensorflow, and its NGC containers keep the "
            "TensorFlow 1 API on Ampere and later GPUs."
        )
    if newest >= 12 or context.machine.arch == "aarch64":
        return reason.within(
            "{reason} NVIDIA's NGC TensorFlow containers, or a build from source, can run on "
            "this machine."
        )
    return reason


def _loosened(context: ResolveContext) -> Change:
    """Give each setting that constrains the answer its loosest value, the most drastic last."""
    request, named = context.request, dict(context.request.frameworks)
    change = {
        key: setting.loosest
        for key, setting in settings.SETTINGS.items()
        if setting.loosest is not None
        and (key in named or key not in FRAMEWORKS)
        and settings.override(request, {key: setting.loosest}, context.catalog) != request
    }
    order = sorted(change, key=lambda key: (key == "cuda_prefix", key in FRAMEWORKS))
    return {key: change[key] for key in order}


def _single_changes(context: ResolveContext) -> Iterator[Change]:
    request = context.request
    for key, value in _loosened(context).items():
        if key in FRAMEWORKS:
            yield from _nearest_releases(context, key)
        elif key != "cuda_prefix":
            yield {key: value}
    if context.machine.driver and "compat" not in request.components:
        yield {"cuda_components": ",".join([*request.components, "compat"])}
    if request.prefix:
        if not _solve(context, {"cuda_source": "auto"}):
            yield {"cuda_source": "archive"}
        yield {"cuda_prefix": ""}


def _nearest_releases(context: ResolveContext, name: str) -> Iterator[Change]:
    """Yield another build of the same release; else the nearest on either side that works."""
    asked = dict(context.request.frameworks)[name]
    if asked.variant and _solve(context, change := {name: asked.text.partition("+")[0]}):
        yield change
        return
    known = sorted(map(version, context.catalog.versions(name)))
    named = [
        version(part.version.removesuffix(".*"))
        for part in asked.specifier
        if part.operator != "==="
    ]
    anchor = max(named, default=known[-1])
    later = dict.fromkeys(series(str(release)) for release in known if release > anchor)
    if found := next((each for each in later if _solve(context, {name: each})), None):
        yield {name: found}
    yield {name: f"<{anchor}"}


def _combined(context: ResolveContext, given: Change) -> list[Change]:
    """Loosen everything, then take back each change that is not needed."""
    change = _loosened(context) | given
    if not _solve(context, change):
        return []
    for key in reversed([key for key in change if key not in given]):
        fewer = {other: value for other, value in change.items() if other != key}
        if _solve(context, fewer):
            change = fewer
    return [change]


def _fewer_components(context: ResolveContext) -> list[Change]:
    """Keep only the components that work with the rest of the request, if that is sound."""

    def works(*names: str) -> bool:
        return bool(_solve(context, {"cuda_components": ",".join(names)}))

    names = context.request.components
    base = ["compat"] if "compat" in names and works("compat") else []
    working = [name for name in names if name in base or (name != "compat" and works(*base, name))]
    return [{"cuda_components": ",".join(working) or "none"}] if names and works(*working) else []


def _without_a_framework(context: ResolveContext) -> list[Change]:
    names = [name for name, _ in context.request.frameworks]
    instead = {"torch": "latest"} if len(names) == 1 and names != ["torch"] else {}
    return [change for name in names for change in _combined(context, {name: "none"} | instead)]


def _solve(context: ResolveContext, change: Change) -> Solution | None:
    request = settings.override(context.request, change, context.catalog)
    try:
        return solve(replace(context, request=request))
    except Rejection:
        return None


def _describe(context: ResolveContext, change: Change) -> Suggestion:
    """Spell out each release in a change, and summarise what it leads to."""
    solution = _solve(context, change)
    assert solution
    releases = {each.build.framework: str(each.build.version) for each in solution.frameworks}
    result = ["system-wide"] if "cuda_prefix" in change else []
    toolkit = solution.toolkit
    result.append(f"CUDA {toolkit.cuda.version}" if toolkit else "no CUDA")
    if "cudnn" in change and toolkit and toolkit.cudnn:
        result.append(f"cuDNN {series(toolkit.cudnn.version)}")
    if "cuda_python" in change:
        pythons = [each.python for each in solution.frameworks if each.python]
        result += [f"Python {series(python.version)}" for python in pythons[:1]]
    if (driver := solution.driver.choice).action == "install":
        result.append(f"{driver.module} driver {driver.branch}")
    return Suggestion({k: releases.get(k, text) for k, text in change.items()}, ", ".join(result))
