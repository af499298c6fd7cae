"""Julia from conda-forge, and CUDA.jl in a depot of its own."""

from dataclasses import replace

from cudaup.model.installed import Environment
from cudaup.plan.actions import File, call, command
from cudaup.plan.context import PlanContext
from cudaup.plan.sources import conda
from cudaup.plan.steps import Step


def provide(context: PlanContext, wanted: Environment) -> tuple[Environment, list[Step]]:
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
            call("stage_build", folder),
            call("end_build", folder, f"{folder}/project/Manifest.toml", f"{home}/bin/julia"),
        ),
        done=context.is_built(folder),
        download_mb=framework.download_mb,
        build=folder,
    )
    program = conda.build(context, wanted.title, label, home, [spec], [f"{home}/bin/julia"], 300)
    return replace(wanted, folder=folder), [program, step]
