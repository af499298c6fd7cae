"""A project's part in building an environment: its Python, its pins, and what is built last."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cudaup.errors import Conflict, Reason
from cudaup.model.host import Host
from cudaup.model.installed import Environment
from cudaup.model.lock import Pin
from cudaup.model.packages import LocalSource, PackageSet
from cudaup.plan import usage
from cudaup.plan.actions import Action, Call, File, Pip, Tool, Upload, call, sh
from cudaup.plan.context import PlanContext
from cudaup.plan.sources import conda
from cudaup.plan.steps import Step
from cudaup.project import snapshot

_REPOSITORY = re.compile(
    r"(\S+ @ )?git\+(?P<url>\w+://[^/]*/[^@#]+)(@(?P<revision>[^#]+))?"
    r"(#.*subdirectory=(?P<folder>[^&]+))?"
)


def with_snapshots(packages: PackageSet, host: Host) -> PackageSet:
    """Note the state of each local package that is to be copied, so that a change rebuilds it.

    An editable one is used where it is, if that is on the host and the prefix is a user's own.
    An extension never is, since building it there would break the environment that is in use.
    """

    def noted(source: LocalSource) -> LocalSource:
        is_own = host.is_local and not host.layout.system_wide
        path = Path(source.location)
        in_place = (
            is_own and source.editable and not (source.extension or snapshot.needs_copy(path))
        )
        return replace(source, digest="" if in_place else snapshot.digest(path))

    return replace(packages, sources=tuple(map(noted, packages.sources)))


def pins(packages: PackageSet) -> tuple[Pin, ...]:
    parts = (line.partition("==") for line in packages.pins if " @ " not in line)
    return tuple(Pin(name, version, ()) for name, _, version in parts)


def conda_base(context: PlanContext, wanted: Environment) -> tuple[Step, str]:
    """The step that installs a Python with the project's conda packages, and that Python's path."""
    assert wanted.packages
    label, specs = f"conda-{wanted.python}", [f"python={wanted.python}", *wanted.packages.conda]
    folder = context.folder(label, specs)
    path = f"{folder}/bin/python{wanted.python}"
    title = ", ".join([f"Python {wanted.python}", *(spec.split()[0] for spec in specs[1:])])
    size = 2500 if wanted.packages.provided else 200
    return conda.build(context, title, label, folder, specs, [path], size), path


def link_programs(wanted: Environment, interpreter: str) -> list[Action]:
    """Put conda's programs, such as ffmpeg, beside the environment's own."""
    folder = interpreter.rpartition("/")[0]
    does = f"# link the programs of {folder} into {wanted.folder}/bin"
    return [call("link_programs", folder, f"{wanted.folder}/bin", does=does)]


def build_options(wanted: Environment) -> tuple[list[Action], list[str]]:
    """The file and uv's options that hold build tools to the project's time."""
    lines = wanted.packages.build_constraints if wanted.packages else ()
    path = f"{wanted.folder}/.build-constraints"
    file = File(path, "".join(f"{line}\n" for line in lines), in_build=True)
    return ([file], ["--build-constraints", path]) if lines else ([], [])


def programs(wanted: Environment) -> list[Action]:
    """What its packages need on the host besides uv."""
    lines = wanted.packages.requirements if wanted.packages else []
    return [Tool("git")] if any(map(_REPOSITORY.match, lines)) else []


class _Group(NamedTuple):
    """The packages that one run of uv builds. Sorted, the groups are in the order to build them."""

    extension: bool
    solved: bool
    dated: bool = True
    optional: bool = False


def late_actions(wanted: Environment, options: Sequence[str], earlier: str) -> Iterator[Action]:
    """Install what has to be built beside all the rest. `earlier` has the same sources."""
    packages, folder = wanted.packages, wanted.folder
    if not packages:
        return
    groups: dict[_Group, list[str]] = defaultdict(list)
    for group, lines in (
        (
            _Group(extension=False, solved=True),
            [e for e in packages.pinned if e in packages.editable],
        ),
        (_Group(extension=False, solved=False), packages.unsolved),
        (_Group(extension=True, solved=True), packages.extensions),
        (_Group(extension=True, solved=False), packages.unsolved_extensions),
    ):
        for line in lines:
            if line in packages.editable and (found := _REPOSITORY.match(line)):
                clone = Path(folder, "src", f"git-{packages.editable.index(line)}")
                yield call("check_out", str(clone), found["url"], found["revision"] or "HEAD")
                groups[group].append(f"-e {(clone / (found['folder'] or '')).as_uri()}")
            else:
                groups[group].append(line)
    for source in packages.sources:
        path = Path(source.location)
        if source.optional and source.digest == snapshot.TOO_LARGE:
            yield call("remark", f"{path} is too large to copy, so its own package is left out.")
            continue
        if source.digest:
            copy = f"{folder}/src/{source.number}"
            yield _copy(source, copy, folder, earlier)
            path = (
                Path(copy, path.name) if source.location.endswith(snapshot.ARCHIVES) else Path(copy)
            )
        extras = f"[{','.join(source.extras)}]" if source.extras else ""
        line = f"{'-e ' if source.editable else ''}{path.as_uri()}{extras}"
        groups[_Group(source.extension, source.solved, source.dated, source.optional)].append(line)
    for group in sorted(groups):
        yield from _install(wanted, packages, group, groups[group], options)


def _install(
    wanted: Environment,
    packages: PackageSet,
    group: _Group,
    lines: Sequence[str],
    options: Sequence[str],
) -> Iterator[Action]:
    folder = wanted.folder
    flags = ["--python", folder, "--no-sources", *options]
    flags += build_options(wanted)[1] if group.dated else []
    if group.solved:
        flags.append("--no-deps")
    else:
        yield call("note_packages", folder)
        yield call("pin_installed", folder)
        flags += ["--constraint", f"{folder}/.pinned"]
        flags += ["--exclude-newer", packages.as_of] if packages.as_of else []
    if group.extension:
        yield _for_nvcc(wanted)
        # uv's cache would hand back a wheel that was built against another torch.
        flags.append("--no-cache")
        flags += ["--no-build-isolation"] if wanted.has("torch") else []
    remark = f"The package of {packages.project} itself did not build, and is left out."
    yield Pip(sh(*flags), (*packages.indexes, *lines), or_remark=remark if group.optional else "")


def _copy(source: LocalSource, copy: str, folder: str, earlier: str) -> Action:
    path = Path(source.location)
    if path.exists() and snapshot.digest(path) == source.digest:
        return Upload(source.location, copy, f"{folder}/bin/python", snapshot.pack(path))
    if not earlier:
        raise Conflict(
            Reason(
                "source-changed",
                "{path} has changed since the plan was made. Run again.",
                path=source.location,
            )
        )
    old = f"{earlier}/src/{source.number}"
    return call("copy_source", old, copy, does=sh("cp", "-a", old, copy))


def _for_nvcc(wanted: Environment) -> Action:
    variables = usage.build_variables(wanted)
    path = ":".join(usage.program_folders(wanted))
    lines = [sh("export", f"{name}={value}") for name, value in variables.items()]
    text = "\n".join([*lines, f'export PATH={sh(path)}:"$PATH"'])
    return Call(text, text)
