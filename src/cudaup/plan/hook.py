"""The start-up hook, by which an environment finds its libraries with nothing activated."""

from collections.abc import Sequence

from cudaup.model.host import Host
from cudaup.model.installed import Environment, Toolkit
from cudaup.model.stack import Framework
from cudaup.plan import usage
from cudaup.plan.actions import File
from cudaup.plan.steps import Step
from cudaup.remote import source


def files(environment: Environment) -> list[File]:
    """The files that Python runs at its start. They are no part of the build's identity."""
    calls = ["import _cudaup", "_cudaup.stay_on_this_build()", "_cudaup.for_notebooks()"]
    toolkit, solved = environment.loaded_toolkit, environment.packages
    folders, home = (list(toolkit.libraries), toolkit.home) if toolkit else ([], "")
    # PyTorch and today's JAX find their own wheels.
    modules = [e.name for e in environment.frameworks if e.name == "tensorflow" or e.links]
    for module in (*modules, *(solved.preload if solved else ())):
        calls.append(f"_cudaup.watch({module!r}, {folders!r}, {home!r})")
    for each in environment.frameworks:
        if toolkit and each.name not in modules and _shares_sonames(each, toolkit):
            # Whichever is imported first, the process must get the toolkit's, which are newer.
            calls.append(f"_cudaup.watch({each.name!r}, {folders!r}, '')")
    if environment.has("torch"):
        calls.append(f"_cudaup.for_extensions({usage.build_variables(environment)!r})")
    site = environment.site_packages
    return [
        File(f"{site}/_cudaup.py", source("py/hook.py"), in_build=True),
        File(f"{site}/_cudaup.pth", "; ".join(calls) + "\n", in_build=True),
    ]


def _shares_sonames(framework: Framework, toolkit: Toolkit) -> bool:
    """Whether its own CUDA and cuDNN have the sonames of the toolkit's."""
    ours = (framework.cuda, framework.cudnn)
    theirs = (toolkit.cuda.version, toolkit.cudnn and toolkit.cudnn.version)
    return all(
        str(a).split(".")[0] == str(b).split(".")[0] for a, b in zip(ours, theirs, strict=True)
    )


def updates(host: Host, environments: Sequence[Environment]) -> list[Step]:
    """Steps for the environments that were built with another cudaup's hook."""
    return [
        Step(
            f"hook-{each.name}",
            f"Update the start-up hook of environment {each.name}",
            tuple(files(each)),
            done=all(file.is_on(host) for file in files(each)),
            housekeeping=True,
        )
        for each in environments
        if each.python and not host.damage(each.folder)
    ]
