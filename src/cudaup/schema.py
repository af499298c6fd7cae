"""Checking data from a file against the type that it should have."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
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
    "bool_type": "true or false",
    "int_type": "a whole number",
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
        # As JSON, a strict check still makes tuples of lists, but no number or boolean of text.
        document = json.dumps([data], default=str)
        return cast(T, _adapter(cast(Any, kind)).validate_json(document, strict=True)[0])
    except RecursionError:
        raise BadInput(f"{where} is nested too deeply.") from None
    except ValidationError as invalid:
        # A misspelt key is also a missing one, and the spelling is what helps.
        error = min(invalid.errors(), key=lambda each: each["type"] != _UNKNOWN_KEY)
        raise BadInput(f"{where}: {_describe(kind, data, error).rstrip('.')}.") from None


def warm_up(kind: Any) -> None:
    """Do now what the first `validate` of this kind would take a tenth of a second over."""
    _adapter(kind)


def require_format(document: object, number: int, where: str) -> dict[str, Any]:
    """Check that a document has `format` = `number`, and return the rest of it."""
    if not isinstance(document, dict):
        raise BadInput(f"{where}: the top level should be a table, not {_shown(document)}.")
    rest = dict(document)
    found = rest.pop("format", None)
    if found is None:
        raise BadInput(f"{where}: format is missing. It should be {number}.")
    if type(found) is int and found > number:
        raise BadInput(
            f"{where} has format {found}, and this cudaup reads format {number}. Upgrade cudaup."
        )
    if found != number:
        raise BadInput(f"{where}: format should be the number {number}, not {_shown(found)}.")
    return rest


def require_known(name: str, known: Collection[str], what: str, table: str) -> None:
    """Raise ValueError, as for `__post_init__`, unless a name that refers to a table is in it."""
    if name not in known:
        meant = nearest(name, known)
        raise ValueError(f"{what}, {name!r}, is not in {table}. The nearest is {meant}")


@cache
def _adapter(kind: Any) -> "TypeAdapter[list[Any]]":
    from pydantic import ConfigDict, TypeAdapter

    # A plain dataclass takes its configuration only from what contains it.
    return TypeAdapter(list[kind], config=ConfigDict(extra="forbid"))


def _describe(kind: Any, data: object, error: "ErrorDetails") -> str:
    location = _locate(data, error)
    key = _dotted(location) or "the top level"
    if error["type"] == _UNKNOWN_KEY and location:
        meant = nearest(str(location[-1]), _keys_at(kind, location[:-1]))
        return f"unknown key {key}" + (f". The nearest valid key is {meant}" if meant else "")
    if error["type"] == "json_invalid":
        return "it is nested too deeply, or its text is not valid Unicode"
    if error["type"] == "missing":
        return f"{key} is missing"
    if error["type"] == "value_error":
        problem = error["msg"].removeprefix("Value error, ")
        return f"in {key}, {problem}" if location else problem
    expected = _EXPECTED.get(error["type"]) or re.sub(
        r"^Input should be |, unable.*", "", error["msg"]
    )
    if error["loc"][-1] == "[key]":
        return f"the key {key} should be {expected}"
    return f"{key} should be {expected}, not {_shown(error['input'])}"


def _locate(data: Any, error: "ErrorDetails") -> Location:
    """Find an error's place in the data, without the steps that pydantic adds for unions."""
    location = []
    for part in error["loc"][1:]:
        with suppress(LookupError, TypeError):
            data = data[part]
            location.append(part)
    return [*location, error["loc"][-1]] if error["type"] == "missing" else location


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
