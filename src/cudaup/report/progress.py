"""Each host's progress: a live table on a terminal, and plain lines anywhere else."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import click
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from cudaup.report.table import size
from cudaup.runner import Listener

QUIET_SECONDS = 15
FAILURE_LINES = 30
LIVE_ROWS = 20


@dataclass
class _Step:
    title: str
    size: int = 0
    started: float = field(default_factory=time.monotonic)
    reported: float = field(default_factory=time.monotonic)

    @property
    def figures(self) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self.started), 60)
        return f"{minutes}:{seconds:02}" + (f"  {size(self.size)}" if self.size >= 10**6 else "")


class PlainProgress(Listener):
    """A line for each step, and one now and then while a step lasts."""

    def __init__(self) -> None:
        self._steps: dict[str, _Step] = {}

    def step(self, host: str, title: str) -> None:
        self._steps[host] = _Step(title)
        self.echo(host, title)

    def progress(self, host: str, size: int) -> None:
        if step := self._steps.get(host):
            step.size = max(step.size, size)
            if time.monotonic() - step.reported >= QUIET_SECONDS:
                step.reported = time.monotonic()
                self.echo(host, f"  still running, {step.figures}")

    def failed(self, host: str, output: Sequence[str]) -> None:
        for line in output[-FAILURE_LINES:]:
            self.echo(host, f"  | {line}")

    def ended(self, host: str) -> None:
        self._steps.pop(host, None)

    def echo(self, host: str, text: str) -> None:
        click.echo(f"[{host}] {text}", err=True)


class LiveProgress(PlainProgress):
    """A row for each host that is at work. Until `live` is entered, it prints plain lines."""

    def __init__(self) -> None:
        super().__init__()
        self.live = Live(console=Console(stderr=True), get_renderable=self._table, transient=True)

    def step(self, host: str, title: str) -> None:
        if not self.live.is_started:
            return super().step(host, title)
        self._close(host)
        self._steps[host] = _Step(title)
        return None

    def progress(self, host: str, size: int) -> None:
        if step := self._steps.get(host):
            step.size = max(step.size, size)

    def failed(self, host: str, output: Sequence[str]) -> None:
        self._close(host)
        super().failed(host, output)

    def ended(self, host: str) -> None:
        self._close(host)

    def _close(self, host: str) -> None:
        if step := self._steps.pop(host, None):
            self.echo(host, f"{step.title}  {step.figures}")

    def echo(self, host: str, text: str) -> None:
        self.live.console.print(Text(f"[{host}] {text}"), soft_wrap=True)

    def _table(self) -> Table:
        table = Table.grid(padding=(0, 2))
        for ratio in (None, None, 1):
            table.add_column(no_wrap=True, ratio=ratio)
        steps = list(self._steps.items())
        for host, step in steps[:LIVE_ROWS]:
            table.add_row(Text(host, "bold"), Text(step.figures, "cyan"), Text(step.title))
        if len(steps) > LIVE_ROWS:
            table.add_row("", "", f"and {len(steps) - LIVE_ROWS} more hosts")
        return table
