"""Checking data from a file against the type that it should have."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import TYPE_CHECKING, Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from cudaup.errors import BadInput
from cudaup.spelling import nearest

if TYPE_CHECKING:
    from pydantic import TypeAdapter
    from pydantic_core import ErrorDetails

T = TypeVar("T")
Location = Sequence[str | int]

_UNKNOWN_KEY = "unexpected_keyword_argument"
_EXPECTED = {
    "dataclass_type": "a table",
    "dict_type": "a table",
    "list_type": "a list",
    "tuple_type": "a list",
    "string_type": "text in quotes",
}


@dataclass(frozen=True)
class Check:
    """A further test of a value, for use as `Annotated[str, Check(...)]`."""

    accepts: Callable[[str], object]
    expected: str

    def __get_pydantic_core_schema__(self, source: type, handler: Callable[[type], Any]) -> object:
        from pydantic_core import PydanticCustomError, core_schema

        def check(text: str) -> str:
            with suppress(ValueError):
                if self.accepts(text):
                    return text
            raise PydanticCustomError("check", "{expected}", {"expected": self.expected})

        return core_schema.no_info_after_validator_function(check, handler(source))


def matching(pattern: str, expected: str) -> Check:
    return Check(lambda text: re.fullmatch(pattern, text, re.ASCII), expected)


def validate(kind: type[T], data: object, where: str) -> T:
    """Build a `kind`, usually a frozen dataclass, from parsed JSON or TOML.

    Unknown keys are refused. `where` names the file for the BadInput, which also names the key.
    A ValueError from a dataclass's `__post_init__` is reported in the same way.
    """
    from pydantic import ValidationError  # Its import takes as long as all of `cudaup resolve`.

    try:
        return cast(T, _adapter(cast(Any, kind)).validate_python([data])[0])
    except ValidationError as invalid:
        # A misspelt key is also a missing one, and the spelling is what helps.
        error = min(invalid.errors(), key=lambda each: each["type"] != _UNKNOWN_KEY)
        raise BadInput(f"{where}: {_describe(kind, error).rstrip('.')}.") from None


@cache
def _adapter(kind: Any) -> "TypeAdapter[list[Any]]":
    from pydantic import ConfigDict, TypeAdapter

    # A plain dataclass takes its configuration only from what contains it.
    return TypeAdapter(list[kind], config=ConfigDict(extra="forbid"))


def _describe(kind: Any, error: "ErrorDetails") -> str:
    location = [part for part in error["loc"][1:] if not _is_label(part)]
    key = _dotted(location) or "the top level"
    if error["type"] == _UNKNOWN_KEY:
        meant = nearest(str(location[-1]), _keys_at(kind, location[:-1]))
        return f"unknown key {key}" + (f". The nearest valid key is {meant}" if meant else "")
    if error["type"] == "missing":
        return f"{key} is missing"
    if error["type"] == "value_error":
        problem = error["msg"].removeprefix("Value error, ")
        return f"in {key}, {problem}" if location else problem
    expected = _EXPECTED.get(error["type"]) or re.sub(
        r"^Input should be |, unable.*", "", error["msg"]
    )
    return f"{key} should be {expected}, not {_shown(error['input'])}"


def _is_label(part: str | int) -> bool:
    """Tell pydantic's names for a mapping's key or a union's member from the file's own keys."""
    return bool(re.fullmatch(r"str|int|[\w-]*\[.*\]", str(part)))


def _dotted(location: Location) -> str:
    """Write a location as TOML would: platform."ubuntu-22.04".compilers[0]."""
    text = ""
    for part in location:
        if isinstance(part, int):
            text += f"[{part}]"
        else:
            text += "." + (part if re.fullmatch(r"[\w-]{1,60}", part) else json.dumps(part[:60]))
    return text.removeprefix(".")


def _shown(value: object) -> str:
    if isinstance(value, dict | list):
        return "a table" if isinstance(value, dict) else "a list"
    return json.dumps(value, default=str)[:60]


def _keys_at(kind: Any, location: Location) -> Iterator[str]:
    """Yield the keys that are valid at a location inside `kind`."""
    if get_origin(kind) in (Union, UnionType):
        for member in get_args(kind):
            yield from _keys_at(member, location)
    elif is_dataclass(kind) and not location:
        yield from (field.name.rstrip("_") for field in fields(kind))
    elif is_dataclass(kind):
        yield from _keys_at(get_type_hints(kind).get(str(location[0])), location[1:])
    elif location:
        for item in get_args(kind):
            yield from _keys_at(item, location[1:])
