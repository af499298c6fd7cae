"""The flags that several commands share."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from cudaup import settings
from cudaup.catalog import Catalog, load
from cudaup.catalog.describe import describe
from cudaup.errors import BadInput
from cudaup.model.machine import Machine
from cudaup.valuetypes import Boolean

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

Command = TypeVar("Command", bound=Callable[..., Any])

_MACHINE = {
    "os": ("OS", "Describe a machine: ubuntu-22.04."),
    "instance": ("TYPE", "Its cloud type: aws:g5.xlarge."),
    "arch": ("ARCH", "x86_64 (the default) or aarch64."),
    "installed_driver": ("VERSION", "The driver that it has."),
}

json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
python_flag = click.option(
    "--python", "pythons", metavar="PATH", multiple=True, help="Check this one too."
)


def setting_flags(keys: Iterable[str] = settings.KEYS) -> Callable[[Command], Command]:
    """Add a flag for each setting, named without `cuda_` and passed under the setting's key."""

    def decorate(command: Command) -> Command:
        for key in reversed(list(keys)):
            setting = settings.SETTINGS[key]
            is_switch = isinstance(setting.type, Boolean)
            option = click.option(
                f"{setting.flag}/--no-{setting.flag[2:]}" if is_switch else setting.flag,
                key,
                metavar=None if is_switch else setting.type.metavar,
                default=None,
                help=setting.help,
                shell_complete=_complete,
            )
            command = option(command)
        return command

    return decorate


def machine_flags(command: Command) -> Command:
    """Add the flags that describe a machine in place of a real one. `described` reads them."""
    for key, (metavar, text) in reversed(_MACHINE.items()):
        option = click.option(_flag(key), metavar=metavar, help=text, shell_complete=_complete)
        command = option(command)
    return command


def described(flags: Mapping[str, Any], catalog: Catalog) -> Machine | None:
    """Build the machine that a command's flags describe; None if they leave it to a real one."""
    words = {key: flags[key] for key in _MACHINE if flags[key] is not None}
    if not words:
        return None
    if "os" not in words:
        flag = _flag(next(iter(words)))
        raise BadInput(f"{flag} describes a machine, so it needs --os too, such as ubuntu-24.04.")
    gpu = settings.parse({"cuda_gpu": flags.get("cuda_gpu")}, catalog).gpu
    return describe(catalog, gpu=gpu, **words)


def given(flags: Mapping[str, Any], *, local: bool = True) -> dict[str, Any]:
    """Pick out the settings that were passed. On this machine a prefix may be a relative path."""
    data = {
        key: value for key, value in flags.items() if value is not None and key in settings.KEYS
    }
    prefix = data.get("cuda_prefix")
    if local and prefix and not prefix.startswith("~"):
        data["cuda_prefix"] = str(Path(prefix).resolve())
    return data


def on_this_machine(pythons: Iterable[str]) -> tuple[str, ...]:
    """Make paths absolute, but do not resolve them: a venv's python is a link out of the venv."""
    return tuple(
        os.path.abspath(os.path.expanduser(path)) if "/" in path else path for path in pythons
    )


def _complete(_: click.Context, option: click.Parameter, typed: str) -> list["CompletionItem"]:
    from click.shell_completion import CompletionItem

    key = option.name or ""
    metavar = settings.SETTINGS[key].type.metavar if key in settings.SETTINGS else ""
    if metavar in ("FOLDER", "FILE"):
        return [CompletionItem(typed, type="dir" if metavar == "FOLDER" else "file")]
    done = typed[: typed.rfind(",") + 1] if metavar == "LIST" else ""
    values = (done + value for value in dict.fromkeys(_values(key, load())))
    return [CompletionItem(value) for value in values if value.lower().startswith(typed.lower())]


def _values(key: str, catalog: Catalog) -> Iterable[str]:
    """List a flag's values. Instance types go without their cloud, as bash splits at a colon."""
    match key:
        case "os":
            return [f"{name}-{row.version}" for row in catalog.platforms for name in row.ids]
        case "instance":
            return [instance.type for instance in catalog.instances.all if not instance.amd]
        case "arch":
            return ["x86_64", "aarch64"]
        case "installed_driver":
            return [str(branch.number) for branch in catalog.branches]
    return settings.SETTINGS[key].type.completions(catalog)


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")
