"""Finds the frameworks that a host has, and checks each in its own interpreter."""

import os
import shutil
import sys
from typing import List, NamedTuple, Optional, Sequence

from . import julia, toolkit
from .result import FAILED, SKIPPED, Result, skipped
from .session import LONG, Session


class Install(NamedTuple):
    """One framework in one environment."""

    name: str  # the framework's, and after an @ the environment's if that is another
    program: str
    home: str = ""
    folders: Sequence[str] = ()  # of its NVIDIA wheels


def find(session: Session) -> List[Install]:
    installs = []
    for name, program in session.target["environments"]:
        facts = None if name.startswith("julia") else _installed(session, program).facts
        facts = facts or {}  # a Python that does not start fails its framework's check
        home, folders = facts.get("prefix", ""), facts.get("folders", ())
        installs.append(Install(name, program, home, folders))
    for python in _pythons(session):
        found = _installed(session, python)
        if found.status == FAILED:
            session.add(session.unique("python"), found)
        elif not found.facts["frameworks"]:
            reason = f"{python} has no TensorFlow, PyTorch or JAX"
            session.add(session.unique("python"), skipped(reason))
        else:
            for name in found.facts["frameworks"]:
                new = Install(name, python, found.facts["prefix"], found.facts["folders"])
                installs += [new] if new not in installs else []
    return installs


def _pythons(session: Session) -> List[str]:
    """Those that the user named, else the one on PATH where cudaup installed nothing."""
    if session.target["pythons"] or session.managed:
        return list(map(os.path.expanduser, session.target["pythons"]))
    return [shutil.which("python3") or sys.executable]


def check_binaries(session: Session, home: Optional[str]) -> None:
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
            session.add(session.unique(own.get(python, "binaries")), result)
        elif not result.binaries and named and target["only_binaries"]:
            session.add(session.unique("python"), result)
        elif not result.binaries:  # If its Python does not start, another check says so.
            session.add(session.unique(own.get(python, "binaries")), skipped(result.detail))


def _installed(session: Session, python: str) -> Result:
    return session.probe("frameworks.installed", python=python)[0]


def probe(session: Session, install: Install, library_path: str = "") -> List[Result]:
    name, compute = install.name.partition("@")[0], not session.no_gpu
    if name == "julia":
        return julia.probe(session, install.program)
    for check, modules, loading in session.target["imports"]:
        if check == install.name:
            arguments = {"modules": modules, "loading": loading, "has_driver": compute}
            return session.probe("packages.imports", 1, install.program, None, LONG, **arguments)
    # A framework has to find the compatibility driver by itself.
    env = {"LD_LIBRARY_PATH": library_path or os.environ.get("LD_LIBRARY_PATH", "")}
    gpus = compute * max(1, sum(not each["slice"] for each in session.gpus))
    return session.probe(f"frameworks.{name}", 1 + compute, install.program, env, LONG, gpus=gpus)


def add(
    session: Session,
    install: Install,
    results: List[Result],
    home: Optional[str],
    cudnn: Optional[str],
) -> None:
    name = install.name.partition("@")[0]
    if name == "packages":
        session.add(install.name, results[0])
        return
    if name == "julia":
        session.add_pair(install.name, results)
        return
    # A missing library's path already says where, and other checks may report the same one.
    if session.target["pythons"] and results[0].cause != "cuda-library-missing":
        results[0] = results[0]._replace(detail=f"{results[0].detail}, in {install.program}")
    homes = [home, install.home, *install.folders, cudnn if name == "tensorflow" else None]
    session.add_pair(
        session.unique(install.name), toolkit.with_foreign_libraries(session, results, homes)
    )


def broken_by(session: Session, installs: List[Install], library_path: str) -> str:
    """Say which framework that passed its checks fails with this LD_LIBRARY_PATH, if one does."""
    for each in installs:
        earlier = (session.results.get(name) for name in (each.name, f"{each.name}-run"))
        if not any(result and result.status == FAILED for result in earlier):
            last = probe(session, each, library_path)[-1]
            if last.status == FAILED:
                return f"{each.name} fails: {last.detail}"
    return ""
