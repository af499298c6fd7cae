"""Rows as lines that fit the terminal."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from cudaup.lines import terminal_width, wrap

MAX_NAMES = 12
_MIN_LAST_COLUMN = 20


def table(rows: Iterable[Sequence[str]], header: Sequence[str] = (), indent: int = 0) -> list[str]:
    """Align rows in columns. The last wraps, but a long word such as a path stays whole.

    Where that would leave it no room, every column wraps.
    """
    rows = [header, *rows] if header else list(rows)
    if not rows:
        return []
    lead = sum(max(len(row[column]) for row in rows) + 2 for column in range(len(rows[0]) - 1))
    width = terminal_width() - indent
    fits = width - lead >= min(_MIN_LAST_COLUMN, max(len(row[-1]) for row in rows) + 1)
    grid = Table.grid(*(Column(overflow="fold") for _ in rows[0]), padding=(0, 2))
    for *cells, last in rows:
        text = "\n".join(wrap("", last, width - lead)) if fits else last
        grid.add_row(*map(Text, cells), Text(text))
    console = Console(width=10_000 if fits else width, color_system=None)
    with console.capture() as capture:
        console.print(grid)
    return [(" " * indent + line).rstrip() for line in capture.get().splitlines()]


def bullets(title: str, items: Iterable[str]) -> list[str]:
    lines = [line for item in items for line in wrap("  - ", item)]
    return [f"{title}:", *lines] if lines else []


def by_host(hosts: Iterable[tuple[str, Iterable[str]]]) -> list[str]:
    """Put each host's lines under a heading. Hosts with the same lines share one."""
    groups: dict[tuple[str, ...], dict[str, None]] = defaultdict(dict)
    for name, lines in hosts:
        groups[tuple(lines)][name] = None
    return [line for body, names in groups.items() for line in ("", *heading([*names]), *body)][1:]


def heading(names: Sequence[str]) -> list[str]:
    more = f" and {len(names) - MAX_NAMES} more" if len(names) > MAX_NAMES else ""
    count = f"{len(names)} hosts: " if len(names) > 1 else ""
    return wrap("== ", count + ", ".join(names[:MAX_NAMES]) + more)


def size(count: int) -> str:
    """Write a number of bytes in kB, MB or GB."""
    if count >= 10**9:
        return f"{count / 10**9:.1f} GB"
    return f"{count / 10**6:.0f} MB" if count >= 10**6 else f"{count / 1000:.0f} kB"
