"""Text for a terminal."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterable

WIDTH = 80
_NARROWEST = 40


def terminal_width() -> int:
    """Return COLUMNS if it is set, else the terminal's width, else 80 where output is piped."""
    if "COLUMNS" in os.environ or sys.stdout.isatty():
        return max(shutil.get_terminal_size((WIDTH, 24)).columns, _NARROWEST)
    return WIDTH


def wrap(lead: str, text: str, width: int | None = None) -> list[str]:
    """Wrap `text` after `lead`, with later lines indented to match. Paths and flags stay whole."""
    return textwrap.wrap(
        text,
        width or terminal_width(),
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )


def listed(items: Iterable[object]) -> str:
    """Join items as "a, b and c"."""
    *most, last = [str(item) for item in items] or ["none"]
    return f"{', '.join(most)} and {last}" if most else last
