"""The toolkit, cuDNN and nvcc's compiler, each from its source."""

from dataclasses import replace

from packaging.version import Version

from cudaup.model.installed import Toolkit, named
from cudaup.model.request import Constraint, Request
from cudaup.model.stack import Library, ToolkitChoice
from cudaup.plan import integrity
from cudaup.plan.actions import call
from cudaup.plan.context import PlanContext
from cudaup.plan.managers import REFRESH, USE_PACKAGES, manager_for
from cudaup.plan.sources import Location, archive, conda, nvidia
from cudaup.plan.steps import Step
from cudaup.resolve import resolve


def unless_installed(context: PlanContext, suffix: str = "") -> tuple[Toolkit | None, list[Step]]:
    """As `provide`, but an installed toolkit that is whole and the same stays as it is."""
    stack = context.stack
    current = named(context.host.installed.toolkits, stack.cuda.version)
    if not current or integrity.of_part(context.host, current):
        return provide(context, suffix)
    if (current.cuda, current.cudnn) == (stack.cuda, stack.cudnn) and not context.entry:
        return current, []
    # Once cudaup has installed NVIDIA's packages, the resolver sees them as the host's own.
    new, steps = provide(context, suffix)
    return current if new and set(new.paths) == set(current.paths) else new, steps


def beside(context: PlanContext, choice: ToolkitChoice) -> tuple[Toolkit, list[Step]]:
    """A toolkit beside the stack's own."""
    stack = replace(context.stack, cuda=choice.cuda, cudnn=choice.cudnn, gcc=choice.gcc)
    toolkit, steps = unless_installed(replace(context, stack=stack), f"-{choice.cuda.version}")
    assert toolkit
    return toolkit, steps


def replacement(context: PlanContext, release: Constraint) -> tuple[Toolkit, list[Step]]:
    """A toolkit of this release from any source, in the place of a host's own that is gone."""
    request = context.request
    wanted = Request(cuda=release, driver="keep", prefix=request.prefix, gpu=request.gpu)
    own = resolve(wanted, context.host.machine, context.catalog)
    return beside(context, ToolkitChoice(own.cuda, own.cudnn, own.gcc))


def provide(context: PlanContext, suffix: str = "") -> tuple[Toolkit | None, list[Step]]:
    """The stack's toolkit, and the steps that put it in place. None if it has none.

    The suffix tells its parts of a lock from those of other toolkits.
    """
    stack, host = context.stack, context.host
    if not stack.has_toolkit:
        return None, []
    is_conda = stack.cuda.source == "conda"
    at = conda.toolkit(context) if is_conda else _from_nvidia_or_host(context, suffix)
    toolkit = Toolkit(
        stack.cuda, stack.cudnn, at.home, at.libraries, at.cudnn, stack.gcc, at.packages
    )
    earlier = named(host.installed.toolkits, toolkit.name)
    was_substitute = earlier and earlier.substitute and earlier.cudnn == toolkit.cudnn
    substitute = bool(was_substitute or (host.machine.offers and not context.entry))
    return replace(toolkit, substitute=substitute), list(at.steps)


def _from_nvidia_or_host(context: PlanContext, suffix: str) -> Location:
    cuda, cudnn = context.stack.cuda, context.stack.cudnn
    match cuda.source:
        case "nvidia":
            location = nvidia.toolkit(context, f"toolkit{suffix}")
        case "archive":
            location = archive.toolkit(context, f"toolkit{suffix}")
        case _:
            location = Location(str(cuda.path), (f"{cuda.path}/lib64",))
    match cudnn:
        case Library(source="host"):
            location += Location("", (str(cudnn.path),))
        case Library(source="nvidia"):
            location += nvidia.cudnn(context)
        case Library(source="archive"):
            location += archive.cudnn(context, f"cudnn{suffix}")
    return _with_compiler(context, location)


def _with_compiler(context: PlanContext, location: Location) -> Location:
    """Add a g++ that nvcc accepts. It refuses one that is newer than it knows."""
    gcc, platform, release = context.stack.gcc, context.platform, context.stack.cuda.version
    newest = next(cuda.gcc for cuda in context.catalog.cudas if str(cuda.version) == release)
    if not _clashes_with_glibc(context):
        if gcc is None and (context.host.machine.gcc or (platform and platform.gcc > newest)):
            return location  # The host's own is compatible, or the resolver has warned of it.
        if platform and (gcc is None or gcc in platform.compilers):
            return _with_packaged_compiler(context, location)
    if (gcc or newest) not in context.catalog.conda_compilers:
        return location
    step, compiler = conda.compiler(context, gcc or newest)
    return _wrapped(context, location + Location("", steps=(step,)), compiler)


def _clashes_with_glibc(context: PlanContext) -> bool:
    """Whether only conda-forge's g++ will do, which has the headers of an older glibc."""
    glibc, cuda = context.host.machine.glibc, Version(context.stack.cuda.version)
    rows = context.catalog.packages.first_cuda_for_glibc.items()
    return any(glibc and glibc >= Version(since) and cuda < Version(first) for since, first in rows)


def _with_packaged_compiler(context: PlanContext, location: Location) -> Location:
    gcc, manager = context.stack.gcc, manager_for(context)
    if not gcc and context.stack.cuda.source == "nvidia":
        return location  # NVIDIA's packages depend on it.
    package = f"g++-{gcc}" if gcc else manager.compiler
    actions = (USE_PACKAGES, REFRESH, manager.install(package))
    step = Step(
        package,
        f"Install {package} for nvcc",
        actions,
        done=context.installed(package),
        preflight=actions,
        download_mb=60,
        in_prefix=False,
    )
    location += Location("", steps=(step,))
    return _wrapped(context, location, f"/usr/bin/{package}") if gcc else location


def _wrapped(context: PlanContext, location: Location, compiler: str) -> Location:
    """A home of links to the real one, whose nvcc names its compiler."""
    home = context.folder(f"home-{context.stack.cuda.version}", location.home, compiler)
    nvcc, does = f"{location.home}/bin/nvcc", f"# link all of {location.home} but nvcc into {home}"
    step = Step(
        home.rpartition("/")[2],
        "Point nvcc at a compiler that it accepts",
        (
            call("begin_build", home),
            call("mirror_home", location.home, home, does=does),
            conda.nvcc_wrapper(home, nvcc, compiler),
            call("end_build", home, nvcc, compiler),
        ),
        done=context.is_built(home),
        build=home,
    )
    return replace(location, home=home, steps=(*location.steps, step))
