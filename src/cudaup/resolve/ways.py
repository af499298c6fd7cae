"""Ways out of a conflict: the smallest changes of settings, each proved by solving again."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from cudaup import settings
from cudaup.catalog.rows import series, version
from cudaup.model.request import FRAMEWORKS
from cudaup.resolve.case import Case, Refusal
from cudaup.resolve.solve import Solution, solve

Change = dict[str, str]
"""Settings, as a person would type them."""

_MOST = 5


def ways_out(case: Case) -> tuple[str, ...]:
    changes = [change for change in _single_changes(case) if _solve(case, change)]
    changes = changes or _combined(case, {}) or _without_a_framework(case)
    if fewer := _fewer_components(case):
        changes = fewer + changes
    return tuple(dict.fromkeys(_phrase(case, change) for change in changes))[:_MOST]


def advice(case: Case) -> str | None:
    """What works outside cudaup, where no release of TensorFlow that was asked for can."""
    wish = dict(case.request.frameworks).get("tensorflow")
    if wish is None or not case.gpus:
        return None
    newest = max(gpu.capability.major for gpu in case.gpus)
    wanted = [name for name in case.catalog.versions("tensorflow") if wish.allows(name)]
    if wanted and version(wanted[0]).major == 1 and newest >= 8:
        return (
            "NVIDIA's fork, nvidia-tensorflow, and its NGC containers keep the TensorFlow 1 API "
            "on Ampere and later GPUs."
        )
    if newest >= 12 or case.machine.arch == "aarch64":
        return "NVIDIA's NGC TensorFlow containers, or a build from source, can serve this machine."
    return None


def _loosened(case: Case) -> Change:
    """Every setting that narrows the answer, at its widest."""
    request = case.request
    narrowing = {
        "cuda": request.cuda,
        "cudnn": request.cudnn,
        "cuda_python": request.python,
        "cuda_module": request.module != "auto",
        "cuda_driver": request.driver != "auto",
        "cuda_driver_source": request.driver_source != "auto",
        "cuda_source": request.source != "auto",
    }
    change = {key: "auto" for key, is_set in narrowing.items() if is_set}
    change |= {name: "latest" for name, wish in request.frameworks if wish.text != "latest"}
    return change | ({"cuda_prefix": ""} if request.prefix else {})


def _single_changes(case: Case) -> Iterator[Change]:
    loosened = _loosened(case)
    for key, value in loosened.items():
        if key in FRAMEWORKS:
            yield from _nearest_releases(case, key)
        elif key != "cuda_prefix":
            yield {key: value}
    if case.machine.driver and "compat" not in case.request.components:
        yield {"cuda_components": ",".join([*case.request.components, "compat"])}
    if case.request.prefix:
        if not _solve(case, {"cuda_source": "auto"}):
            yield {"cuda_source": "archive"}
        yield {"cuda_prefix": ""}


def _nearest_releases(case: Case, name: str) -> Iterator[Change]:
    """Another build of the same release; else the nearest release on either side that works."""
    wish = dict(case.request.frameworks)[name]
    if wish.variant and _solve(case, change := {name: wish.text.partition("+")[0]}):
        yield change
        return
    known = sorted(map(version, case.catalog.versions(name)))
    named = [
        version(part.version.removesuffix(".*"))
        for part in wish.specifier
        if part.operator != "==="
    ]
    anchor = max(named, default=known[-1])
    later = dict.fromkeys(series(str(release)) for release in known if release > anchor)
    if found := next((each for each in later if _solve(case, {name: each})), None):
        yield {name: found}
    yield {name: f"<{anchor}"}


def _combined(case: Case, given: Change) -> list[Change]:
    """Loosen everything, then take back each change that is not needed."""
    change = _loosened(case) | given
    if not _solve(case, change):
        return []
    for key in reversed([key for key in change if key not in given]):
        fewer = {other: value for other, value in change.items() if other != key}
        if _solve(case, fewer):
            change = fewer
    return [change]


def _fewer_components(case: Case) -> list[Change]:
    """Where the rest of the request is sound: all the components that work with it."""
    names = case.request.components
    if not names:
        return []
    base = [name for name in names if name == "compat" and _solve(case, {"cuda_components": name})]
    working = [
        name
        for name in names
        if name in base
        or (name != "compat" and _solve(case, {"cuda_components": ",".join([*base, name])}))
    ]
    change = {"cuda_components": ",".join(working) or "none"}
    return [change] if _solve(case, change) else []


def _without_a_framework(case: Case) -> list[Change]:
    names = [name for name, _ in case.request.frameworks]
    instead = {"torch": "latest"} if len(names) == 1 and names != ["torch"] else {}
    return [way for name in names for way in _combined(case, {name: "none"} | instead)]


def _solve(case: Case, change: Change) -> Solution | None:
    wishes = dict(case.request.frameworks)
    fields: dict[str, Any] = {}
    for key, text in change.items():
        if key in FRAMEWORKS:
            wishes.pop(key, None)
            if text != "none":
                wishes[key] = settings.wish(key, text)
        elif key == "cuda_components":
            known = case.catalog.table("components")["component"]
            fields["components"] = tuple(name for name in known if name in text.split(","))
        else:
            unset = key in ("cuda", "cudnn", "cuda_python", "cuda_prefix")
            fields[key.removeprefix("cuda_")] = None if unset else text
    frameworks = tuple((name, wishes[name]) for name in FRAMEWORKS if name in wishes)
    try:
        return solve(replace(case, request=replace(case.request, frameworks=frameworks, **fields)))
    except Refusal:
        return None


def _phrase(case: Case, change: Change) -> str:
    """The change with each release spelt out, and what it leads to."""
    solution = _solve(case, change)
    assert solution
    releases = {fit.build.framework: str(fit.build.version) for fit in solution.fits}
    typed = " ".join(f"{key}={releases.get(key, text)}" for key, text in change.items())
    gives = ["system-wide"] if "cuda_prefix" in change else []
    gives.append(f"CUDA {solution.toolkit.cuda.version}")
    if "cudnn" in change and solution.toolkit.cudnn:
        gives.append(f"cuDNN {series(solution.toolkit.cudnn.version)}")
    if "cuda_python" in change:
        gives += [f"Python {series(fit.python.version)}" for fit in solution.fits if fit.python][:1]
    if (driver := solution.driver.choice).action == "install":
        gives.append(f"{driver.module} driver {driver.branch}")
    return f"{typed} ({', '.join(gives)})"
