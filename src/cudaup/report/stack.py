"""A Stack or a Conflict as lines that fit the terminal."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from cudaup.catalog.rows import series
from cudaup.errors import Conflict
from cudaup.lines import wrap
from cudaup.model.installed import Installed, named
from cudaup.model.packages import PackageSet
from cudaup.model.stack import SOURCE_NAMES, Component, DriverChoice, Framework, Library, Stack


def stack_lines(stack: Stack) -> list[str]:
    gpus = (
        f"{f'{count} x ' if count > 1 else ''}{gpu.name}, compute capability {gpu.capability}"
        for gpu, count in Counter(stack.gpus).items()
    )
    rows = [*(("GPU", gpu) for gpu in gpus), ("driver", _driver(stack.driver))]
    rows.append(("CUDA", _library(stack.cuda)))
    if stack.cudnn:
        rows.append(("cuDNN", _library(stack.cudnn)))
    for beside in stack.toolkits:
        cudnn = f"; cuDNN {_library(beside.cudnn)}" if beside.cudnn else ""
        rows.append(("also CUDA", _library(beside.cuda) + cudnn))
    rows += [(each.name, _framework(each)) for each in stack.frameworks]
    if stack.packages:
        rows.append(("packages", _packages(stack.packages)))
    rows += [(each.name, _component(each)) for each in stack.components]
    lines = [line for name, text in rows for line in wrap(f"{name:<12}", text)]
    return lines + _list("Why", stack.reasons) + _list("Warnings", stack.warnings)


def package_changes(before: Installed, after: Installed) -> list[str]:
    """List the packages that come, go or change in each environment that stays."""
    lines = []
    for environment in after.environments:
        previous = named(before.environments, environment.name)
        if not (previous and previous.packages and environment.packages):
            continue
        old, new = _versions(previous.packages), _versions(environment.packages)
        groups = {
            "adds": [f"{name} {new[name]}" for name in new if name not in old],
            "changes": [f"{e} {old[e]} -> {new[e]}" for e in new if old.get(e, new[e]) != new[e]],
            "drops": [name for name in old if name not in new],
        }
        for verb, items in groups.items():
            lines += wrap(f"  {environment.name} {verb} ", some(items)) if items else []
    return lines


def some(items: list[str], most: int = 12) -> str:
    more = f", and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def _versions(packages: PackageSet) -> dict[str, str]:
    """A package from a URL or a repository has that for its version."""
    pairs = (re.split("==| @ ", pin, maxsplit=1) for pin in packages.pins)
    local = {Path(each.location).name: "(local)" for each in packages.sources}
    return {pair[0]: pair[-1] for pair in pairs} | local


def conflict_lines(conflict: Conflict) -> list[str]:
    title = "Any one of these works" if len(conflict.suggestions) > 1 else "This works"
    return wrap("", str(conflict)) + _list(title, map(str, conflict.suggestions))


def _driver(driver: DriverChoice) -> str:
    if driver.action == "none":
        return "none is installed"
    module = f", {driver.module} module" if driver.module else ""
    source = "the distro" if driver.source == "distro" else SOURCE_NAMES["nvidia"]
    origin = "kept" if driver.action == "keep" else f"from {source}"
    return f"{driver.version or driver.branch}{module}, {origin}"


def _library(library: Library) -> str:
    if library.source == "none":
        return "none"
    if library.source == "wheels":
        return f"{library.version}, inside the environment"
    origin = f"kept in {library.path}" if library.path else f"from {SOURCE_NAMES[library.source]}"
    return f"{library.patch or library.version}, {origin}"


def _framework(framework: Framework) -> str:
    words = [framework.version + (f" ({framework.variant})" if framework.variant else "")]
    if framework.python:
        words.append(f"Python {framework.python}" + ("" if framework.interpreter else " (new)"))
    if not framework.uses_toolkit:
        words.append(f"CUDA {framework.cuda}")
        words += [f"cuDNN {series(framework.cudnn)}"] if framework.cudnn else []
    return ", ".join(words)


def _packages(packages: PackageSet) -> str:
    count = len(packages.requirements)
    when = f", as of {packages.as_of}" if packages.as_of else ""
    return f"{count} for Python {packages.python}{when}"


def _component(component: Component) -> str:
    built = f" for CUDA {component.cuda}" if component.cuda else ""
    source = "its archive" if component.source == "archive" else SOURCE_NAMES[component.source]
    return f"{component.title}{built}, from {source}"


def _list(title: str, items: Iterable[str]) -> list[str]:
    lines = [line for item in items for line in wrap("  - ", item)]
    return ["", f"{title}:", *lines] if lines else []
