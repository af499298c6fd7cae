"""Reads the facts of the state folder: the builds and the generations."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

from cudaup.errors import BadInput, CudaupError
from cudaup.facts.lines import NAME, NUMBER, PATH, Facts
from cudaup.model.generation import FORMAT, Generation
from cudaup.model.host import Build, Contents
from cudaup.model.layout import Layout
from cudaup.schema import validate

Value = TypeVar("Value")

# The fields of a generation that must hold paths, and those that must hold plain names.
_PATHS = {"folder", "home", "libraries", "cudnn_home", "path", "interpreter"}
_NAMES = {
    *("id", "undoes", "name", "packages", "default_toolkit"),
    *("version", "python", "cuda", "cudnn"),
}


class _NewerFormat(CudaupError):
    pass


def builds(facts: Facts, layout: Layout) -> dict[str, Build]:
    needs = facts.all("needs", rf"({NAME}) (met|unmet) (/[\w.+@*/-]+)")
    contents = dict(facts.pairs("contents", rf"({NAME}) (.*)"))
    found = {}
    status: Any
    for name, status in facts.all("build", rf"({NAME}) (complete|incomplete|deleting|leftover)"):
        own = [(met, pattern) for build, met, pattern in needs if build == name]
        found[f"{layout.store}/{name}"] = Build(
            status,
            tuple(pattern for _, pattern in own),
            tuple(pattern for met, pattern in own if met == "unmet"),
            _read(Contents, contents[name], f"The description of the build {name}")
            if name in contents
            else Contents(),
        )
    return found


def history(facts: Facts, layout: Layout) -> tuple[tuple[Generation, ...], tuple[int, ...]]:
    """Read the generations, oldest first, and the numbers of those that are damaged.

    The latest says what is installed, so it must be whole. An older one is only a step back.
    """
    files = facts.pairs("generations", r"generations/([0-9]{1,9})\.json(?: (.*))?")
    latest = max((int(number) for number, _ in files), default=0)
    whole, damaged = [], []
    for number, text in files:
        try:
            whole.append(read_generation(text, layout.path(f".cudaup/generations/{number}.json")))
        except CudaupError as error:
            if int(number) == latest or isinstance(error, _NewerFormat):
                raise
            damaged.append(int(number))
    return tuple(sorted(whole, key=lambda each: each.number)), tuple(sorted(damaged))


def pending(facts: Facts, layout: Layout, history: Sequence[Generation]) -> Generation | None:
    """Read the run that began and has not ended. One whose number is taken has ended."""
    if (text := facts.one("pending", r"pending\.json ?(.*)")) is None:
        return None
    run = read_generation(text, layout.path(".cudaup/pending.json"))
    return None if history and run.number <= history[-1].number else run


def read_generation(text: str, where: str) -> Generation:
    """Its paths and names reach commands and files, so each must fit a pattern."""
    generation = _read(Generation, text, where)
    for field, value in _texts("", generation):
        pattern = PATH if field in _PATHS else NAME if field in _NAMES else None
        if pattern and not re.fullmatch(pattern, value):
            raise CudaupError(f"{where}: the {field} {value[:80]!r} is not one that cudaup writes.")
    for installed in (generation.before, generation.after):
        toolkits = all(re.fullmatch(NUMBER, each.name) for each in installed.toolkits)
        if not (toolkits and all(each.title for each in installed.environments)):
            raise CudaupError(f"{where}: its parts are not ones that cudaup writes.")
    return generation


def _read(kind: type[Value], text: str, where: str) -> Value:
    try:
        document = json.loads(text)
        if isinstance(document, dict) and document.get("format", FORMAT) != FORMAT:
            raise _NewerFormat(f"A newer cudaup wrote {where}. Upgrade cudaup.")
        return validate(kind, document, where)
    except (ValueError, RecursionError):
        raise CudaupError(f"{where} is cut off or damaged. Restore it from a backup.") from None
    except BadInput as error:  # The fault is the host's, not the command line's.
        raise CudaupError(str(error)) from None


def _texts(field: str, value: object) -> Iterator[tuple[str, str]]:
    """Each string in a value, with the name of the field that holds it."""
    if isinstance(value, str):
        yield field, value
    elif isinstance(value, tuple):
        for item in value:
            yield from _texts(field, item)
    elif is_dataclass(value):
        for each in fields(value):
            yield from _texts(each.name, getattr(value, each.name))
