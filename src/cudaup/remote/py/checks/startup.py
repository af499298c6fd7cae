"""Finds the lines of shells' start-up files that name a CUDA, without running them."""

import glob
import os
import re
from typing import Dict, Iterator, List, NamedTuple

from .text import contents

Env = Dict[str, str]
LOGIN_PATH = "/usr/local/bin:/usr/bin:/bin"
FILE_LIMIT = 1 << 16  # characters
STARTUP_FILES = """
/etc/environment /etc/profile /etc/profile.d/* /etc/bash.bashrc /etc/bashrc /etc/zsh/z*
/etc/zsh[er]* /etc/zprofile /etc/csh.* /etc/csh/*.d/* /etc/fish/config.fish /etc/fish/conf.d/*
~/.profile ~/.bash_profile ~/.bash_login ~/.bashrc ~/.bashrc.d/* ~/.bash_aliases ~/.zshenv
~/.zprofile ~/.zshrc ~/.zlogin ~/.cshrc ~/.tcshrc ~/.login
~/.config/fish/config.fish ~/.config/fish/conf.d/*
"""
ASSIGNMENT = re.compile(
    r"""(?:\b(\w+)=|\b(?:setenv|set(?: -\w+)*) +(\w+) +(?:= *)?|\b(fish_add_path) +)([^;#&|]*)"""
)
INCLUDE = re.compile(r"""(?:^|[\s;&|])(?:\.|source) +["']?([^\s"';&|]+)""")
MODULE = re.compile(r"\b(module +(load|add)|ml|spack +load) .*(cuda|cudnn|nvhpc)", re.IGNORECASE)
CUDA_FILES = ("nvcc", "bin/nvcc", "libcudart.so*", "libcublas.so*", "libcudnn.so*", "libcuda.so")


class Line(NamedTuple):
    """A line of a start-up file that puts CUDA's folders in a variable, or loads a module."""

    place: str
    variable: str = ""
    folder: str = ""

    def is_cudaups(self, prefix: str) -> bool:
        return "/cudaup" in self.place or f"{self.folder}/".startswith(prefix)


class Setting(NamedTuple):
    variable: str
    folder: str


def cuda_lines(env: Env) -> List[Line]:
    """Read the start-up files, and those that they source."""
    known, lines = dict(env, PATH="", LD_LIBRARY_PATH=""), []
    patterns = STARTUP_FILES.replace("~", glob.escape(env["HOME"]).replace(" ", "?")).split()
    paths = [path for pattern in patterns for path in sorted(glob.glob(pattern))]
    for path in paths:
        for number, text in enumerate(contents(path, FILE_LIMIT).split("\n"), 1):
            if text.lstrip().startswith("#"):
                continue
            place = f"{path}:{number}"
            lines += [Line(place, *each) for each in _assignments(text, known)]
            lines += [Line(place)] if MODULE.search(text) else []
            included = (_expand(name, known) for name in INCLUDE.findall(text))
            paths += [
                e for e in included if e not in paths and os.path.isfile(e) and len(paths) < 200
            ]
    return lines


def pam_environment(text: str) -> Env:
    """Read /etc/environment as pam_env does for every login: it expands nothing."""
    lines = re.findall(r"^[ \t]*(?:export )?(\w+)=([^#\n]*)", text, re.MULTILINE)
    return {name: value.strip().strip("\"'") for name, value in lines}


def _assignments(text: str, known: Env) -> Iterator[Setting]:
    for plain, other, fish, value in ASSIGNMENT.findall(text):
        name, value = "PATH" if fish else plain or other, _expand(value, known)
        if name.upper() in ("PATH", "LD_LIBRARY_PATH", "CUDA_HOME"):
            named = [
                e for e in re.findall(r"/[^\s:(){}$]*", value) if e not in LOGIN_PATH.split(":")
            ]
            folders = named if name == "CUDA_HOME" else filter(is_cuda, named)
            yield from (Setting(name.upper(), os.path.normpath(each)) for each in folders)
        # What a search path held before is another line's doing.
        known[name] = "" if name.upper() in ("PATH", "LD_LIBRARY_PATH") else value.strip()[:1000]


def _expand(text: str, known: Env) -> str:
    text = re.sub(r"(^|[\s:])~(?=/)", r"\1$HOME", re.sub("[\"']", "", text))
    return re.sub(r"\$(\{\w+\}|\w+)", lambda name: known.get(name.group(1).strip("{}"), ""), text)


def blame(setting: Setting, lines: List[Line]) -> str:
    """Say which lines make this setting."""
    folder = os.path.normpath(setting.folder)
    places = [each.place for each in lines if each[1:] == (setting.variable, folder)]
    places = places or [each.place for each in lines if not each.variable]
    subject = " and ".join(dict.fromkeys(places)) or "something at start-up"
    if setting.variable == "CUDA_HOME":
        return f"{subject} sets CUDA_HOME to {folder}"
    return f"{subject} puts {folder} on {setting.variable}"


def is_cuda(folder: str) -> bool:
    """Whether it holds part of a toolkit, or is named like one that has been removed."""
    if not os.path.exists(folder):
        return "/cuda" in folder
    return any(glob.glob(os.path.join(glob.escape(folder), name)) for name in CUDA_FILES)
