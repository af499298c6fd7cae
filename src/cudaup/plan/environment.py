"""One environment for each framework, built beside the one in use and then switched to."""

import json
from dataclasses import replace
from importlib.resources import files

from cudaup.model.stack import Framework
from cudaup.plan.context import PlanContext, label_of
from cudaup.plan.locked import wheel_drift
from cudaup.plan.sources import Location, conda
from cudaup.plan.steps import Action, File, Link, LockRequest, Step, sh

TITLES = {"tensorflow": "TensorFlow", "torch": "PyTorch", "jax": "JAX", "julia": "Julia"}
HOOK = files("cudaup.remote").joinpath("py/hook.py").read_text()


def steps(context: PlanContext, environment: Framework, toolkit: Location | None) -> list[Step]:
    if environment.python is None:
        return _julia(context, environment)
    python, interpreter = _python(context, environment.python, environment.interpreter)
    name, title = environment.name, f"{TITLES[environment.name]} {environment.version}"
    location = toolkit if toolkit and environment.uses_toolkit else Location("")
    # PyTorch and JAX find their own wheels.
    hook = {}
    if name == "tensorflow":
        call = f"_cudaup.watch({name!r}, {list(location.libraries)!r}, {location.home!r})"
        hook = {"_cudaup.py": HOOK, "_cudaup.pth": f"import _cudaup; {call}\n"}
    packages = [*environment.requirements, "ipykernel", "pip"]
    options = ["--index", environment.index] if environment.index else []
    folder = context.store(f"{name}-{environment.version}", environment.python, packages, hook)
    site = f"{folder}/lib/python{environment.python}/site-packages"
    link = Link(context.path(f"envs/{name}"), folder)
    lock_request = LockRequest(
        "wheels", label_of(folder), tuple(packages), environment.python, (), environment.index
    )
    pins = context.pins(lock_request.part)
    wanted = sh(*options, *packages)
    if pins:
        lines = (
            f"{p.name}=={p.version}" + "".join(f" --hash=sha256:{h}" for h in p.hashes)
            for p in pins
        )
        only = sh(*options, "--require-hashes", "--no-deps", "-r", "-")
        wanted = "\n".join([f"{only} <<'END'", *lines, "END"])
    # Users cannot write bytecode into root's folders, and would compile it at every import.
    compile_now = ["--compile-bytecode"] if context.system_wide else []

    build = Step(
        name,
        f"Install {title} with Python {environment.python}",
        (
            "use_uv",
            sh("begin_environment", folder, interpreter),
            sh("uv", "pip", "install", "--python", folder, *compile_now) + f" {wanted}",
            *(File(f"{site}/{file}", text) for file, text in hook.items()),
            *([sh("link_nvrtc", f"{site}/nvidia")] if environment.cuda.startswith("11.") else []),
            sh("carry_over", link.path, folder),
            sh(
                "end_build",
                folder,
                f"{folder}/bin/python",
                f"{site}/{name}*-{environment.version}*.dist-info",
                interpreter,
                *(f"{library}/." for library in location.libraries),
                *([f"{location.home}/."] if location.home else []),
            ),
        ),
        # One that was built earlier still lacks the packages added to the present one.
        done=folder in context.host.built
        and context.host.links.get(link.path, folder) == folder
        and not wheel_drift(context.host, folder, pins),
        checks=(
            "use_uv",
            *_preflight_python(context, environment.python, python, interpreter),
            'uv pip install --python "$python" --target "$work/preflight/site" --dry-run ' + wanted,
        ),
        download_mb=environment.download_mb,
        lock_request=lock_request,
    )
    kernel = {
        "argv": [f"{link.path}/bin/python", "-m", "ipykernel_launcher", "-f", "{connection_file}"],
        "display_name": f"{TITLES[name]} (cudaup)",
        "language": "python",
    }
    share = "/usr/local/share" if context.system_wide else context.path("share")
    spec = File(f"{share}/jupyter/kernels/cudaup-{name}/kernel.json", json.dumps(kernel) + "\n")
    return [*python, build, _publish(context, name, title, f"{folder}/bin/python", link, spec)]


def checker_python(context: PlanContext) -> list[Step]:
    """Verification is written in Python, which a bare host lacks."""
    has_one = any(each.python for each in context.stack.frameworks) or context.host.machine.pythons
    if has_one:
        return []
    [step], path = _python(context, "3.12", None)
    # The store keeps only what is linked to.
    link = Link(context.path("python-for-verify"), path)
    return [replace(step, actions=(*step.actions, link))]


def _python(context: PlanContext, version: str, own: str | None) -> tuple[list[Step], str]:
    if own:
        return [], own
    folder = context.store(f"python-{version}")
    path = f"{folder}/bin/python{version}"
    return [
        conda.program(context, f"Python {version}", folder, f"python={version}", path, 50)
    ], path


def _preflight_python(
    context: PlanContext, version: str, steps: list[Step], interpreter: str
) -> list[str]:
    if all(step.done for step in steps):
        return [sh(f"python={interpreter}")]
    return [
        f'conda_create "$work/preflight/python" python={version}',
        'python="$work/preflight/python/bin/python"',
    ]


def _publish(
    context: PlanContext, name: str, title: str, program: str, link: Link, *more: File
) -> Step:
    replaces = context.host.links.get(link.path, link.target) != link.target
    return Step(
        f"publish-{name}",
        f"Switch to {title} once it verifies" if replaces else f"Publish it as {link.path}",
        (link, *more),
        done=link.is_on(context.host) and all(file.is_on(context.host) for file in more),
        trial=(name, program) if replaces else None,
    )


def _julia(context: PlanContext, environment: Framework) -> list[Step]:
    spec, package = environment.requirements
    title = f"Julia {environment.version}"
    home = context.store(f"julia-{environment.version}", spec)
    folder = context.store("cuda.jl", spec, package)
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
    actions: tuple[Action, ...] = (
        sh("begin_build", folder),
        File(julia, wrapper, 0o755),
        sh(
            "env",
            f"JULIA_DEPOT_PATH={folder}/depot",
            julia,
            f"--project={folder}/project",
            "-e",
            add,
        ),
        sh("end_build", folder, f"{folder}/project/Manifest.toml", f"{home}/bin/julia"),
    )
    return [
        conda.program(context, title, home, spec, f"{home}/bin/julia", 300),
        Step(
            "cuda.jl",
            f"Install CUDA.jl {version}",
            actions,
            done=folder in context.host.built,
            download_mb=environment.download_mb,
        ),
        _publish(context, "julia", title, julia, Link(context.path("envs/julia"), folder)),
    ]
