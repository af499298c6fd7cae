"""Reads a project from its files. Nothing here uses the network."""

import re
from dataclasses import replace
from pathlib import Path

from cudaup.errors import BadInput
from cudaup.project import snapshot
from cudaup.project.files import conda, dockerfile, locks, pyproject, requirements
from cudaup.project.files.project import Origin, Project, Source

__all__ = ["read"]

_LOCKS = ("uv.lock", "poetry.lock")


def read(setting: str) -> Project:
    """Read the folder or file that `cuda_project` names, which may end in [EXTRAS]."""
    text, extras = (setting, ()) if Path(setting).exists() else requirements.split_extras(setting)
    path = Path(text)
    if not path.exists():
        raise BadInput(f"cuda_project: there is no {path}.")
    file = _main_file(path, bool(extras)) if path.is_dir() else path
    name = file.name.lower()
    if extras and name not in ("pyproject.toml", *_LOCKS):
        raise BadInput(f"cuda_project: only a pyproject.toml has extras, and this is {file}.")
    if name in _LOCKS:
        project = pyproject.read(file.with_name("pyproject.toml"), extras)
    elif name.startswith("pylock.") and name.endswith(".toml"):
        project = locks.read_pylock(file)
    elif name.endswith(".toml"):
        project = pyproject.read(file, extras)
    elif name.endswith((".yml", ".yaml")):
        project = conda.read(file)
    elif name == "setup.py":
        project = Project(sources=(Source(str(file.parent), Origin(str(file)), editable=True),))
    elif "dockerfile" in name.split("."):
        project = dockerfile.read(file)
    elif name.endswith((".txt", ".in")):
        project = requirements.read(file)
    else:
        raise BadInput(
            f"cuda_project: {file} is not a requirements.txt, pyproject.toml or environment.yml. "
            "Its packages can be named with cuda_packages."
        )
    if not (project.dependencies or project.sources or project.conda):
        raise BadInput(f"{file}: it names no package.")
    is_named = name == "pyproject.toml" or text in (each.location for each in project.sources)
    if path.is_dir() and not is_named and _is_package(path):
        # Its scripts import it. The file has said what it needs.
        own = Source(text, Origin(text), editable=True, is_listed=True, is_optional=True)
        project += Project(sources=(own,))
    # A valid `cuda_env`, whatever the folder is called.
    title = re.sub(r"[^a-z0-9._]+", "-", (project.name or file.parent.name).lower()).strip("-._")
    return replace(project, name=title[:64] or "project", file=str(file))


def _is_package(folder: Path) -> bool:
    table = snapshot.pyproject(folder)
    return (folder / "setup.py").is_file() or bool(table and pyproject.is_package(table))


def _main_file(folder: Path, has_extras: bool) -> Path:
    """The file that says most. A pyproject.toml often holds only the settings of tools."""
    files = {path.name.lower(): path for path in folder.iterdir() if path.is_file()}
    table = files.get("pyproject.toml")
    if table and (has_extras or pyproject.lists_dependencies(table)):
        return table
    for name in ("environment.yml", "environment.yaml", "requirements.txt", "pylock.toml"):
        if name in files:
            return files[name]
    others = sorted(path for name, path in files.items() if re.match(r"requirements.*\.txt$", name))
    if len(others) > 1:
        names = ", ".join(path.name for path in others)
        raise BadInput(f"cuda_project: {folder} has {names}. Name one of them.")
    for path in (*others, files.get("setup.py"), table, files.get("dockerfile")):
        if path:
            return path
    raise BadInput(
        f"cuda_project: {folder} has no requirements.txt, pyproject.toml or environment.yml."
    )
