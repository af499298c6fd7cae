"""Environments. Each is built beside the one in use, and activated once it has been verified."""

from collections.abc import Sequence
from dataclasses import replace

from cudaup.model.host import Contents, Host
from cudaup.model.installed import Environment, Toolkit, named
from cudaup.model.stack import Framework
from cudaup.plan import integrity
from cudaup.plan.actions import Action, Call, Conda, File, Pip, Tool, call, command, sh
from cudaup.plan.context import PlanContext
from cudaup.plan.locked import wheel_drift
from cudaup.plan.sources import conda
from cudaup.plan.steps import LockRequest, Step
from cudaup.remote import source

ALWAYS = ("ipykernel", "pip")


def provide(
    context: PlanContext, name: str, frameworks: Sequence[Framework], toolkit: Toolkit | None
) -> tuple[Environment, list[Step]]:
    """The environment with these frameworks, and the steps that build it if it is not there."""
    wanted = Environment(name, tuple(frameworks), "", toolkit)
    current = named(context.host.installed.environments, name)
    if current and _suits(context, current, wanted):
        return current, []
    if wanted.python is None:
        return _julia(context, wanted)
    wanted = replace(wanted, folder=_folder(context, wanted, current))
    steps = _build(context, wanted, current)
    if current and _is_customised(context.host, current.folder):
        steps.append(_carry_over(context, current, wanted))
    return wanted, steps


def hook(environment: Environment) -> list[File]:
    """The files that Python runs at its start. They are no part of the build's identity."""
    calls = ["import _cudaup", "_cudaup.stay_on_this_build()"]
    # PyTorch and JAX find their own wheels.
    if any(each.name == "tensorflow" for each in environment.frameworks):
        toolkit = environment.loaded_toolkit
        folders, home = (list(toolkit.libraries), toolkit.home) if toolkit else ([], "")
        calls.append(f"_cudaup.watch('tensorflow', {folders!r}, {home!r})")
    site = environment.site_packages
    return [
        File(f"{site}/_cudaup.py", source("py/hook.py"), in_build=True),
        File(f"{site}/_cudaup.pth", "; ".join(calls) + "\n", in_build=True),
    ]


def hook_updates(host: Host, environments: Sequence[Environment]) -> list[Step]:
    """Steps for the environments that were built with another cudaup's hook."""
    return [
        Step(
            f"hook-{each.name}",
            f"Update the start-up hook of environment {each.name}",
            tuple(hook(each)),
            done=all(file.is_on(host) for file in hook(each)),
            housekeeping=True,
        )
        for each in environments
        if each.python and not host.damage(each.folder)
    ]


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
        return releases, environment.python, toolkit and set(toolkit.paths)

    host = context.host
    if shape(current) != shape(wanted) or integrity.of_part(host, current):
        return False
    if wanted.python and (pins := context.pins(_lock_request(wanted).part)):
        has_own_python = len(host.closure(current.paths)) > 1
        return has_own_python and not wheel_drift(host, current.folder, pins)
    built_with = _contents(host, current.folder).built_with
    further = set(wanted.requirements) - set(current.requirements)
    return all(integrity.is_met(line, built_with) for line in further)


def _folder(context: PlanContext, wanted: Environment, current: Environment | None) -> str:
    """A build that has been active is used again only where neither has anyone's additions."""
    host, toolkit = context.host, wanted.loaded_toolkit
    states = (state for each in host.generations for state in (each.before, each.after))
    was_active = {each.folder: each.name for state in states for each in state.environments}
    plain = not (current and _is_customised(host, current.folder))

    def is_usable(folder: str) -> bool:
        if context.is_free(folder):
            return True
        candidate = replace(wanted, folder=folder)
        if integrity.of_part(host, candidate) or (current and folder == current.folder):
            return False
        return folder not in was_active or (plain and not _is_customised(host, folder))

    label = f"{wanted.name}-{wanted.frameworks[0].version}"
    pins = list(map(str, context.pins(_lock_request(wanted).part)))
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
    names = (*environment.requirements, *ALWAYS)
    tools = tuple(dict.fromkeys(t for each in environment.frameworks for t in each.build_tools))
    return LockRequest("wheels", label, names, str(environment.python), tools, index)


def _build(context: PlanContext, wanted: Environment, current: Environment | None) -> list[Step]:
    assert wanted.python
    folder, site, request = wanted.folder, wanted.site_packages, _lock_request(wanted)
    options = ["--index", request.index] if request.index else []
    requirements = request.names
    if pins := context.pins(request.part):
        options += ["--require-hashes", "--no-deps"]
        requirements = tuple(
            " --hash=sha256:".join([f"{pin.name}=={pin.version}", *pin.hashes]) for pin in pins
        )
    elif current and current.frameworks == wanted.frameworks and _has_freeze(context, current):
        # A repair gives the versions that were there, and not today's.
        options += ["--constraint", f"{current.folder}/.installed"]

    own = (each.path for each in context.host.machine.pythons if each.version == wanted.python)
    steps, interpreter = [], next(own, "")
    if not interpreter:
        step, interpreter = conda.python(context, wanted.python)
        steps.append(step)
    preflight: list[Action] = [Tool("uv")]
    python = sh(interpreter)
    if any(not step.done for step in steps):
        preflight.append(Conda('"$work/preflight/python"', (f"python={wanted.python}",)))
        python = '"$work/preflight/python/bin/python"'
    dry_run = f'--python {python} --target "$work/preflight/site" --dry-run {sh(*options)}'
    preflight.append(Pip(dry_run, requirements))

    toolkit = wanted.loaded_toolkit
    needs = [
        f"{folder}/bin/python",
        *(f"{site}/{each.name}*-{each.version}*.dist-info" for each in wanted.frameworks),
        interpreter,
        *(f"{path}/." for path in (toolkit.paths if toolkit else ())),
    ]
    # Users cannot write bytecode into root's folders, and would compile it at every import.
    bytecode = ["--compile-bytecode"] if context.layout.system_wide else []
    for_cuda_11 = any(each.cuda.startswith("11.") for each in wanted.frameworks)
    lacking = (
        f"Compiling will not work without {' and '.join(request.optional)}, which the index lacks."
    )
    arguments = sh("--python", folder, *bytecode, *options)
    tools = Pip(arguments, (*requirements, *request.optional), or_remark=lacking)
    build = Step(
        f"build-{wanted.name}",
        f"Install {wanted.title} with Python {wanted.python}",
        (
            Tool("uv"),
            call("begin_build", folder),
            command("uv", "venv", "--python", interpreter, folder),
            Pip(arguments, requirements),
            *([tools] if request.optional and not pins else []),
            *([call("link_nvrtc", f"{site}/nvidia")] if for_cuda_11 else []),
            call("note_packages", folder),
            *(Call(file.shell, f"# write {file.path}") for file in hook(wanted)),
            call("end_build", folder, *needs),
        ),
        done=context.is_built(folder),
        preflight=tuple(preflight),
        download_mb=sum(each.download_mb for each in wanted.frameworks),
        build=folder,
        lock_request=request,
    )
    return [*steps, build]


def _carry_over(context: PlanContext, current: Environment, wanted: Environment) -> Step:
    request, contents = _lock_request(wanted), _contents(context.host, current.folder)
    pins = [f"{pin.name}=={pin.version}" for pin in context.pins(request.part)]
    stack = [*(["--index", request.index] if request.index else []), *(pins or wanted.requirements)]
    changed = sorted(name for name, _ in contents.wheels.items() - contents.built_with.items())
    theirs = [*changed, *(path.rpartition("site-packages/")[2] for path in contents.foreign)]
    listed = ", ".join(theirs[:8]) + (f" and {len(theirs) - 8} more" if len(theirs) > 8 else "")
    does = "# uv pip install what was added or pinned, and copy pip.conf and .pth files"
    return Step(
        f"carry-over-{wanted.name}",
        f"Carry over, or name, what you added to {wanted.name}" + (f": {listed}" if theirs else ""),
        (Tool("uv"), call("carry_over", current.folder, wanted.folder, *stack, does=does)),
    )


def _julia(context: PlanContext, wanted: Environment) -> tuple[Environment, list[Step]]:
    [framework] = wanted.frameworks
    spec, package = framework.requirements
    label = f"julia-{framework.version}"
    home, folder = context.folder(label, spec), context.folder("cuda.jl", spec, package)
    julia = f"{folder}/bin/julia"
    # Each person's own depot comes first, since the shared one may be root's.
    wrapper = (
        "#!/bin/sh\n"
        f'export JULIA_DEPOT_PATH="${{JULIA_DEPOT_PATH:-$HOME/.julia}}:{folder}/depot:"\n'
        f'export JULIA_LOAD_PATH="${{JULIA_LOAD_PATH:-@:@v#.#:@stdlib}}:{folder}/project"\n'
        f'exec {home}/bin/julia "$@"\n'
    )
    name, _, version = package.partition("@")
    add = f'using Pkg; Pkg.add(name="{name}", version="{version}")'
    depot, project = f"JULIA_DEPOT_PATH={folder}/depot", f"--project={folder}/project"
    step = Step(
        "cuda.jl",
        f"Install CUDA.jl {version}",
        (
            call("begin_build", folder),
            File(julia, wrapper, 0o755, in_build=True),
            command("env", depot, julia, project, "-e", add),
            call("end_build", folder, f"{folder}/project/Manifest.toml", f"{home}/bin/julia"),
        ),
        done=context.is_built(folder),
        download_mb=framework.download_mb,
        build=folder,
    )
    program = conda.build(context, wanted.title, label, home, [spec], [f"{home}/bin/julia"], 300)
    return replace(wanted, folder=folder), [program, step]
