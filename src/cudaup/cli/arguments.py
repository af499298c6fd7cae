"""Reading a command's arguments as people type them, before click does."""

import re
from collections import Counter
from itertools import islice

import click

from cudaup import catalog, settings
from cudaup.errors import BadInput
from cudaup.model.request import FRAMEWORKS
from cudaup.settings import Setting
from cudaup.valuetypes import Boolean

# torch=2.7, torch==2.7, torch>=2.7, --pytorch, --cuda_driver=580
_SETTING = re.compile(
    r"(?P<dashes>--)?(?P<name>[\w-]+)(?P<assignment>(=(?!=)|(?=[=!~]=|[<>]))(?P<value>.*))?"
)
_Group = tuple[Setting | None, list[str]]
"""A flag with its value, or another word, and the setting that it gives."""


def normalize(words: list[str], command: click.Command, parent: click.Context) -> list[str]:
    """Rewrite a command's arguments as plain flags, and refuse any that is given twice."""
    # In this context parsing raises no error: the real parse reports those.
    context = click.Context(command, parent, resilient_parsing=True, **command.context_settings)
    words = _as_flags(words, context)
    _refuse_repeats(words, context)
    return words


def _as_flags(words: list[str], context: click.Context) -> list[str]:
    """Respell settings as flags: they may also be typed as for pyinfra or for pip.

    A `key=value` replaces an earlier value, with a note, so that a suggestion can be appended.
    """
    options = [each for each in context.command.params if isinstance(each, click.Option)]
    take_values = {flag for option in options if not option.is_flag for flag in option.opts}
    names = _setting_names(options)
    groups: list[_Group] = []
    rest = iter(words)
    for typed in rest:
        setting, word = _respell(typed, names)
        if setting and not typed.startswith("-"):
            groups = _without(groups, setting)
        if word == "--" or not (word.startswith("-") or context.allow_interspersed_args):
            groups.append((None, [word, *rest]))
        elif word != "--data":
            groups.append((setting, [word, *islice(rest, 1 if word in take_values else 0)]))
    return [word for _, group in groups for word in group]


def _respell(word: str, names: dict[str, Setting]) -> tuple[Setting | None, str]:
    """Find the setting that a word gives, if any, and write it as that setting's flag."""
    if word in FRAMEWORKS and word in names:
        raise BadInput(f"Write {word}=latest, or give a version. For a host, write `-- {word}`.")
    if word.startswith("--no-"):
        return names.get(word.removeprefix("--no-")), word
    found = _SETTING.fullmatch(word)
    if not found or not (found["dashes"] or found["assignment"]):
        return None, word
    setting = names.get(found["name"].lower().replace("-", "_"))
    if setting and found["assignment"]:
        return setting, _with_value(setting, found["value"])
    if setting:
        return setting, setting.flag
    if not found["dashes"] and (meant := settings.meant_by(found["name"])) in names:
        raise BadInput(f"Unknown setting {found['name']!r}. Did you mean {meant}?")
    return None, word


def _refuse_repeats(words: list[str], context: click.Context) -> None:
    """Refuse a flag that is given twice, of which click would silently take the last."""
    _, _, order = context.command.make_parser(context).parse_args(list(words))
    for option, times in Counter(order).items():
        if times == 1 or not isinstance(option, click.Option) or option.multiple or option.count:
            continue
        if option.secondary_opts or not option.is_flag:
            flags = " or ".join([max(option.opts, key=len), *option.secondary_opts])
            advice = ", with commas between its values" if option.metavar == "LIST" else ""
            raise BadInput(f"{flags} is given {times} times. Give it once{advice}.")


def _setting_names(options: list[click.Option]) -> dict[str, Setting]:
    """Map every name of each setting that has a flag among `options` to it."""
    flags = {
        flag
        for option in options
        for flag in option.opts
        if option.name in settings.SETTINGS or option.secondary_opts
    }
    return {
        name: setting
        for setting in settings.SETTINGS.values()
        if setting.flag in flags
        for name in (setting.key, setting.field, *setting.aliases)
    }


def _with_value(setting: Setting, value: str) -> str:
    if not isinstance(setting.type, Boolean):
        return f"{setting.flag}={value}"
    is_on = setting.type.parse(setting.key, value, catalog.load())
    return setting.flag if is_on else f"--no-{setting.flag[2:]}"


def _without(groups: list[_Group], setting: Setting) -> list[_Group]:
    if any(earlier is setting for earlier, _ in groups):
        click.echo(f"Note: the last value of {setting.key} replaces the earlier one.", err=True)
    return [group for group in groups if group[0] is not setting]
