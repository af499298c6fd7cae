"""The lines that remote/sh/facts.sh prints. A host's text is used only where it fits a pattern."""

import re
from collections import defaultdict

NAME = r"[A-Za-z0-9][\w.+~-]*"
NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9}){0,3}"
PATH = r"(?:/(?!\.\.?(?:/| |$))[\w.+@-]+)+"


class Facts:
    """Lines by their first word. `"word" in facts` asks for the line "is word"."""

    def __init__(self, lines: list[str]) -> None:
        self.lines: dict[str, list[str]] = defaultdict(list)
        for line in lines:
            key, _, rest = line.partition(" ")
            self.lines[key].append(rest)

    def all(self, key: str, pattern: str) -> list[tuple[str, ...]]:
        matches = (re.fullmatch(pattern, line) for line in self.lines[key])
        return list(dict.fromkeys(match.groups("") for match in matches if match))

    def pairs(self, key: str, pattern: str) -> list[tuple[str, str]]:
        return [(first, second) for first, second in self.all(key, pattern)]

    def one(self, key: str, pattern: str) -> str | None:
        return next((groups[0] for groups in self.all(key, pattern)), None)

    def __contains__(self, flag: str) -> bool:
        return flag in self.lines["is"]
