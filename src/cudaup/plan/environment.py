"""Environments. Each is built beside the one in use, and activated once it has been verified."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

from cudaup.model.host import Contents, Host
from cudaup.model.installed import Environment, named
from cudaup.model.lock import Pin
from cudaup.plan import hook, integrity, julia, packages, usage
from cudaup.plan.actions import Action, Call, Conda, Pip, Tool, call, command, sh
from cudaup.plan.context import PlanContext
from cudaup.plan.locked import wheel_drift
from cudaup.plan.sources import conda
from cudaup.plan.steps import LockRequest, Step

ALWAYS = ("ipykernel", "pip")
INDEX_MB = 10
"""The index's pages, which are read even where every wheel is cached."""


def provide(context: PlanContext, recipe: Environment) -> tuple[Environment, list[Step]]:
    """An environment like this one, and the steps that build it if it is not there.

    The recipe's folder, if it has one, is that of an earlier build of it.
    """
    wanted = replace(recipe, folder="")
    current = named(context.host.installed.environments, wanted.name)
    if current and _suits(context, current, wanted):
        # What was asked may differ though the answer does not.
        return replace(current, packages=wanted.packages), []
    if wanted.python is None:
        return julia.provide(context, wanted)
    wanted = replace(wanted, folder=_folder(context, wanted, current))
    alike = current.folder if current and _solved(current) == _solved(wanted) else ""
    steps = _build(context, wanted, current, recipe.folder or alike)
    if current and _is_customised(context.host, current.folder):
        steps.append(_carry_over(context, current, wanted))
    return wanted, steps


def additions(host: Host, environment: Environment) -> str:
    """The first few packages and files that someone has added to it, or changed."""
    contents = _contents(host, environment.folder)
    changed = sorted(name for name, _ in contents.wheels.items() - contents.built_with.items())
    theirs = [*changed, *(path.rpartition("site-packages/")[2] for path in contents.foreign)]
    return ", ".join(theirs[:8]) + (f" and {len(theirs) - 8} more" if len(theirs) > 8 else "")


def python_for_verification(
    context: PlanContext, environments: Sequence[Environment]
) -> list[Step]:
    """Verification is written in Python, which a bare host lacks."""
    if any(each.python for each in environments) or context.host.machine.pythons:
        return []
    return [conda.python(context, "3.12")[0]]


def _suits(context: PlanContext, current: Environment, wanted: Environment) -> bool:
    """Whether the installed one is whole, and has all that the wanted one would."""

    def shape(environment: Environment) -> object:
        toolkit = environment.loaded_toolkit
        releases = [(each.name, each.version, each.variant) for each in environment.frameworks]
        return releases, environment.python, toolkit and set(toolkit.paths), _solved(environment)

    host = context.host
    if shape(current) != shape(wanted) or integrity.of_part(host, current):
        return False
    if wanted.packages:
        return not (
            context.entry and wheel_drift(host, current.folder, packages.pins(wanted.packages))
        )
    if wanted.python and (pins := context.pins(_lock_request(wanted).part)):
        has_own_python = len(host.closure(current.paths)) > 1
        return has_own_python and not wheel_drift(host, current.folder, pins)
    built_with = _contents(host, current.folder).built_with
    further = set(wanted.requirements) - set(current.requirements)
    return all(integrity.is_met(line, built_with) for line in further)


def _solved(environment: Environment) -> object:
    """What a project's packages put into a build, without how they came to be chosen."""
    if not (solved := environment.packages):
        return None
    sources = tuple(replace(e, location="") if e.digest else e for e in solved.sources)
    nvcc = solved.architectures and environment.toolkit and environment.toolkit.name
    return replace(solved, project="", settings=(), inputs="", sources=sources), nvcc


def _pins(context: PlanContext, wanted: Environment) -> tuple[Pin, ...]:
    """The lock's wheels. A project's are its own pins, with or without a lock."""
    return () if wanted.packages else context.pins(_lock_request(wanted).part)


def _folder(context: PlanContext, wanted: Environment, current: Environment | None) -> str:
    """A build that has been active is used again only where neither has anyone's additions."""
    host, toolkit = context.host, wanted.loaded_toolkit
    plain = not (current and _is_customised(host, current.folder))

    def is_usable(folder: str) -> bool:
        if context.is_free(folder):
            return True
        candidate = replace(wanted, folder=folder)
        if integrity.of_part(host, candidate) or (current and folder == current.folder):
            return False
        return _contents(host, folder).staged or (plain and not _is_customised(host, folder))

    label = "-".join([wanted.name, *(each.version for each in wanted.frameworks[:1])])
    pins = _solved(wanted) or list(map(str, _pins(context, wanted)))
    recipe = (wanted.python, wanted.requirements, toolkit and toolkit.paths, pins)
    return next(filter(is_usable, context.folders(label, *recipe)))


def _contents(host: Host, folder: str) -> Contents:
    return host.builds[folder].contents if folder in host.builds else Contents()


def _has_freeze(context: PlanContext, environment: Environment) -> bool:
    return bool(_contents(context.host, environment.folder).built_with)


def _is_customised(host: Host, folder: str) -> bool:
    contents = _contents(host, folder)
    unknown = folder in host.builds and not host.has_python
    return unknown or bool(contents.foreign) or contents.wheels != contents.built_with


def _lock_request(environment: Environment) -> LockRequest:
    label = "+".join(f"{each.name}-{each.version}" for each in environment.frameworks)
    index = next((each.index for each in environment.frameworks if each.index), None)
    links = (f"--find-links {each.links}" for each in environment.frameworks if each.links)
    names = (*environment.requirements, *ALWAYS, *links)
    tools = tuple(dict.fromkeys(t for each in environment.frameworks for t in each.build_tools))
    return LockRequest("wheels", label, names, str(environment.python), tools, index)


def _wheels(
    context: PlanContext, wanted: Environment, current: Environment | None
) -> tuple[list[str], tuple[str, ...]]:
    """uv's options, and the lines of a requirements file, for all that is not built last."""
    if solved := wanted.packages:
        lines = (line for line in solved.pinned if line not in solved.editable)
        return ["--no-deps"], (*solved.indexes, *lines)
    request = _lock_request(wanted)
    options = ["--index", request.index] if request.index else []
    if pins := context.pins(request.part):
        links = (line for line in request.names if line.startswith("--"))
        lines = (
            " --hash=sha256:".join([f"{pin.name}=={pin.version}", *pin.hashes]) for pin in pins
        )
        return [*options, "--require-hashes", "--no-deps"], (*links, *lines)
    if current and current.frameworks == wanted.frameworks and _has_freeze(context, current):
        # A repair gives the versions that were there, and not today's.
        options += ["--constraint", f"{current.folder}/.installed"]
    return options, request.names


def _python(context: PlanContext, wanted: Environment) -> tuple[list[Step], str]:
    """The step that installs its Python, unless the host's own will do, and that Python's path."""
    solved = wanted.packages
    own = [each for each in context.host.machine.pythons if each.version == wanted.python]
    compiles = wanted.has("torch") or (solved and solved.needs_headers)
    if (
        compiles
        and context.request.source != "wheels"
        and wanted.python in context.catalog.pythons(context.host.machine.arch)
    ):
        own = [each for each in own if each.headers]
    if solved and solved.conda:
        step, interpreter = packages.conda_base(context, wanted)
    elif own and not (solved and solved.architectures):  # conda's GCC misses a distro's headers.
        return [], own[0].path
    else:
        step, interpreter = conda.python(context, str(wanted.python))
    return [step], interpreter


def _claims(wanted: Environment) -> list[Action]:
    """Keep pip from installing a second copy of what is there under another name, or from conda."""
    lines = list(wanted.packages.provided) if wanted.packages else []
    renamed = (line for line in wanted.requirements if line.startswith("tensorflow-gpu=="))
    lines += [line.replace("-gpu", "") for line in renamed]
    return [call("claim_package", wanted.site_packages, *line.split("==")) for line in lines]


def _build(
    context: PlanContext, wanted: Environment, current: Environment | None, earlier: str
) -> list[Step]:
    folder, site, solved = wanted.folder, wanted.site_packages, wanted.packages
    options, requirements = _wheels(context, wanted, current)
    steps, interpreter = _python(context, wanted)
    programs = [Tool("uv"), *packages.programs(wanted)]
    preflight: list[Action] = [*programs]
    python = sh(interpreter)
    if any(not step.done for step in steps):
        preflight.append(Conda('"$work/preflight/python"', (f"python={wanted.python}",)))
        python = '"$work/preflight/python/bin/python"'
    dry_run = f'--python {python} --target "$work/preflight/site" --dry-run {sh(*options)}'
    is_pinned = bool(solved or _pins(context, wanted))
    versions = f'"$work"/{sh(f"notes/versions-{wanted.name}")}'
    trial = Pip(dry_run, requirements)
    preflight.append(trial if is_pinned else replace(trial, program=f"note_versions {versions}"))

    toolkit = wanted.loaded_toolkit
    needs = [
        f"{folder}/bin/python",
        *(f"{site}/{each.name}*-{each.version}*.dist-info" for each in wanted.frameworks),
        interpreter,
        *(f"{path}/." for path in (toolkit.paths if toolkit else ())),
    ]
    # Users cannot write bytecode into another's folders, and would compile it at every import.
    bytecode = ["--compile-bytecode"] if context.layout.system_wide or context.host.shared else []
    limits, limit_options = packages.build_options(wanted)
    for_cuda_11 = any("-cu11" in line for line in requirements) or any(
        each.cuda.startswith("11.") for each in wanted.frameworks
    )
    on_conda = bool(solved and solved.conda)
    visible = ["--system-site-packages"] if on_conda else []
    arguments = sh("--python", folder, *bytecode, *limit_options, *options)
    tools = () if is_pinned else _lock_request(wanted).optional
    lacking = f"Compiling will not work without {' and '.join(tools)}, which the index lacks."
    build = Step(
        f"build-{wanted.name}",
        f"Install {wanted.title} with Python {wanted.python}",
        (
            *programs,
            call("begin_build", folder),
            command("uv", "venv", "--python", interpreter, *visible, folder),
            *limits,
            Pip(arguments if is_pinned else f"{arguments} -r {versions}", requirements),
            *([Pip(arguments, tools, or_remark=lacking)] if tools else []),
            *([call("link_nvrtc", f"{site}/nvidia")] if for_cuda_11 else []),
            *(packages.link_programs(wanted, interpreter) if on_conda else []),
            *_claims(wanted),
            *(Call(file.shell, f"# write {file.path}") for file in hook.files(wanted)),
            *packages.late_actions(wanted, bytecode, earlier),
            call("note_packages", folder),
            *usage.actions(wanted),
            call("stage_build", folder),
            call("end_build", folder, *needs),
        ),
        done=context.is_built(folder),
        preflight=tuple(preflight),
        download_mb=_download_mb(context.host, wanted),
        build=folder,
        lock_request=None if solved else _lock_request(wanted),
    )
    return [*steps, build]


def _download_mb(host: Host, wanted: Environment) -> int:
    """Without the frameworks that the cache has from another environment."""
    wheels = attrgetter("name", "version", "variant", "python")
    cached = [
        wheels(each)
        for other in host.installed.environments
        if _contents(host, other.folder).cached and not integrity.of_part(host, other)
        for each in other.frameworks
    ]
    spared = sum(each.download_mb for each in wanted.frameworks if wheels(each) in cached)
    whole = sum(each.download_mb for each in wanted.frameworks)
    if solved := wanted.packages:  # Many an index gives no sizes. conda's are counted apart.
        whole = max(solved.download_mb, 0 if solved.provided else whole)
    return max(whole - spared, INDEX_MB) if spared else whole


def _carry_over(context: PlanContext, current: Environment, wanted: Environment) -> Step:
    pins = [f"{pin.name}=={pin.version}" for pin in _pins(context, wanted)]
    limits = ["--constraint", usage.constraints_path(wanted)]
    stack = [usage.STACK, *limits, *(pins or wanted.requirements)]
    theirs = additions(context.host, current)
    does = "# uv pip install what was added or pinned, and copy pip.conf and .pth files"
    return Step(
        f"carry-over-{wanted.name}",
        f"Carry over what you added to {wanted.name}" + (f": {theirs}" if theirs else ""),
        (Tool("uv"), call("carry_over", current.folder, wanted.folder, *stack, does=does)),
    )
