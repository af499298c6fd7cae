"""Reads text files, and the version numbers in text."""

import re
from typing import List, Sequence, Tuple


def contents(path: str, limit: int = -1) -> str:
    """A file's text, or nothing if it cannot be read."""
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            return file.read(limit)
    except OSError:
        return ""


def numbers(text: str) -> List[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


def release(version: str) -> Tuple[int, ...]:
    """2.7.1+cu126 is (2, 7, 1), and 2.8 is (2, 8, 0)."""
    parts = numbers(re.sub(r"\.?[^\d.].*", "", version))
    return (*parts, *[0] * (3 - len(parts)))


def dotted(version: Sequence[int]) -> str:
    return ".".join(map(str, version))
