"""Which checks run, from the bottom of the stack to its top."""

import os
import re
import resource
import shutil
import signal
import sys
import tempfile
from functools import partial
from typing import Any, Dict, List, NamedTuple, Optional, Sequence

from . import child, components, deep, gpu, julia, shell, toolkit
from .result import END, FAILED, PASSED, SKIPPED, Result, say, skipped
from .session import LONG, Session
from .system import System


class Environment(NamedTuple):
    name: str  # the framework's, and after an @ the environment's if that is another
    program: str
    home: str = ""
    folders: Sequence[str] = ()  # of its NVIDIA wheels


def verify(target: Dict[str, Any], sources: Dict[str, str]) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for interruption in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(interruption, _stop)
    with tempfile.TemporaryDirectory(prefix="cudaup-", dir=_scratch_parent()) as scratch:
        session = Session(target, sources, scratch)
        manifests = components.manifests(session)
        if target["only_binaries"]:
            _binaries(session, target["cuda_home"])
            say(END)
            return
        _use_compat(session, manifests.get("compat", {}))
        gpu.check(session, System())
        environments = _environments(session)
        home = target["cuda_home"] if _ours(session) else _found_home()
        cudnn = _toolkits_cudnn(session, home)
        # The first two take longest, and the rest of the pool is for the libraries.
        early = [session.start(_framework, session, each) for each in environments[:2]]
        folders = _libraries(session, home, cudnn, environments)
        session.add_pair("nvcc", _nvcc(session, home))
        for release, other in target["toolkits"]:
            session.add_pair(f"nvcc@{release}", _nvcc(session, other))
        for name, manifest in manifests.items():
            components.check(session, name, manifest, folders)
        _binaries(session, home)
        for environment in environments:
            results = early.pop(0)() if early else _framework(session, environment)
            _add_framework(session, environment, results, home, cudnn)
        in_shells = shell.check(session, home, partial(_broken_by, session, environments))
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


def _use_compat(session: Session, manifest: components.Manifest) -> None:
    """In a prefix no linker entry leads to it, so the checks name it as a user's program must."""
    if manifest.get("unlisted") and manifest["active"] and components.needs_compat(manifest):
        path = [*manifest["folders"], *toolkit.library_path(session.env)]
        session.env["LD_LIBRARY_PATH"] = ":".join(path)


def _scratch_parent() -> Optional[str]:
    """Hardened hosts mount /tmp noexec, where nothing that a check compiles could run."""
    for folder in (tempfile.gettempdir(), "/var/tmp", os.path.expanduser("~")):
        if os.access(folder, os.W_OK) and not os.statvfs(folder).f_flag & os.ST_NOEXEC:
            return folder
    return None


def _ours(session: Session) -> bool:
    return bool(session.target["environments"] or session.target["cuda_home"])


def _found_home() -> Optional[str]:
    nvcc = shutil.which("nvcc")
    homes = [os.path.dirname(os.path.dirname(os.path.realpath(nvcc)))] if nvcc else []
    homes.append("/usr/local/cuda")
    return next((home for home in homes if os.path.exists(f"{home}/include/cuda.h")), None)


def _environments(session: Session) -> List[Environment]:
    environments = []
    for name, program in session.target["environments"]:
        facts = None if name.startswith("julia") else _installed(session, program).facts
        facts = facts or {}  # a Python that does not start fails its framework's check
        home, folders = facts.get("prefix", ""), facts.get("folders", ())
        environments.append(Environment(name, program, home, folders))
    for python in _pythons(session):
        found = _installed(session, python)
        if found.status == FAILED:
            session.add(_unique(session, "python"), found)
        elif not found.facts["frameworks"]:
            reason = f"{python} has no TensorFlow, PyTorch or JAX"
            session.add(_unique(session, "python"), skipped(reason))
        else:
            for name in found.facts["frameworks"]:
                new = Environment(name, python, found.facts["prefix"], found.facts["folders"])
                environments += [new] if new not in environments else []
    return environments


def _pythons(session: Session) -> List[str]:
    """Those that the user named, else the one on PATH where cudaup installed nothing."""
    if session.target["pythons"] or _ours(session):
        return list(map(os.path.expanduser, session.target["pythons"]))
    return [shutil.which("python3") or sys.executable]


def _binaries(session: Session, home: Optional[str]) -> None:
    """A check for each environment that has GPU packages, or that the user named."""
    target = session.target
    own = {
        program: "binaries@" + name.rpartition("@")[2]
        for name, program in target["environments"]
        if not name.startswith("julia")
    }
    gpus = sorted({gpu["capability"] for gpu in session.gpus} | set(target["capabilities"]))
    homes = [home, *(other for _, other in target["toolkits"]), target["prefix"] + "/cudnn"]
    folders = [folder for each in homes if each for folder in toolkit.library_folders(each)]
    for python in {**own, **dict.fromkeys(_pythons(session), "")}:
        named = python not in own and bool(target["pythons"])
        ours = folders if python in own else []
        [result] = session.probe("binaries.read", 1, python, gpus=gpus, folders=ours, strict=named)
        if result.binaries and (named or result.status != SKIPPED):
            session.add(_unique(session, own.get(python, "binaries")), result)
        elif not result.binaries and named and target["only_binaries"]:
            session.add(_unique(session, "python"), result)
        elif not result.binaries:  # If its Python does not start, another check says so.
            session.add(_unique(session, own.get(python, "binaries")), skipped(result.detail))


def _installed(session: Session, python: str) -> Result:
    return session.probe("frameworks.installed", python=python)[0]


def _unique(session: Session, name: str) -> str:
    names = (name if n == 1 else f"{name}:{n}" for n in range(1, len(session.results) + 2))
    return next(name for name in names if name not in session.results)


def _toolkits_cudnn(session: Session, home: Optional[str]) -> Optional[str]:
    """It is in the toolkit, beside it or, from NVIDIA's packages, among the system's libraries."""
    if not (home and _ours(session)):
        return None
    folders = [*toolkit.library_folders(home), session.target["prefix"] + "/cudnn/lib64"]
    folders += toolkit.linker_folders(session) if session.target["shell"] else []
    return toolkit.find_library("cudnn", folders)


def _libraries(
    session: Session, home: Optional[str], cudnn: Optional[str], environments: List[Environment]
) -> List[str]:
    """Returns the folders that it looked in."""
    own = toolkit.library_folders(home) if home else []
    own += [folder for environment in environments for folder in environment.folders]
    exported = [folder for folder in toolkit.library_path(session.env) if "stubs" not in folder]
    # Our own copy is the one to prove. Elsewhere, take the one that a program would get.
    folders = own + exported if _ours(session) else exported + own
    folders += toolkit.linker_folders(session)
    promised = bool(session.target["cuda_home"])
    # Where there are frameworks, their own checks say whether one of them misses cuDNN.
    needed = {"cublas": promised, "cudnn": promised and not environments}

    def probe(name: str) -> List[Result]:
        first = [os.path.dirname(cudnn)] if cudnn and name == "cudnn" else []
        return toolkit.library(session, name, first + folders, needed[name])

    for name, results in [(name, session.start(probe, name)) for name in needed]:
        session.add_pair(name, _with_strays(session, results(), [home, cudnn, *own]))
    return folders


def _nvcc(session: Session, home: Optional[str]) -> List[Result]:
    on_path = None if _ours(session) else shutil.which("nvcc")
    compiler = on_path or (home and shutil.which(os.path.join(home, "bin/nvcc")))
    if compiler:
        return toolkit.nvcc(session, compiler)
    if not home:
        return [skipped("no toolkit is installed")]
    runtime = toolkit.find_library("cudart", toolkit.library_folders(home)) or ""
    if not _ours(session) or re.search(r"\.so\.(9|10|11)\b", runtime):
        return [skipped(f"the toolkit in {home} comes without a compiler")]
    return [Result(FAILED, f"{home}/bin/nvcc is missing")]


def _framework(session: Session, environment: Environment, library_path: str = "") -> List[Result]:
    name, compute = environment.name.partition("@")[0], not session.no_gpu
    if name == "julia":
        return julia.probe(session, environment.program)
    for check, modules, loading in session.target["imports"]:
        if check == environment.name:
            arguments = {"modules": modules, "loading": loading, "has_driver": compute}
            return session.probe(
                "packages.imports", 1, environment.program, None, LONG, **arguments
            )
    # A framework has to find the compatibility driver by itself.
    env = {"LD_LIBRARY_PATH": library_path or os.environ.get("LD_LIBRARY_PATH", "")}
    gpus = compute * max(1, sum(not each["slice"] for each in session.gpus))
    return session.probe(
        f"frameworks.{name}", 1 + compute, environment.program, env, LONG, gpus=gpus
    )


def _add_framework(
    session: Session,
    environment: Environment,
    results: List[Result],
    home: Optional[str],
    cudnn: Optional[str],
) -> None:
    name = environment.name.partition("@")[0]
    if name == "packages":
        session.add(environment.name, results[0])
        return
    if name == "julia":
        session.add_pair(environment.name, results)
        return
    # A missing library's path already says where, and other checks may report the same one.
    if session.target["pythons"] and results[0].cause != "cuda-library-missing":
        results[0] = results[0]._replace(detail=f"{results[0].detail}, in {environment.program}")
    homes = [home, environment.home, *environment.folders, cudnn if name == "tensorflow" else None]
    session.add_pair(_unique(session, environment.name), _with_strays(session, results, homes))


def _broken_by(session: Session, environments: List[Environment], library_path: str) -> str:
    """Say which framework that passed its checks fails with this LD_LIBRARY_PATH, if one does."""
    for each in environments:
        earlier = (session.results.get(name) for name in (each.name, f"{each.name}-run"))
        if not any(result and result.status == FAILED for result in earlier):
            last = _framework(session, each, library_path)[-1]
            if last.status == FAILED:
                return f"{each.name} fails: {last.detail}"
    return ""


def _with_strays(
    session: Session, results: List[Result], homes: Sequence[Optional[str]]
) -> List[Result]:
    """Say where a check passed with libraries of two releases, or with one from elsewhere."""
    first = results[0]
    if first.status != PASSED:
        return results
    paths = [p for p in results[-1].libraries if not re.search(r"/lib(cuda\.|nvidia-ml)", p)]
    notes = []
    for name in ("libcudart", "libcublas"):
        majors = sorted(set(re.findall(name + r"\.so\.(\d+)", "\n".join(paths))))
        if len(majors) > 1:
            notes.append(f"mixes {name} {' and '.join(majors)}")
    inside = tuple(os.path.realpath(h) + "/" for h in [session.target["prefix"], *homes] if h)
    strays = [p for p in paths if not f"{p}/".startswith(inside) and "/libcudnn_" not in p]
    if strays and _ours(session):
        notes.append(f"from outside the installation: {', '.join(strays)}")
    return [first._replace(detail="; ".join([first.detail, *notes])), *results[1:]]
