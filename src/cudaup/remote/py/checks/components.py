"""The checks of the components. Each left a manifest in the prefix that says what to check."""

import glob
import http.client
import json
import os
import re
import shlex
import time
from typing import Any, Dict, List

from . import containers, toolkit
from .loader import library_path
from .result import FAILED, PASSED, Result, skipped
from .session import BRIEF, Session
from .system import System
from .text import contents, numbers

Manifest = Dict[str, Any]
LOOPBACK, LISTENING = "0100007F", "0A"  # as /proc/net/tcp writes them


def manifests(session: Session) -> Dict[str, Manifest]:
    found = {}
    for name in session.target["components"]:
        try:
            with open(f"{session.target['prefix']}/components/{name}.json") as file:
                found[name] = json.load(file)
        except (OSError, ValueError):
            found[name] = {}
    return found


def check(session: Session, name: str, manifest: Manifest, folders: List[str]) -> None:
    """`folders` have the toolkit's libraries, which a component's own may need."""
    if name == "nccl":
        session.add_pair(
            name, toolkit.library(session, name, manifest.get("folders") or folders, True)
        )
        return
    if not manifest:
        session.add(name, Result(FAILED, f"{name} is not set up, or its manifest is damaged"))
        return
    if manifest["port"]:
        first = _jupyter(manifest)
    elif name == "compat":
        first = _compat(session, manifest)
    else:
        first = _present(session, manifest, folders)
    session.add(name, first)

    if first.status == FAILED and (manifest["run"] or name == "containers"):
        session.add(f"{name}-run", skipped(f"{name} failed"))
    elif name == "containers":
        session.add_gpu(f"{name}-run", containers.run(session))
    elif manifest["run"]:
        session.add(f"{name}-run", _run(session, name, manifest))
    if manifest["module"]:
        session.add(manifest["module"].replace("_", "-"), _module(manifest["module"]))


def _present(session: Session, manifest: Manifest, folders: List[str]) -> Result:
    """Its libraries load, and its programs start from a shell that has read its profile."""
    paths = []
    for name in manifest["loads"]:
        path = toolkit.find_library(name, manifest["folders"])
        if not path:
            detail = f"lib{name}.so is missing from {manifest['folders'][0]}"
            return Result(FAILED, detail, "cuda-library-missing")
        paths.append(path)
    result = Result(PASSED, "")
    if paths:
        env = {"LD_LIBRARY_PATH": ":".join([*manifest["folders"], *folders])}
        result = session.probe("libraries.load", env=env, paths=paths)[0]
    if result.status == FAILED and session.no_gpu and "libcuda.so.1" in result.detail:
        return skipped(f"it needs the driver's library, and {session.no_gpu}")
    if result.status == FAILED:
        return result
    for command in manifest["check"]:
        ran = _shell(session, manifest, command)
        if ran.status == FAILED:
            return ran
    done = [f"{' and '.join(map(os.path.basename, paths))} loaded"] if paths else []
    programs = [os.path.basename(shlex.split(c)[0]) for c in manifest["check"] if "|" not in c]
    done += [f"{' and '.join(programs)} started"] if programs else []
    return result._replace(detail=f"{manifest['title']}: {'; '.join(done)}")


def _shell(session: Session, manifest: Manifest, command: str) -> Result:
    profile = f". {shlex.quote(manifest['profile'])}; " if manifest["profile"] else ""
    ran = session.run("sh", "-c", profile + command)
    if ran.status != 0:
        return ran.failure(f"`{command}`", session.deadline(BRIEF))
    return Result(PASSED, ran.tail.partition("\n")[0])


def _run(session: Session, name: str, manifest: Manifest) -> Result:
    if manifest["device"] and not glob.glob(manifest["device"]):
        return skipped("this host has no such network device")
    if name == "gdrcopy" and session.no_gpu:
        return skipped(session.no_gpu)
    return _shell(session, manifest, manifest["run"])


def _module(name: str) -> Result:
    if os.path.isdir(f"/sys/module/{name}"):
        return Result(PASSED, "the module is loaded")
    return skipped("the module is not loaded; without it, GPUDirect RDMA has to use DMA-BUF")


def _compat(session: Session, manifest: Manifest) -> Result:
    """The checks before it have computed through whichever libcuda is in use."""
    path = toolkit.find_library("cuda", manifest["folders"])
    if not path:
        return Result(FAILED, f"libcuda.so is missing from {manifest['folders'][0]}")
    driver, branch = session.results["driver"], _compat_branch(manifest)
    if not manifest["active"] or not _needs_compat(manifest):
        return skipped(f"the driver is new enough, so the libcuda of {branch} is not in use")
    if driver.status != PASSED:
        return skipped(str(session.no_gpu))
    if os.path.realpath(path) not in driver.libraries:
        return Result(FAILED, f"CUDA started without {path}", libraries=driver.libraries)
    return Result(PASSED, f"the libcuda of {branch} is in use, for CUDA {driver.cuda}")


def _compat_branch(manifest: Manifest) -> int:
    path = os.path.realpath(toolkit.find_library("cuda", manifest["folders"]) or "")
    match = re.search(r"libcuda\.so\.(\d{3,})\.", path)
    return int(match.group(1)) if match else 0


def use_compat(session: Session, manifest: Manifest) -> None:
    """In a prefix no linker entry leads to it, so the checks name it as a user's program must."""
    if manifest.get("unlisted") and manifest["active"] and _needs_compat(manifest):
        session.env["LD_LIBRARY_PATH"] = ":".join(
            [*manifest["folders"], *library_path(session.env)]
        )


def _needs_compat(manifest: Manifest) -> bool:
    """A driver that has caught up since would refuse it."""
    loaded = System().module_version
    return not loaded or numbers(loaded)[0] < _compat_branch(manifest)


def _jupyter(manifest: Manifest) -> Result:
    port, until = manifest["port"], time.monotonic() + 20  # It may be starting after a boot.
    while not _listeners(port) and time.monotonic() < until:
        time.sleep(0.2)
    listeners = _listeners(port)
    if not listeners:
        return Result(FAILED, f"nothing listens on port {port}; see journalctl -u cudaup-jupyter")
    if any(fields[1].split(":")[0] != LOOPBACK for fields in listeners):
        return Result(FAILED, f"port {port} is open beyond 127.0.0.1")
    if any(fields[7] == "0" for fields in listeners):
        return Result(FAILED, f"the program on port {port} runs as root")
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=BRIEF)
    try:
        connection.request("GET", "/api/contents")
        status = connection.getresponse().status
    except (OSError, http.client.HTTPException) as error:
        return Result(FAILED, f"port {port} does not answer: {error}")
    if status != 403:
        return Result(FAILED, f"a request with no token got status {status}, not 403")
    return Result(
        PASSED, f"{manifest['title']} on 127.0.0.1:{port} refuses a request with no token"
    )


def _listeners(port: int) -> List[List[str]]:
    rows = [
        line.split()
        for table in glob.glob("/proc/net/tcp*")
        for line in contents(table).splitlines()
    ]
    return [row for row in rows if row[1].endswith(f":{port:04X}") and row[3] == LISTENING]
