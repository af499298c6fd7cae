"""The catalog's files: what a refresh found, under the bundled tables, under the user's own."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cudaup.errors import BadInput
from cudaup.schema import require_format, validate
from cudaup.spelling import is_typo, nearest

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1
BUNDLED = Path(__file__).with_name("data")
parse_toml = tomllib.loads
Table = dict[str, Any]


def user_folder() -> Path:
    data_home = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    folder = os.environ.get("CUDAUP_CATALOG") or f"{data_home}/cudaup/catalog"
    return Path(os.path.expanduser(folder))


def refreshed_path() -> Path:
    return user_folder() / "refreshed.json"


def refreshed() -> Table:
    """Read what refreshes have found, by the stem of the file that it adds to."""
    path = refreshed_path()
    found = _user_file(path, json.loads)
    if not found:
        return {}
    if unknown := sorted(found.keys() - _bundled_names()):
        meant = nearest(unknown[0], _bundled_names())
        raise BadInput(f"{path}: unknown key {unknown[0]!r}. The nearest valid key is {meant}.")
    return validate(dict[str, Table], found, str(path))


def read(name: str) -> Table:
    """Read one file, by its stem, with the user's additions."""
    return layered(name, refreshed())


def layered(name: str, found: Table) -> Table:
    """Lay a bundled file over `found`, and the user's file over that. Check what they add.

    In that order, a stale refresh never hides what a newer cudaup knows.
    """
    table = parse_toml((BUNDLED / f"{name}.toml").read_text("utf-8"))
    if name in found:
        table = merge(found[name], table)
        _check(name, table, {}, f"{refreshed_path()}, under {name}")
    path = user_folder() / f"{name}.toml"
    if own := _user_file(path, parse_toml):
        table = merge(table, own)
        _check(name, table, own, str(path))
    return table


def check_file_names() -> None:
    """Refuse a file of the user's whose misspelt name would leave it unread."""
    for path in user_folder().glob("*.toml"):
        typos = [stem for stem in _bundled_names() if is_typo(path.stem.lower(), stem)]
        if typos and path.stem not in _bundled_names():
            meant = nearest(path.stem.lower(), typos)
            raise BadInput(f"{path} is not one of the catalog's files. Did you mean {meant}.toml?")


def merge(base: Table, over: Table) -> Table:
    """Merge table by table. A framework's [[release]] rows add up, and the later wins."""
    merged = dict(base)
    for key, value in over.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            value = merge(base[key], value)
        elif key == "release" and isinstance(value, list) and isinstance(base.get(key), list):
            value = base[key] + value
        merged[key] = value
    return merged


def _bundled_names() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob("*.toml"))


def _check(name: str, table: Table, own: Table, where: str) -> None:
    from cudaup.catalog import formats  # It imports pydantic, and the modules that import this.

    # An error then counts [[release]] rows as the user's file does.
    rows = {"release": own["release"]} if isinstance(own.get("release"), list) else {}
    formats.check(name, table | rows, where)
    formats.check_builds(name, table, where)


def _as_json_values(document: object) -> object:
    """Leave only what TOML and JSON share: dates become text, and a null is no value."""
    return json.loads(
        json.dumps(document, default=str),
        object_hook=lambda table: {key: value for key, value in table.items() if value is not None},
    )


def _user_file(path: Path, parse: Callable[[str], object]) -> Table:
    try:
        document = _as_json_values(parse(path.read_text("utf-8-sig")))
    except FileNotFoundError:
        return {}
    except OSError as error:
        fault = error.strerror
    except UnicodeError:
        fault = "it is not UTF-8 text"
    except RecursionError:
        fault = "it is nested too deeply"
    except ValueError as error:
        fault = str(error)
    else:
        return require_format(document, FORMAT, str(path))
    raise BadInput(f"Cannot read {path}: {fault}. Fix or delete it.")
