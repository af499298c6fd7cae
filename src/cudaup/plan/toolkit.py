"""The toolkit, cuDNN and nvcc's compiler, each from its source."""

from packaging.version import Version

from cudaup.plan.context import PlanContext
from cudaup.plan.managers import manager_for
from cudaup.plan.sources import Location, archive, conda, nvidia
from cudaup.plan.steps import Step, sh


def provide(context: PlanContext) -> Location | None:
    """Where the toolkit and cuDNN will be, and the steps that put them there."""
    cuda, cudnn = context.stack.cuda, context.stack.cudnn
    match cuda.source:
        case "wheels":
            return None
        case "conda":
            return conda.toolkit(context)
        case "host":
            location = Location(str(cuda.path), (f"{cuda.path}/lib64",))
        case "nvidia":
            location = nvidia.toolkit(context)
        case "archive":
            location = archive.toolkit(context)
    match cudnn and cudnn.source:
        case "host":
            location += Location("", (str(cudnn and cudnn.path),))
        case "nvidia":
            location += nvidia.cudnn(context)
        case "archive":
            location += archive.cudnn(context)
    return _with_compiler(context, location)


def _with_compiler(context: PlanContext, location: Location) -> Location:
    """nvcc needs a g++, and refuses one that is newer than it knows."""
    gcc, platform = context.stack.gcc, context.platform
    newest = next(
        c.gcc for c in context.catalog.cudas if str(c.version) == context.stack.cuda.version
    )
    if not _clashes_with_glibc(context):
        if gcc is None and (context.host.machine.gcc or (platform and platform.gcc > newest)):
            return location  # The host's own serves, or the resolver has warned that none does.
        if platform and (gcc is None or gcc in platform.compilers):
            return _with_packaged_compiler(context, location)
    if (gcc or newest) not in context.catalog.table("conda")["gcc"]:
        return location
    compiler = conda.compiler(context, gcc or newest)
    return _wrapped(context, location + compiler, compiler.home)


def _clashes_with_glibc(context: PlanContext) -> bool:
    """If so, only conda-forge's g++ will do, which has the headers of an older glibc."""
    glibc, cuda = context.host.machine.glibc, Version(context.stack.cuda.version)
    rows = context.names["first_cuda_for_glibc"].items()
    return any(glibc and glibc >= Version(since) and cuda < Version(first) for since, first in rows)


def _with_packaged_compiler(context: PlanContext, location: Location) -> Location:
    gcc, manager = context.stack.gcc, manager_for(context)
    if not gcc and context.stack.cuda.source == "nvidia":
        return location  # NVIDIA's packages depend on it.
    package = f"g++-{gcc}" if gcc else manager.compiler
    commands = ("use_packages", "refresh", manager.install(package))
    step = Step(
        "compiler",
        f"Install {package} for nvcc",
        commands,
        done=context.installed(package),
        checks=commands,
        download_mb=60,
        in_prefix=False,
    )
    location += Location("", steps=(step,))
    return _wrapped(context, location, f"/usr/bin/{package}") if gcc else location


def _wrapped(context: PlanContext, location: Location, compiler: str) -> Location:
    """A home of links to the real one, whose nvcc names its compiler."""
    home = context.store(f"home-{context.stack.cuda.version}", location.home, compiler)
    step = Step(
        "home",
        "Point nvcc at a compiler that it accepts",
        (
            sh("begin_build", home),
            sh("mirror_home", location.home, home),
            conda.nvcc_wrapper(home, f"{location.home}/bin/nvcc", compiler),
            sh("end_build", home, f"{location.home}/bin/nvcc", compiler),
        ),
        done=home in context.host.built,
    )
    return Location(home, location.libraries, (*location.steps, step), location.cudnn)
