"""Errors from `validate` name the file, the key and what would be right."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

import pytest

from cudaup.errors import BadInput
from cudaup.schema import matching, validate


@dataclass(frozen=True)
class Disk:
    size: int
    kind: Literal["ssd", "hdd"] = "ssd"

    def __post_init__(self):
        if self.size < 0:
            raise ValueError("the size is negative")


@dataclass(frozen=True)
class Server:
    name: Annotated[str, matching("[a-z]+", "a word")]
    disks: Mapping[str, tuple[Disk, ...]] = field(default_factory=dict)
    boot: Disk | None = None


def test_it_builds_the_dataclasses():
    data = {"name": "a", "disks": {"bay.1": [{"size": 2}]}, "boot": None}
    assert validate(Server, data, "x.json") == Server("a", {"bay.1": (Disk(2),)})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "the top level should be a table, not a list."),
        ({}, "name is missing."),
        ({"nam": "a"}, "unknown key nam. The nearest valid key is name."),
        ({"name": 2.1}, "name should be text in quotes, not 2.1."),
        ({"name": "A"}, 'name should be a word, not "A".'),
        (
            {"name": "a", "disks": {"bay.1": [{"sise": 2}]}},
            'unknown key disks."bay.1"[0].sise. The nearest valid key is size.',
        ),
        (
            {"name": "a", "boot": {"size": 1, "knd": "ssd"}},
            "unknown key boot.knd. The nearest valid key is kind.",
        ),
        ({"name": "a", "boot": {"size": "big"}}, 'boot.size should be a whole number, not "big".'),
        ({"name": "a", "boot": {"size": -1}}, "in boot, the size is negative."),
    ],
)
def test_an_error_names_the_file_and_the_key(data, message):
    with pytest.raises(BadInput) as error:
        validate(Server, data, "x.json")
    assert str(error.value) == f"x.json: {message}"
