"""What an environment needs of those who use it: limits on later installs, and some variables.

pip reads the limits through pip.conf. uv has no file of the kind, so it gets them by a variable,
from `activate` or from `cudaup run`.
"""

from packaging.requirements import Requirement

from cudaup.model.installed import Environment
from cudaup.plan.actions import Action, Call, File, call, sh

# The frameworks and NVIDIA's libraries, which are cudaup's to choose. Both sed and Python read it.
STACK = "torch|triton|tensorflow(-[cg]pu)?|jax|jaxlib|jax-cuda[^=]*|nvidia-(cu|nc|nv)[^=]*"


def constraints_path(environment: Environment) -> str:
    return f"{environment.folder}/constraints.txt"


def build_variables(environment: Environment) -> dict[str, str]:
    """What compiling CUDA code needs to know."""
    variables = {}
    if environment.toolkit:
        variables["CUDA_HOME"] = environment.toolkit.home
    if environment.packages and environment.packages.architectures:
        # torch's builds would ask the GPU, which a login node or an image build lacks.
        variables["TORCH_CUDA_ARCH_LIST"] = ";".join(environment.packages.architectures)
    return variables


def variables(environment: Environment) -> dict[str, str]:
    return {"UV_CONSTRAINT": constraints_path(environment), **build_variables(environment)}


def program_folders(environment: Environment) -> list[str]:
    homes = [environment.folder, *([environment.toolkit.home] if environment.toolkit else [])]
    return [f"{home}/bin" for home in homes]


def actions(environment: Environment) -> list[Action]:
    """Write the limits, and point pip and `activate` at them. They follow `note_packages`."""
    folder, path = environment.folder, constraints_path(environment)
    packages = environment.packages
    lines = list(packages.indexes) if packages else []
    for framework in environment.frameworks:
        limits = map(
            Requirement, (*framework.requirements, *framework.build_tools, *framework.constraints)
        )
        lines += [
            *framework.link_options,
            *(f"{e.name}{e.specifier}" for e in limits if e.specifier),
        ]
    header = "# What pip and uv may not change here. cudaup wrote it for this GPU and driver.\n"
    text = header + "".join(f"{line}\n" for line in dict.fromkeys(lines))
    return [
        File(path, text, in_build=True),
        call("pin_stack", folder, STACK, does=f"# add the frameworks and NVIDIA wheels to {path}"),
        File(f"{folder}/pip.conf", f"[install]\nconstraint = {path}\n", in_build=True),
        Call(
            f"{sh('printf', '%s', _activation(environment))} | {sh('extend_activate', folder)}",
            f"# set {', '.join(variables(environment))} in {folder}/bin/activate",
        ),
    ]


def _activation(environment: Environment) -> str:
    """Lines for the end of `activate`. Its `deactivate` restores PATH, and runs `_cudaup_undo`."""
    lines, undo = ["", "# Added by cudaup."], []
    for name, value in variables(environment).items():
        lines += [f'_cudaup_{name}="${{{name}-}}"', sh("export", f"{name}={value}")]
        undo += [
            f'{name}="$_cudaup_{name}"',
            f'[ -n "${name}" ] || unset {name}',
            f"unset _cudaup_{name}",
        ]
    lines.append(f"_cudaup_undo={sh('; '.join(undo))}")
    if environment.toolkit:
        lines.append(f'PATH={sh(environment.toolkit.home)}/bin:"$PATH"')
    return "".join(f"{line}\n" for line in lines)
