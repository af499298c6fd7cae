"""What a new shell gets of CUDA, and which line of which start-up file gives it another."""

import glob
import os
import pwd
import re
import shutil
from typing import Callable, Dict, Iterator, List, NamedTuple, Optional

from .child import Child
from .result import FAILED, PASSED, Result, skipped
from .session import BRIEF, Session
from .toolkit import library_path

Env = Dict[str, str]
LOGIN_PATH = "/usr/local/bin:/usr/bin:/bin"
SHELLS = ("sh", "bash", "dash", "ksh", "mksh", "zsh", "fish", "csh", "tcsh")
INTERACTIVE_SECONDS = 20.0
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


class Stale(NamedTuple):
    variable: str
    folder: str


def check(session: Session, home: Optional[str], breaks: Callable[[str], str]) -> Optional[Result]:
    """Log in afresh: this process has the variables from before the installation.

    `breaks` says what fails with a given LD_LIBRARY_PATH. Where shells were promised no toolkit,
    there is a result only if a setting is stale.
    """
    promised, ours = session.target["shell"] and home, session.target["prefix"] + "/"
    try:
        user = pwd.getpwuid(os.getuid())
    except KeyError:
        return skipped("this user has no login") if promised else None
    program = user.pw_shell if os.path.basename(user.pw_shell) in SHELLS else "/bin/sh"
    base = {"USER": user.pw_name, "SHELL": program, "PATH": LOGIN_PATH, "TERM": "dumb"}
    base.update(pam_environment(_head("/etc/environment")), HOME=user.pw_dir)
    lines = [each for each in cuda_lines(base) if not each.is_cudaups(ours)]
    if not (promised or lines):
        return None

    def start(flag: str, seconds: float = BRIEF, **more: str) -> Child:
        shell = Child([program, flag], dict(base, **more), "echo; exec env\n")
        return shell.finish(session.deadline(seconds))

    login = start("-l")
    shells, result = [_variables(login)], None
    if promised and login.status != 0:
        return login.failure(f"{program} -l", session.deadline(BRIEF))
    if promised:
        result = judge_shell(shells[0], promised)
        # A user may choose another toolkit. That is no fault of the host's.
        if result.status == FAILED and not result.cause:
            as_new_user = judge_shell(_variables(start("-l", HOME=session.scratch)), promised)
            result = as_new_user if as_new_user.status == PASSED else result
    if lines:  # Only then, since a user's interactive files may start anything.
        shells.append(_variables(start("-i", INTERACTIVE_SECONDS, HISTFILE="/dev/null")))
    found = [(env, stale(env, home, ours, bool(promised))) for env in shells]
    places = list(dict.fromkeys(_blame(each, lines) for _, some in found for each in some))
    if not places:
        return result
    paths = (env["LD_LIBRARY_PATH"] for env, some in found if "LD_LIBRARY_PATH" in dict(some))
    if result and result.status == FAILED:
        return Result(FAILED, "; ".join([result.detail, *places]), result.cause or "stale-setting")
    for failure in filter(None, map(breaks, dict.fromkeys(paths))):
        return Result(FAILED, "; ".join([*places, f"with that, {failure}"]), "stale-setting")
    return Result(PASSED, "nothing fails, but " + "; ".join(places), "harmless-stale-setting")


def judge_shell(env: Env, home: str) -> Result:
    named = env.get("CUDA_HOME")
    if not named or not _same(named, home):
        return Result(FAILED, f"a new shell's CUDA_HOME is {named or 'unset'}, not {home}")
    stubs = [folder for folder in library_path(env) if folder.rstrip("/").endswith("/stubs")]
    if stubs:
        detail = f"a new shell has the stubs in {stubs[0]} on LD_LIBRARY_PATH"
        return Result(FAILED, detail, "wrong-library-loaded")
    wanted, found = os.path.join(home, "bin/nvcc"), shutil.which("nvcc", path=env.get("PATH", ""))
    if not os.path.exists(wanted):
        return Result(PASSED, "a new shell has CUDA_HOME")
    if not found or not _runs(found, wanted):
        return Result(FAILED, f"a new shell's nvcc is {found or 'not on PATH'}, not {wanted}")
    return Result(PASSED, "a new shell has nvcc and CUDA_HOME")


def stale(env: Env, home: Optional[str], ours: str, with_programs: bool) -> List[Stale]:
    """List the folders of another CUDA than the one in `home` that a shell would use."""
    found = [
        Stale("LD_LIBRARY_PATH", folder)
        for folder in library_path(env)
        if _is_cuda(folder)
        and not (home and _same(folder, f"{home}/lib64"))
        and not re.match(f"{re.escape(ours)}|/usr/lib(64|/wsl/lib|/[^/]+-gnu)?/?$", folder)
    ]
    if not (home and with_programs):
        return found
    nvcc, named = shutil.which("nvcc", path=env.get("PATH", "")), env.get("CUDA_HOME")
    if nvcc and not _runs(nvcc, f"{home}/bin/nvcc"):
        found.append(Stale("PATH", os.path.dirname(nvcc)))
    return [*found, Stale("CUDA_HOME", named)] if named and not _same(named, home) else found


def cuda_lines(env: Env) -> List[Line]:
    """Read the start-up files, and those that they source, without running them."""
    known, lines = dict(env, PATH="", LD_LIBRARY_PATH=""), []
    patterns = STARTUP_FILES.replace("~", glob.escape(env["HOME"]).replace(" ", "?")).split()
    paths = [path for pattern in patterns for path in sorted(glob.glob(pattern))]
    for path in paths:
        for number, text in enumerate(_head(path).split("\n"), 1):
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


def _assignments(text: str, known: Env) -> Iterator[Stale]:
    for plain, other, fish, value in ASSIGNMENT.findall(text):
        name, value = "PATH" if fish else plain or other, _expand(value, known)
        if name.upper() in ("PATH", "LD_LIBRARY_PATH", "CUDA_HOME"):
            named = [
                e for e in re.findall(r"/[^\s:(){}$]*", value) if e not in LOGIN_PATH.split(":")
            ]
            folders = named if name == "CUDA_HOME" else filter(_is_cuda, named)
            yield from (Stale(name.upper(), os.path.normpath(each)) for each in folders)
        # What a search path held before is another line's doing.
        known[name] = "" if name.upper() in ("PATH", "LD_LIBRARY_PATH") else value.strip()[:1000]


def _expand(text: str, known: Env) -> str:
    text = re.sub(r"(^|[\s:])~(?=/)", r"\1$HOME", re.sub("[\"']", "", text))
    return re.sub(r"\$(\{\w+\}|\w+)", lambda name: known.get(name.group(1).strip("{}"), ""), text)


def _blame(setting: Stale, lines: List[Line]) -> str:
    folder = os.path.normpath(setting.folder)
    places = [each.place for each in lines if each[1:] == (setting.variable, folder)]
    places = places or [each.place for each in lines if not each.variable]
    subject = " and ".join(dict.fromkeys(places)) or "something at start-up"
    if setting.variable == "CUDA_HOME":
        return f"{subject} sets CUDA_HOME to {folder}"
    return f"{subject} puts {folder} on {setting.variable}"


def _is_cuda(folder: str) -> bool:
    """Whether it holds part of a toolkit, or is named like one that has been removed."""
    if not os.path.exists(folder):
        return "/cuda" in folder
    return any(glob.glob(os.path.join(glob.escape(folder), name)) for name in CUDA_FILES)


def _variables(shell: Child) -> Env:
    return dict(re.findall(r"^(\w+)=(.*)$", shell.output, re.MULTILINE))


def _same(first: str, second: str) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)


def _runs(program: str, wanted: str) -> bool:
    """Whether it is that program, or a wrapper of it such as /usr/local/bin/nvcc."""
    wrapped = re.match(r'#!/bin/sh\nexec (\S+) "\$@"\n', _head(program))
    return _same(program, wanted) or bool(wrapped and _same(wrapped.group(1), wanted))


def _head(path: str) -> str:
    try:
        with open(path, errors="surrogateescape") as file:
            return file.read(1 << 16)
    except OSError:
        return ""
