"""The catalog's files: what a refresh found, under the bundled tables, under the user's own."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cudaup.errors import BadInput

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1
parse_toml = tomllib.loads
Table = dict[str, Any]


def user_folder() -> Path:
    data_home = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return Path(os.environ.get("CUDAUP_CATALOG") or f"{data_home}/cudaup/catalog").expanduser()


def refreshed_path() -> Path:
    return user_folder() / "refreshed.json"


def refreshed() -> Table:
    """What refreshes have found, by the stem of the file that it adds to."""
    return _user_file(refreshed_path(), json.loads)


def read(name: str) -> Table:
    """One file by its stem."""
    return layered(name, refreshed())


def layered(name: str, found: Table) -> Table:
    """Bundled facts go over refreshed ones, so a stale refresh never hides a newer cudaup."""
    bundled = parse_toml(Path(__file__).parent.joinpath(f"data/{name}.toml").read_text("utf-8"))
    own = _user_file(user_folder() / f"{name}.toml", parse_toml)
    return merge(merge(found.get(name, {}), bundled), own)


def _user_file(path: Path, parse: Callable[[str], object]) -> Table:
    try:
        table = parse(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise BadInput(f"Cannot read {path}: {error}. Repair or delete it.") from None
    if not isinstance(table, dict) or table.pop("format", None) != FORMAT:
        raise BadInput(
            f"{path} does not have format {FORMAT}, the one that this cudaup reads. "
            "Repair or delete it."
        )
    return table


def merge(base: Table, over: Table) -> Table:
    merged = dict(base)
    for key, value in over.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            value = merge(base[key], value)
        elif key == "release" and isinstance(value, list) and isinstance(base.get(key), list):
            value = base[key] + value  # A framework's rows, of which the later wins.
        merged[key] = value
    return merged
