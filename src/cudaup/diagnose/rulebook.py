"""The rules in rules/*.toml, compiled. docs/reference/diagnosis.md describes their form."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from typing import Any, get_args

from cudaup.catalog.files import parse_toml
from cudaup.diagnose.findings import Confidence, Kind

LAYERS = (
    *("host", "hardware", "kernel", "driver", "containers"),
    *("builds", "compiling", "libraries", "network", "programs"),
)
"""From the bottom up: between equally sure causes the lower one is the root."""

CONFIDENCES: tuple[Confidence, ...] = get_args(Confidence)

# Every repetition is bounded, so no log can make a search slower than linear.
_SHORTHAND = {
    " ~ ": ".{0,200}?",
    " ": r"(?:\s?(?:nvrm:\s)?)",  # The kernel module starts each line of a message anew.
    "+": "{1,160}",
    "*": "{0,160}",
}
_ESCAPE_OR_CLASS = r"\\.|\[(?:\\.|[^]])+\]"


@dataclass(frozen=True)
class Pattern:
    """A lower-case regular expression. A space also matches a line break, lost or not."""

    source: str

    @cached_property
    def regex(self) -> re.Pattern[str]:
        token = rf"{_ESCAPE_OR_CLASS}| ~ |[ +*]"
        expanded = re.sub(token, lambda match: _SHORTHAND.get(match[0], match[0]), self.source)
        return re.compile(expanded, re.DOTALL)

    def may_match(self, has_phrase: Callable[[str], bool]) -> bool:
        for phrases in self.needs:  # noqa: SIM110 - a third of the time of all()
            if not any(map(has_phrase, phrases)):
                return False
        return True

    @cached_property
    def needs(self) -> tuple[tuple[str, ...], ...]:
        """Sets of phrases: every match contains one phrase of each set, spaces aside.

        Brackets are resolved from the inside out: each becomes `<n>`, an index into `groups`.
        """
        rest = re.sub(rf"{_ESCAPE_OR_CLASS}|\{{\d[\d,]*\}}|\?p<\w+>", _blank, self.source.lower())
        groups: list[tuple[str, ...]] = []

        def sets(branch: str) -> list[tuple[str, ...]]:
            found = re.findall(r"<\d+>[?*]|<(\d+)>|((?:[\w ](?![?*]))+)", branch)
            each = (groups[int(group)] if group else (text.strip(),) for group, text in found)
            return sorted(filter(_shortest, each), key=_shortest, reverse=True)

        def innermost(group: re.Match[str]) -> str:
            branches = [sets(branch) for branch in group[1].split("|")]
            required = all(branches) and not group[1].startswith("?")  # That is a look-around.
            groups.append(tuple(text for each in branches for text in each[0]) if required else ())
            return f"<{len(groups) - 1}>"

        while "(" in rest:
            rest = re.sub(r"\(([^()]*)\)", innermost, rest)
        if "|" in rest:
            raise ValueError(f"alternatives need brackets in {self.source!r}")
        return tuple(sets(rest))


def _blank(token: re.Match[str]) -> str:
    """Simplify a token: a count becomes optional, a group's name nothing, the rest unknown."""
    return {"{": "?", "?": ""}.get(token[0][0], ".")


def _shortest(phrases: tuple[str, ...]) -> int:
    return min(map(len, phrases), default=0)


@dataclass(frozen=True)
class Sign:
    """Terms that must all hold. Each is a pattern or an `@fact`; `!` in front denies it."""

    confidence: Confidence
    terms: tuple[str, ...]


@dataclass(frozen=True)
class Rule:
    id: str
    layer: str
    kind: Kind
    cause: tuple[str, ...]
    """Wordings, most exact first. The first whose `{values}` are all known is used."""
    fix: tuple[str, ...]
    signs: tuple[Sign, ...]
    """Surest first."""
    explains: tuple[str, ...]
    """Causes that are mere symptoms once this one is found."""


@dataclass(frozen=True)
class Lead:
    words: str
    """A regular expression for the lower-case lines that come from this layer."""
    title: str
    next: str


@dataclass(frozen=True)
class Rulebook:
    rules: Mapping[str, Rule]
    facts: Mapping[str, tuple[str, ...]]
    """For each name, the patterns of which any one establishes it."""
    leads: Mapping[str, Lead]
    """By layer, what to say of an error that no rule covers."""

    @cached_property
    def patterns(self) -> tuple[Pattern, ...]:
        terms = [term for rule in self.rules.values() for s in rule.signs for term in s.terms]
        terms += [source for sources in self.facts.values() for source in sources]
        sources = dict.fromkeys(term.removeprefix("!") for term in terms)
        return tuple(Pattern(source) for source in sources if not source.startswith("@"))

    @cached_property
    def words(self) -> frozenset[bytes]:
        """The patterns' words, with each name such as `no_?device` both joined and apart."""
        text = re.sub(r"\\.|\?P<\w+>", " ", " ".join(each.source for each in self.patterns))
        return frozenset(re.findall(b"[a-z]{2,}", f"{text} {text.replace('_?', '')}".encode()))


@cache
def load() -> Rulebook:
    rules = {id: _rule(id, layer, table) for layer in LAYERS for id, table in _read(layer).items()}
    facts = {f"@{name}": _many(each) for name, each in _read("facts").items()}
    return Rulebook(rules, facts, {layer: Lead(**row) for layer, row in _read("leads").items()})


def _read(name: str) -> dict[str, Any]:
    return parse_toml(files("cudaup.diagnose").joinpath(f"rules/{name}.toml").read_text("utf-8"))


def _rule(id: str, layer: str, table: dict[str, Any]) -> Rule:
    signs = [Sign(level, _many(terms)) for level in CONFIDENCES for terms in table.get(level, ())]
    return Rule(
        id=id,
        layer=layer,
        kind=table.get("kind", "fault"),
        cause=_many(table["cause"]),
        fix=_many(table["fix"]),
        signs=tuple(signs),
        explains=_many(table.get("explains", [])),
    )


def _many(value: str | list[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)
