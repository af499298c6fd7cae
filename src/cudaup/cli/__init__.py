"""The `cudaup` command."""

import atexit
import gc
import json
from importlib import import_module
from typing import Any

import click

from cudaup.cli.arguments import normalize
from cudaup.errors import Conflict, CudaupError
from cudaup.lines import wrap
from cudaup.spelling import nearest

COMMANDS = (
    *("resolve", "plan", "apply", "run", "status", "verify", "diagnose", "history", "rollback"),
    *("clean", "remove", "lock", "bundle", "export", "cloud-init", "catalog"),
)
ALIASES = {"install": "apply", "uninstall": "remove", "doctor": "diagnose"}


class _Commands(click.Group):
    """Imports a command's module only when it is called, which keeps start-up short."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        command: click.Command = getattr(import_module(f"cudaup.cli.{name}"), name)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        match args:
            case ["help", *rest]:
                args = [*rest[:1], "--help"]
            case ["version"]:
                args = ["--version"]
        return super().parse_args(ctx, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        typed, *words = args
        name = ALIASES.get(typed, typed)
        command = self.get_command(ctx, name)
        if ctx.resilient_parsing:  # A shell is completing the line, which may be half typed.
            return name, command, words
        if command is None:
            meant = nearest(typed.lower(), [*COMMANDS, *ALIASES]) or ""
            ctx.fail(f"No such command {typed!r}. The nearest is {ALIASES.get(meant, meant)}.")
        return name, command, normalize(words, command, ctx)

    def invoke(self, ctx: click.Context) -> Any:
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except CudaupError as error:
            click.echo("\n".join(wrap("", f"Error: {error}")), err=True)
            if as_json:
                details = error.as_json() if isinstance(error, Conflict) else {}
                click.echo(json.dumps({"ok": False, "error": str(error), **details}))
            ctx.exit(error.exit_status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="cudaup")
def main() -> None:
    """Install a matching NVIDIA driver, CUDA, cuDNN and framework, and prove that it computes.

    \b
    Examples:
      cudaup resolve --tensorflow 2.15 --gpu "RTX 3090" --os ubuntu-22.04
      cudaup apply --torch latest --prefix ~/gpu
      cudaup diagnose train.log
    """
    # A fifth of a short run would go on looking for garbage among the imported modules.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
