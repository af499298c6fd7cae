"""What a new shell gets of CUDA, and which line of which start-up file gives it another."""

import os
import pwd
import re
import shutil
from typing import Callable, List, Optional

from .child import Child
from .loader import library_path
from .result import FAILED, PASSED, Result, skipped
from .session import BRIEF, Session
from .startup import LOGIN_PATH, Env, Setting, blame, cuda_lines, is_cuda, pam_environment
from .text import contents

SHELLS = ("sh", "bash", "dash", "ksh", "mksh", "zsh", "fish", "csh", "tcsh")
INTERACTIVE_SECONDS = 20.0


def check(session: Session, home: Optional[str], breaks: Callable[[str], str]) -> Optional[Result]:
    """Log in afresh: this process has the variables from before the installation.

    `breaks` says what fails with a given LD_LIBRARY_PATH. Where shells were given no toolkit,
    there is a result only if a setting is stale.
    """
    expected, prefix = session.target["shell"] and home, session.target["prefix"] + "/"
    try:
        user = pwd.getpwuid(os.getuid())
    except KeyError:
        return skipped("this user has no login") if expected else None
    program = user.pw_shell if os.path.basename(user.pw_shell) in SHELLS else "/bin/sh"
    base = {"USER": user.pw_name, "SHELL": program, "PATH": LOGIN_PATH, "TERM": "dumb"}
    base.update(pam_environment(contents("/etc/environment")), HOME=user.pw_dir)
    lines = [each for each in cuda_lines(base) if not each.is_cudaups(prefix)]
    if not (expected or lines):
        return None

    def start(flag: str, seconds: float = BRIEF, **more: str) -> Child:
        shell = Child([program, flag], dict(base, **more), "echo; exec env\n")
        return shell.finish(session.deadline(seconds))

    login = start("-l")
    shells, result = [_variables(login)], None
    if expected and login.status != 0:
        return login.failure(f"{program} -l", session.deadline(BRIEF))
    if expected:
        result = judge_shell(shells[0], expected)
        # A user may choose another toolkit. That is no fault of the host's.
        if result.status == FAILED and not result.cause:
            as_new_user = judge_shell(_variables(start("-l", HOME=session.scratch)), expected)
            result = as_new_user if as_new_user.status == PASSED else result
    if lines:  # Only then, since a user's interactive files may start anything.
        shells.append(_variables(start("-i", INTERACTIVE_SECONDS, HISTFILE="/dev/null")))
    found = [(env, stale(env, home, prefix, bool(expected))) for env in shells]
    places = list(dict.fromkeys(blame(each, lines) for _, some in found for each in some))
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


def stale(env: Env, home: Optional[str], prefix: str, with_programs: bool) -> List[Setting]:
    """List the folders of another CUDA than the one in `home` that a shell would use."""
    found = [
        Setting("LD_LIBRARY_PATH", folder)
        for folder in library_path(env)
        if is_cuda(folder)
        and not (home and _same(folder, f"{home}/lib64"))
        and not re.match(f"{re.escape(prefix)}|/usr/lib(64|/wsl/lib|/[^/]+-gnu)?/?$", folder)
    ]
    if not (home and with_programs):
        return found
    nvcc, named = shutil.which("nvcc", path=env.get("PATH", "")), env.get("CUDA_HOME")
    if nvcc and not _runs(nvcc, f"{home}/bin/nvcc"):
        found.append(Setting("PATH", os.path.dirname(nvcc)))
    return [*found, Setting("CUDA_HOME", named)] if named and not _same(named, home) else found


def _variables(shell: Child) -> Env:
    return dict(re.findall(r"^(\w+)=(.*)$", shell.output, re.MULTILINE))


def _same(first: str, second: str) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)


def _runs(program: str, wanted: str) -> bool:
    """Whether it is that program, or a wrapper of it such as /usr/local/bin/nvcc."""
    wrapped = re.match(r'#!/bin/sh\nexec (\S+) "\$@"\n', contents(program, 4096))
    return _same(program, wanted) or bool(wrapped and _same(wrapped.group(1), wanted))
