"""Profiles: the files that set variables in a shell, in the languages of sh, fish and csh.

A profile is named by the path of its sh file, which zsh reads too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from cudaup.model.host import Host
from cudaup.model.layout import Layout
from cudaup.plan.actions import HEADER, File


@dataclass(frozen=True)
class Export:
    name: str
    value: str
    prepend: bool = False
    """Whether the value is a folder to put first in a search path that lacks it."""


@dataclass(frozen=True)
class Language:
    suffix: str
    assign: str
    prepend: str
    include: str

    def line(self, export: Export) -> str:
        template = self.prepend if export.prepend else self.assign
        return template.format(name=export.name, value=export.value)


SH = Language(
    ".sh",
    assign="export {name}={value}",
    prepend='case ":${{{name}-}}:" in *:{value}:*) ;; '
    '*) export {name}="{value}${{{name}:+:${name}}}" ;; esac',
    include="[ ! -e {path} ] || . {path}",
)
FISH = Language(
    ".fish",
    assign="set -gx {name} {value}",
    prepend='contains {value} ${name}; or set -gx {name} {value} (string split -n : -- "${name}")',
    include="not test -e {path}; or source {path}",
)
CSH = Language(
    ".csh",
    assign="setenv {name} {value}",
    prepend='if (! $?{name}) setenv {name} ""\n'
    'if ("${{{name}}}" == "") setenv {name} {value}\n'
    'if (":${{{name}}}:" !~ *:{value}:*) setenv {name} "{value}:${{{name}}}"',
    include="if (-e {path}) source {path}",
)
FISH_FOLDER = "/etc/fish/conf.d"
DEBIAN_CSH_FOLDER = "/etc/csh/login.d"
PROFILE_FOLDER = "/etc/profile.d"


def files(
    host: Host, profile: str, exports: Sequence[Export], includes: Sequence[str] = ()
) -> list[File]:
    """Write a profile for each shell that is to have one. `includes` are further profiles."""
    written = []
    for language, path in _targets(host, profile):
        lines = [language.line(export) for export in exports]
        lines += [language.include.format(path=_as(language, each)) for each in includes]
        if path.startswith(f"{FISH_FOLDER}/"):  # Every fish reads it, and would undo a user's own.
            lines = ["if status is-login", *(f"    {line}" for line in lines), "end"]
        written.append(File(path, HEADER + "".join(f"{line}\n" for line in lines)))
    return written


def paths(layout: Layout, profile: str) -> list[str]:
    """List every path that a profile can have, whichever shells are installed."""
    if not layout.system_wide:
        return [_as(language, profile) for language in (SH, FISH, CSH)]
    csh = (_as(CSH, profile, folder) for folder in (DEBIAN_CSH_FOLDER, PROFILE_FOLDER))
    return [profile, _as(FISH, profile, FISH_FOLDER), *csh]


def _targets(host: Host, profile: str) -> list[tuple[Language, str]]:
    """Every shell's file in a prefix, which hosts may share; system-wide, the installed shells'."""
    if not host.layout.system_wide:
        return [(language, _as(language, profile)) for language in (SH, FISH, CSH)]
    targets = [(SH, profile)]
    if "/etc/fish" in host.startup_files:
        targets.append((FISH, _as(FISH, profile, FISH_FOLDER)))
    if DEBIAN_CSH_FOLDER in host.startup_files:
        targets.append((CSH, _as(CSH, profile, DEBIAN_CSH_FOLDER)))
    elif "/etc/csh.login" in host.startup_files:
        targets.append((CSH, _as(CSH, profile, PROFILE_FOLDER)))
    return targets


def _as(language: Language, profile: str, folder: str | None = None) -> str:
    path = PurePosixPath(profile).with_suffix(language.suffix)
    return f"{folder or path.parent}/{path.name}"
