"""A Stack or a Conflict as lines that fit the terminal."""

from collections import Counter
from collections.abc import Iterable

from cudaup.catalog.rows import series
from cudaup.errors import Conflict
from cudaup.lines import wrap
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
    rows += [(each.name, _environment(each)) for each in stack.frameworks]
    if stack.packages:
        rows.append(("packages", _packages(stack.packages)))
    rows += [(each.name, _component(each)) for each in stack.components]
    lines = [line for name, text in rows for line in wrap(f"{name:<12}", text)]
    return lines + _list("Why", stack.reasons) + _list("Warnings", stack.warnings)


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


def _environment(environment: Framework) -> str:
    words = [environment.version + (f" ({environment.variant})" if environment.variant else "")]
    if environment.python:
        words.append(f"Python {environment.python}" + ("" if environment.interpreter else " (new)"))
    if not environment.uses_toolkit:
        words.append(f"CUDA {environment.cuda}")
        words += [f"cuDNN {series(environment.cudnn)}"] if environment.cudnn else []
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
