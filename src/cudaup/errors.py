"""Failures that a person can act on. Each prints as a sentence, never as a traceback."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from cudaup.lines import listed


class CudaupError(Exception):
    exit_status = 1


class BadInput(CudaupError):
    """A setting, flag or file that cannot be understood."""

    exit_status = 2


class Disconnected(CudaupError):
    """The connection to a host could not be made, or was lost."""


class RebootNeeded(CudaupError):
    exit_status = 3


class Reason:
    """Why something cannot be done: a code and fields for programs, and sentences made of them.

    The template is a format string of whole sentences. A field may be a list or another Reason.
    """

    def __init__(self, code: str, template: str, /, **fields: object) -> None:
        self.code, self.template, self.fields = code, template, fields

    def within(self, template: str, /, **fields: object) -> "Reason":
        """Add context: this reason's sentences take the place of {reason} in `template`."""
        return Reason(
            self.code, template.replace("{reason}", self.template), **self.fields | fields
        )

    def __str__(self) -> str:
        return self.template.format_map(
            {k: listed(v) if isinstance(v, list | tuple) else v for k, v in self.fields.items()}
        )

    def as_json(self) -> dict[str, object]:
        return {"code": self.code, "fields": {k: _as_json(v) for k, v in self.fields.items()}}


@dataclass(frozen=True)
class Suggestion:
    """A change of settings that is known to resolve, and a summary of what it gives."""

    settings: Mapping[str, str]
    result: str

    def __str__(self) -> str:
        typed = " ".join(f"{k}={v and shlex.quote(v)}" for k, v in self.settings.items())
        return f"{typed} ({self.result})"


class Conflict(CudaupError):
    """A request that this machine cannot meet, and the changes that would work."""

    def __init__(self, reason: Reason, suggestions: Iterable[Suggestion] = ()) -> None:
        super().__init__(str(reason))
        self.reason = reason
        self.suggestions = tuple(suggestions)

    def as_json(self) -> dict[str, object]:
        return {
            "ok": False,
            "conflict": str(self),
            **self.reason.as_json(),
            "suggestions": [
                {"settings": dict(each.settings), "result": each.result}
                for each in self.suggestions
            ],
            "ways_out": [str(each) for each in self.suggestions],
        }


def _as_json(value: object) -> object:
    if isinstance(value, Reason):
        return value.as_json()
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return value if isinstance(value, int | float | None) else str(value)
