"""Finding what a misspelt word was meant to be."""

import difflib
from collections.abc import Iterable


def nearest(word: str, options: Iterable[str], cutoff: float = 0) -> str | None:
    """Return the option most like `word`, if its likeness, from 0 to 1, reaches `cutoff`."""
    return next(iter(difflib.get_close_matches(word[:100], list(options), 1, cutoff)), None)


def is_typo(word: str, name: str) -> bool:
    """Tell whether `word` is one slip of the fingers away from `name`.

    A short name with a foreign letter is another word: `touch` is not `torch`, but `troch` is.
    """
    if abs(len(word) - len(name)) > 1 or len(word) < 3 or word[0] != name[0]:
        return False
    if len(name) < 6 and not set(word) <= set(name):
        return False
    return sorted(word) == sorted(name) or bool(nearest(word, [name], 0.8))
