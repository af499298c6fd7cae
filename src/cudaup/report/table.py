"""Rows as lines that fit the terminal."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from cudaup.lines import terminal_width, wrap

MAX_NAMES = 12


def table(rows: Iterable[Sequence[str]], header: Sequence[str] = (), indent: int = 0) -> list[str]:
    """Only the last column wraps. A word too long for it, such as a path, stays whole."""
    rows = [header, *rows] if header else list(rows)
    if not rows:
        return []
    lead = sum(max(len(row[column]) for row in rows) + 2 for column in range(len(rows[0]) - 1))
    room = max(terminal_width() - indent - lead, 20)
    grid = Table.grid(padding=(0, 2))
    for *cells, last in rows:
        grid.add_row(*map(Text, cells), Text("\n".join(wrap("", last, room))))
    console = Console(width=10_000, color_system=None)
    with console.capture() as capture:
        console.print(grid)
    return [(" " * indent + line).rstrip() for line in capture.get().splitlines()]


def bullets(title: str, items: Iterable[str]) -> list[str]:
    lines = [line for item in items for line in wrap("  - ", item)]
    return [f"{title}:", *lines] if lines else []


def heading(names: Sequence[str]) -> list[str]:
    more = f" and {len(names) - MAX_NAMES} more" if len(names) > MAX_NAMES else ""
    count = f"{len(names)} hosts: " if len(names) > 1 else ""
    return wrap("== ", count + ", ".join(names[:MAX_NAMES]) + more)


def size(count: int) -> str:
    """Bytes, as people say them."""
    if count >= 10**9:
        return f"{count / 10**9:.1f} GB"
    return f"{count / 10**6:.0f} MB" if count >= 10**6 else f"{count / 1000:.0f} kB"
