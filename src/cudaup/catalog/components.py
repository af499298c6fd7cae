"""components.toml, spread out into one Component for each build and source."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cache
from typing import get_args

from packaging.version import Version

from cudaup.catalog.files import Table
from cudaup.catalog.rows import Span, version
from cudaup.model.recipe import Recipe
from cudaup.model.stack import Component, ComponentSource

SOURCES: tuple[ComponentSource, ...] = get_args(ComponentSource)
"""In the order of preference."""


@dataclass(frozen=True)
class AptRepository:
    """One of NVIDIA's repositories for Ubuntu, whose packages are unpacked on any distro."""

    path: str
    key: str
    fingerprint: str | None
    """None where packages.toml has it."""


@dataclass(frozen=True)
class NcclWheel:
    requirement: str
    mb: int


class Components:
    def __init__(self, table: Table, cudas: list[Version]) -> None:
        self._table, self._cudas = table, cudas
        self.names: tuple[str, ...] = tuple(table["component"])
        self.builds = cache(self._builds)

    def is_of_grade(self, gpu: str, grade: str) -> bool:
        """Tell by its name whether a GPU is of a grade such as "data-centre"."""
        return not re.search(self._table["gpus"][grade], gpu)

    def compat_branches(self, cuda: Version) -> list[int]:
        """List the older driver branches that a release's compatibility driver runs on."""
        rows = self._table["component"]["compat"]["drivers"]
        return [branch for span in rows if cuda in Span.parse(span) for branch in rows[span]]

    def repository(self, name: str) -> AptRepository:
        row = self._table["repository"][name]
        return AptRepository(row["path"], row["key"], self._table["keys"].get(row["key"]))

    def nccl_wheel(self, framework: str, release: Version) -> NcclWheel | None:
        """Find the NCCL that a release needs beside a toolkit, if it has none compiled in."""
        row = self._table.get(framework, {}).get("nccl")
        if row and release >= version(row["since"]):
            return NcclWheel(row["wheel"], row["mb"])
        return None

    def _builds(self, name: str) -> tuple[Component, ...]:
        row = self._table["component"].get(name, {})
        return tuple(
            self._build(name, number, cuda, source, {**row, **row[source], **own})
            for source in SOURCES
            if source in row
            for number, cuda, own in self._listed(row, source)
        )

    def _listed(self, row: Table, source: str) -> Iterator[tuple[str | None, str | None, Table]]:
        """Yield each build's version, CUDA and own fields."""
        if span := row[source].get("releases"):
            yield from ((None, str(cuda), {}) for cuda in self._cudas if cuda in Span.parse(span))
        elif "builds" not in row:
            yield None, None, {}
        else:
            for label, own in row["builds"].items():
                number, _, cuda = label.partition("+cuda")
                if source in own["from"].split():
                    yield number, cuda or None, own

    def _build(
        self, name: str, number: str | None, cuda: str | None, source: ComponentSource, row: Table
    ) -> Component:
        place = row.get("repository", "")
        if not isinstance(place, str):
            place = next((place[span] for span in place if cuda and cuda in Span.parse(span)), "")
        if source == "unpacked":
            row = self._table["repository"].get(place, {}) | row
        row["repository"] = place
        values: Table = {
            field.name: tuple(value) if isinstance(value, list) else value
            for field in fields(Recipe)
            if (value := row.get(field.name)) is not None
        }
        return Component(name, number, cuda, source, Recipe(**values))
