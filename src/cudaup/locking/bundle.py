"""Making a bundle: a lock, and every file that installing it downloads."""

import json
import re
import shutil
import tarfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlsplit

from cudaup import bundlefile, locking
from cudaup import plan as planner
from cudaup.artifacts.cache import Cache
from cudaup.artifacts.tools import Tool
from cudaup.artifacts.upstream import Upstream
from cudaup.catalog import Catalog
from cudaup.catalog.files import parse_toml
from cudaup.catalog.remote import without_login
from cudaup.errors import BadInput, Conflict, Reason
from cudaup.locking import itself
from cudaup.model.bundle import Bundle, BundledFile
from cudaup.model.host import Host
from cudaup.model.installed import Environment
from cudaup.model.lock import Entry, Lock
from cudaup.model.machine import Machine
from cudaup.model.request import Request
from cudaup.plan import Plan, Step, actions, locked
from cudaup.project import conda_forge, pylock, uv
from cudaup.remote import source
from cudaup.runner import Session
from cudaup.runner.route import Route

Kind = TypeVar("Kind")

_OWN_NAMES = {bundlefile.MANIFEST, bundlefile.LOCK, "cudaup", "files", "urls", "parts"}
_HASH = re.compile(r"\s+--hash=sha256:(\w+)")


class Bundler:
    """Adds to the bundle in a folder. `say` hears of each file that it does not have yet."""

    def __init__(self, folder: Path, catalog: Catalog, say: Callable[[str], None]) -> None:
        self._folder, self._catalog, self._say = folder, catalog, say
        is_there = (folder / bundlefile.MANIFEST).exists()
        earlier = bundlefile.read(str(folder)) if is_there else None
        self._entries = list(earlier.lock.entries) if earlier else []
        self._kernels = dict(earlier.kernels) if earlier else {}
        self._files = {_key(each): each for each in earlier.files} if earlier else {}
        self._mirrors = {earlier.mirror} if earlier else set()
        self._cache = Cache(folder)
        self._locked: dict[tuple[str, Request], Entry] = {}
        self._recorded: set[object] = set()
        self._replaced = False

    def add(self, request: Request, host: Host, session: Session | None) -> None:
        """`session` reaches the host, unless it is a described one."""
        self._mirrors.add(request.mirror and without_login(request.mirror))
        if len(self._mirrors) > 1:
            raise BadInput("All of one bundle must be made with the same cuda_mirror.")
        kind = locked.kind_of(request, host, self._catalog)
        if is_new := (kind, request) not in self._locked:
            self._say(f"Bundling for {kind}")
            self._locked[kind, request] = self._entry(request, host)
        entry = self._locked[kind, request]
        request = replace(request, lock=Lock((entry,)), adopt=True)
        # The next host may have none of what this one has.
        fresh = replace(host.once_idle, generations=(), pending=None, builds={}, disks={})
        fresh = replace(fresh, programs=frozenset(), writable=True)
        plan = planner.install(request, fresh, self._catalog)
        if actions.Tool("git") in _of_type(actions.Tool, plan.steps):
            reason = Reason(
                "not-bundleable",
                "A bundle cannot hold a git repository. Clone it into the project, and name that "
                "folder in its place.",
            )
            raise Conflict(reason)
        self._add_packages(kind, plan, session)
        if is_new:
            self._add_downloads(plan, host.machine)
            others = [e for e in self._entries if (e.kind, e.settings) != (kind, entry.settings)]
            self._entries = [entry, *others]

    def write(self) -> Bundle:
        redone = {kind for kind, _ in self._locked}
        if self._replaced and (stale := sorted(self._kernels.keys() - redone)):
            self._say(f"A package index has changed. Bundle again for {', '.join(stale)} too.")
        own = tuple(self._wheel(*each) for each in itself.wheels(self._folder / "parts"))
        (self._folder / "cudaup").write_text(source("py/launcher.py"))
        (self._folder / "cudaup").chmod(0o755)
        [mirror], lock = self._mirrors, Lock(tuple(self._entries))
        files = tuple(self._files.values())
        bundle = Bundle(str(self._folder), lock, mirror, self._kernels, files, own)
        bundlefile.write(bundle)
        shutil.rmtree(self._folder / "parts")
        named = {each.sha256 for each in (*files, *own)}
        for path in self._folder.glob("files/*"):
            if re.fullmatch("[0-9a-f]{64}", path.name) and path.name not in named:
                path.unlink()
        return bundle

    def _entry(self, request: Request, host: Host) -> Entry:
        if request.lock:
            return locked.entry_for(request, host, self._catalog)[0]
        return locking.entry(request, host, self._catalog)

    def _add_packages(self, kind: str, plan: Plan, session: Session | None) -> None:
        """Only a package manager knows what else it needs. So keep all that its preflight gets."""
        steps = tuple(s for s in plan.steps if _of_type(actions.Packages, [s]) and s.preflight)
        if steps and not session:
            reason = Reason(
                "bundle-needs-host",
                'Only a host can tell which of the distro\'s packages "{step}" needs. Name an '
                "inventory with one like those that the bundle is for, or set cuda_prefix.",
                step=steps[0].name,
            )
            raise Conflict(reason)
        if not session:
            return
        kernels = [kernel.release for kernel in session.host.kernels]
        if any(step.id == "driver" for step in steps):
            self._kernels[kind] = tuple(dict.fromkeys([*self._kernels.get(kind, ()), *kernels]))
        elif session.host.driver:
            self._say(f"{session.name} has its driver already, so it adds none to the bundle")
        state = (steps, tuple(sorted(session.host.packages.items())))
        if not steps or state in self._recorded:
            return
        self._recorded.add(state)
        session.route = route = Route(self._cache, session.request.mirror)
        session.preflight(plan, steps)
        assert isinstance(route.source, Upstream)
        for url, download in route.source.served.items():
            if "/conda-forge/" not in url:
                self._keep(self._cache.path(download.finished().sha256), _name(url), url=url)

    def _add_downloads(self, plan: Plan, machine: Machine) -> None:
        for each in _of_type(actions.Download, plan.steps):
            path = self._fetch(each.url, each.digest)
            self._keep(path, each.name, url=without_login(each.url))
        # For a host with no Python, for cudaup's own helpers.
        tools = ("python", *(each.name for each in _of_type(actions.Tool, plan.steps)))
        wanted: list[tuple[str, ...]] = [(name,) for name in tools]
        wanted += [each.specs for each in _of_type(actions.Conda, plan.steps)]
        for specs in dict.fromkeys(each for each in wanted if each != ("uv",)):
            self._add_conda([spec for spec in specs if not spec.startswith("--")], machine)
        environments = {each.folder: each for each in plan.after.environments} if plan.after else {}
        for step in plan.steps:
            if _of_type(actions.Pip, [step]):
                self._add_wheels(step, environments.get(step.build or ""), machine)
        for name in ("micromamba", "uv"):
            url, digest = Tool(name, machine, self._catalog).download()
            # micromamba's packages for two CPUs differ only in their folder.
            label = _name(url) if name == "uv" else "/".join(url.split("/")[-2:])
            self._keep(self._fetch(url, digest), label)

    def _add_conda(self, specs: list[str], machine: Machine) -> None:
        # micromamba makes every Python depend on pip.
        has_python = any(re.match(r"python($|=[^=]*$)", spec) for spec in specs)
        for record in conda_forge.solve([*specs, *(["pip"] if has_python else [])], machine):
            entry = json.loads(record.entry)
            url, _, _ = (entry.pop(key, None) for key in ("url", "channel", "fn"))
            self._keep(self._fetch(url, record.digest), _name(url), conda=json.dumps(entry))

    def _add_wheels(self, step: Step, environment: Environment | None, machine: Machine) -> None:
        request, solved = step.lock_request, environment and environment.packages
        python = request.version if request else str(environment and environment.python)
        lines = [line for each in _of_type(actions.Pip, [step]) for line in each.requirements]
        lines = [line for line in dict.fromkeys(lines) if not line.startswith(("-e ", "file:"))]
        pinned = {digest for line in lines for digest in _HASH.findall(line)}
        lines = [_HASH.sub("", line) for line in lines]
        lines += [f"--extra-index-url {request.index}"] if request and request.index else []
        found = uv.solve(uv.Problem(python, machine, lines), "--no-deps")
        built = [self._add_project(each, pinned) for each in found]
        sources = [Path(each.location) for each in solved.sources] if solved else []
        limits = solved.build_constraints if solved else ()
        for needs in dict.fromkeys(map(_build_requirements, [*filter(None, built), *sources])):
            for each in uv.solve(uv.Problem(python, machine, needs, limits)):
                self._add_project(each, set())

    def _add_project(self, package: pylock.Package, pinned: set[str]) -> Path | None:
        """Add its files. Returns its source archive, if that is what a host will get."""
        files = [f for f in package.files if f.hashes.get("sha256") in pinned] or package.files
        for file in files:
            added = self._wheel(str(file.url or file.path), file.hashes.get("sha256"))
            url = without_login(str(file.url)) if package.archive else ""
            path = self._cache.path(added.sha256)
            self._keep(path, added.name, project=package.name, url=url)
        return path if files and not package.wheels else None

    def _wheel(self, location: str, digest: str | None) -> BundledFile:
        path = self._fetch(location, digest)
        return BundledFile(_name(location), path.name, path.stat().st_size)

    def _fetch(self, location: str, digest: str | None) -> Path:
        if not location.startswith(("http://", "https://")):
            return self._cache.add(Path(unquote(location.removeprefix("file://"))))
        if not (digest and self._cache.path(digest).exists()):
            self._say(f"Fetching {_name(location)}")
        return self._cache.fetch(location, digest)

    def _keep(self, path: Path, name: str, **fields: str) -> None:
        file = BundledFile(name, path.name, path.stat().st_size, **fields)
        self._replaced |= bool(file.url) and self._files.get(file.url, file) != file
        self._files[_key(file)] = file


def require_usable(folder: Path) -> None:
    """Refuse a folder that holds anything but a bundle, whole or begun."""
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder} is a file. A bundle is a folder.")
    names = {path.name for path in folder.glob("*")} - {"lost+found"}
    is_bundle = bundlefile.MANIFEST in names or ("urls" in names and names <= _OWN_NAMES)
    if names and not is_bundle:
        raise BadInput(f"{folder} holds other files. Name an empty or a new folder with -o.")


def _key(file: BundledFile) -> str:
    return file.url or file.name


def _name(url: str) -> str:
    return unquote(urlsplit(url).path).rpartition("/")[2] or url


def _of_type(kind: type[Kind], steps: Iterable[Step]) -> list[Kind]:
    every = (action for step in steps for action in (*step.preflight, *step.actions))
    return [action for action in dict.fromkeys(every) if isinstance(action, kind)]


def _build_requirements(location: Path) -> tuple[str, ...]:
    """What building a source folder or archive needs. torch is the environment's own."""
    text = ""
    with suppress(OSError, tarfile.TarError, StopIteration):
        if location.is_dir():
            text = (location / "pyproject.toml").read_text("utf-8-sig")
        else:
            with tarfile.open(location) as archive:
                member = next(m for m in archive if re.fullmatch("[^/]+/pyproject.toml", m.name))
                file = archive.extractfile(member)
                text = file.read().decode("utf-8-sig") if file else ""
    named = parse_toml(text).get("build-system", {}).get("requires", ["setuptools"])
    # Backends ask for these two only once they run.
    return (*(line for line in named if not re.match(r"torch\b", line)), "wheel", "editables")
