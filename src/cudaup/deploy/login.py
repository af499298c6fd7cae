"""Who a script runs as, and with which environment: pyinfra's global arguments, as shell text."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from importlib.resources import files
from typing import Any

from pyinfra.api import Config, HiddenValue

from cudaup.errors import BadInput

# Drops a password that nothing asked for. It has no `$`, which `sudo -i` would expand.
SHELL = ("sh", "-c", "sed '1,/^#script/d' | sh")


@dataclass(frozen=True)
class Login:
    """Each field is the pyinfra argument of that name, less its underscore."""

    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    sudo: bool = False
    sudo_user: str = ""
    sudo_password: str = field(default="", repr=False)
    use_sudo_login: bool = False
    preserve_sudo_env: bool = False
    su_user: str = ""
    su_password: str = field(default="", repr=False)
    su_shell: str = ""
    use_su_login: bool = False
    preserve_su_env: bool = False
    doas: bool = False
    doas_user: str = ""
    dzdo: bool = False
    dzdo_user: str = ""

    @classmethod
    def read(cls, arguments: Mapping[str, Any], config: Config) -> "Login":
        """Take each field from `arguments`, or else from pyinfra's config."""
        values: dict[str, Any] = {"env": _environment(arguments.get("_env") or {}, config)}
        for each in fields(cls)[1:]:
            value = _unmasked(arguments.get(f"_{each.name}", getattr(config, each.name.upper())))
            if value and each.type is str and not (isinstance(value, str) and "\n" not in value):
                raise BadInput(f"_{each.name} must be one line of text.")
            values[each.name] = value or each.default
        return cls(**values)

    @property
    def switches_user(self) -> bool:
        return bool(self.sudo or self.su_user or self.doas or self.dzdo)

    @property
    def user(self) -> str:
        """The user that it switches to."""
        return self.su_user or self.sudo_user or self.dzdo_user or self.doas_user or "root"

    def exports(self) -> str:
        return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in self.env.items())

    def become(self, script: str, *, unless_root: bool = False) -> str:
        """Wrap `script` in one that runs it as the other user, or else prints why it cannot."""
        variables = {
            "command": self._command("-n"),
            "password_command": self._command("-S", "-k", "-p", ""),
            "sudo_password": _line(self.sudo_password) if self.sudo else "",
            "su_password": _line(self.su_password) if self.su_user else "",
            # Background commands must outlive a terminal that was made for sudo.
            "script": f"trap '' HUP\n{script}",
        }
        # Were one of these names exported by the login, it would stay so.
        lines = [f"unset passwords {' '.join(variables)}"]
        lines += [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
        if unless_root:
            lines.append(f'[ "$(id -u)" != 0 ] || command={shlex.quote(shlex.join(SHELL))}')
        return "\n".join([*lines, files("cudaup.remote").joinpath("sh/become.sh").read_text()])

    def _command(self, *sudo_flags: str) -> str:
        """The command line that starts the other user's shell, in pyinfra's order."""
        words: list[str] = []
        if self.doas:
            words += ["doas", "-n", *_options(u=self.doas_user)]
        if self.dzdo:
            words += ["dzdo", "-H", "-n", *_options(u=self.dzdo_user)]
        if self.sudo:
            options = _options(i=self.use_sudo_login, E=self.preserve_sudo_env, u=self.sudo_user)
            words += ["sudo", "-H", *sudo_flags, *options]
        if not self.su_user:
            return shlex.join([*words, *SHELL])
        words += ["su", *_options(l=self.use_su_login, m=self.preserve_su_env)]
        shell = f' -s "$(command -v {shlex.quote(self.su_shell)})"' if self.su_shell else ""
        return f"{shlex.join(words)}{shell} {shlex.join([self.su_user, '-c', shlex.join(SHELL)])}"


def _options(**values: str | bool) -> list[str]:
    words = []
    for letter, value in values.items():
        if value:
            words += [f"-{letter}", value] if isinstance(value, str) else [f"-{letter}"]
    return words


def _environment(given: object, config: Config) -> dict[str, str]:
    if not isinstance(given, Mapping):
        raise BadInput('_env must be a dictionary, such as {"https_proxy": "http://proxy:3128"}.')
    inherited = {name: os.environ[name] for name in config.INHERIT_ENV if name in os.environ}
    env = {**inherited, **config.ENV, **given}
    for name in env:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", str(name)):
            raise BadInput(f"_env has {name!r}, which is not the name of a variable.")
    return {name: str(_unmasked(value)) for name, value in env.items()}


def _unmasked(value: object) -> object:
    return value.unmask() if isinstance(value, HiddenValue) else value


def _line(text: str) -> str:
    return f"{text}\n" if text else ""
