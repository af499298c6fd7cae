"""Poetry's tables, rewritten as the standard ones and uv's."""

import os
import re
from pathlib import Path

from packaging.utils import canonicalize_name

from cudaup.project.files.tables import (
    Poetry,
    PoetryDependencies,
    PoetryDependency,
    PyProject,
    TomlFile,
    UvIndex,
)


def translate(file: TomlFile, table: PyProject) -> None:
    """Fill in what `table` says only in Poetry's way."""
    poetry, metadata, uv = table.tool.poetry, table.project, table.tool.uv
    if not poetry:
        return
    metadata.name = metadata.name or poetry.name or file.path.parent.name
    for python in poetry.dependencies.pop("python", [])[:1]:
        versions = re.sub(r"python|[() ]", "", _line(file, "python", python))
        metadata.requires_python = metadata.requires_python or versions
    if metadata.dependencies is None and poetry.dependencies:
        metadata.dependencies, metadata.dynamic = _lines(file, poetry.dependencies), []
        for extra, names in poetry.extras.items():
            wanted = set(map(canonicalize_name, names))
            its = {k: v for k, v in poetry.dependencies.items() if canonicalize_name(k) in wanted}
            metadata.optional_dependencies[extra] = _lines(file, its, optional=True)
    for name, group in poetry.group.items():
        table.dependency_groups.setdefault(name, []).extend(_lines(file, group.dependencies))
    for source in filter(lambda each: each.url, poetry.source):
        explicit = source.priority == "explicit"
        uv.index.append(UvIndex(url=source.url, name=source.name, explicit=explicit))
    indexes = {each.name for each in uv.index}
    for group in (*poetry.group.values(), poetry):
        for name, choices in group.dependencies.items():
            for each in choices:
                each.index = each.source if each.source in indexes else None
                each.editable = each.develop
                each.marker = _line(file, name, each).partition(";")[2]
                if each.index or each.git or each.url or each.path:
                    uv.sources.setdefault(name, []).append(each)
    if uv.package is None:
        uv.package = poetry.package_mode and _has_code(poetry, metadata.name, file.path.parent)


def _lines(file: TomlFile, dependencies: PoetryDependencies, optional: bool = False) -> list[str]:
    return [
        _line(file, name, each)
        for name, choices in dependencies.items()
        for each in choices
        if optional or not each.optional
    ]


def _line(file: TomlFile, name: str, dependency: PoetryDependency) -> str:
    """As a standard requirement, without its source."""
    from poetry.core.factory import Factory

    given = dependency.model_dump(include={"version", "extras", "python", "platform", "markers"})
    try:
        return Factory.create_dependency(name, given).to_pep_508()
    except ValueError:
        raise file.origin(name).error(f"Poetry would not take what is asked of {name}.") from None


def _has_code(poetry: Poetry, name: str, folder: Path) -> bool:
    """Many a folder of scripts has the build system that `poetry init` wrote, and no package."""
    module = canonicalize_name(name).replace("-", "_")
    paths = (folder / root / (module + end) for root in ("", "src") for end in ("", ".py"))
    return bool(poetry.packages) or any(map(os.path.exists, paths))
