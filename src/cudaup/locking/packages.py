"""NVIDIA's repository, read from its index. The host's package manager still does the solving."""

from collections import defaultdict
from fnmatch import fnmatch
from functools import cache

from cudaup.catalog.repositories import read_index
from cudaup.errors import Conflict, Reason
from cudaup.model.lock import Pin
from cudaup.plan.steps import LockRequest
from cudaup.remote.py.index import Build, parts, upstream

_index = cache(read_index)


def pins(url: str, package_format: str, lock_request: LockRequest) -> tuple[Pin, ...]:
    """Pin the packages named and all that they need from there, the first of them first."""
    builds = _index(url, package_format)
    try:
        release = lock_request.release
        exact = parts(builds, release, list(lock_request.names)) if release else {}
    except LookupError:
        raise _unavailable(lock_request.names[0], str(release)) from None
    index = defaultdict(list)
    for build in builds:
        if exact.get(build.name) in (None, upstream(build.version)):
            index[build.name].append(build)

    def matching(name: str) -> list[Build]:
        return [b for b in index[name] if fnmatch(b.version.split(":")[-1], lock_request.version)]

    if absent := [name for name in lock_request.names if not matching(name)]:
        raise _unavailable(absent[0], lock_request.version)
    # A driver's packages come at one version, and the newest may be only partly published.
    shared = set.intersection(
        *({upstream(b.version) for b in matching(n)} for n in lock_request.names)
    )
    releases = [upstream(build.version) for build in matching(lock_request.names[0])]
    release = next((each for each in releases if each in shared), None)

    def best(name: str) -> Build:
        same = [b for b in matching(name) if upstream(b.version) == release]
        return (same if same and lock_request.version != "*" else matching(name) or index[name])[0]

    chosen: dict[str, Pin] = {}
    wanted = [*lock_request.names, *filter(matching, lock_request.optional)]
    for name in wanted:
        if name not in chosen and index[name]:
            chosen[name] = Pin(name, best(name).version, (best(name).sha256,))
            wanted += best(name).needs
    first, *others = chosen.values()
    return (first, *sorted(others, key=str))


def _unavailable(package: str, version: str) -> Conflict:
    text = "NVIDIA's repository has no {package} at version {version}."
    return Conflict(Reason("package-unavailable", text, package=package, version=version))
