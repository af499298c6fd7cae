"""Which checks run, from the bottom of the stack to its top."""

import os
import resource
import signal
import sys
import tempfile
from functools import partial
from typing import Any, Dict, Optional

from . import child, components, deep, gpu, installs, shell, toolkit
from .result import END, say
from .session import Session
from .system import System


def verify(target: Dict[str, Any], sources: Dict[str, str]) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for interruption in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(interruption, _stop)
    with tempfile.TemporaryDirectory(prefix="cudaup-", dir=_scratch_parent()) as scratch:
        session = Session(target, sources, scratch)
        manifests = components.manifests(session)
        if target["only_binaries"]:
            installs.check_binaries(session, target["cuda_home"])
            say(END)
            return
        components.use_compat(session, manifests.get("compat", {}))
        gpu.check(session, System())
        frameworks = installs.find(session)
        home = target["cuda_home"] if session.managed else toolkit.find_home()
        cudnn = toolkit.find_cudnn(session, home)
        # The first two take longest, and the rest of the pool is for the libraries.
        early = [session.start(installs.probe, session, each) for each in frameworks[:2]]
        wheels = [folder for each in frameworks for folder in each.folders]
        folders = toolkit.check_libraries(session, home, cudnn, wheels, bool(frameworks))
        session.add_pair("nvcc", toolkit.nvcc(session, home))
        for release, other in target["toolkits"]:
            session.add_pair(f"nvcc@{release}", toolkit.nvcc(session, other))
        for name, manifest in manifests.items():
            components.check(session, name, manifest, folders)
        installs.check_binaries(session, home)
        for each in frameworks:
            results = early.pop(0)() if early else installs.probe(session, each)
            installs.add(session, each, results, home, cudnn)
        in_shells = shell.check(session, home, partial(installs.broken_by, session, frameworks))
        if in_shells:
            session.add("shell", in_shells)
        if target["deep"]:
            deep.check(session, toolkit.find_library("cublas", folders))
    say(END)


def _stop(*_: object) -> None:
    """Unwind, so that nothing stays behind."""
    for group in list(child.RUNNING):
        child.kill(group)
    sys.exit(1)


def _scratch_parent() -> Optional[str]:
    """Hardened hosts mount /tmp noexec, where nothing that a check compiles could run."""
    for folder in (tempfile.gettempdir(), "/var/tmp", os.path.expanduser("~")):
        if os.access(folder, os.W_OK) and not os.statvfs(folder).f_flag & os.ST_NOEXEC:
            return folder
    return None
