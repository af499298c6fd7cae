"""The toolkit, cuDNN and nvcc's compiler, each from its source."""

from dataclasses import replace

from packaging.version import Version

from cudaup.model.installed import Toolkit, named
from cudaup.model.machine import Detected, Driver
from cudaup.model.request import Constraint, Request
from cudaup.plan import integrity
from cudaup.plan.actions import call
from cudaup.plan.context import PlanContext
from cudaup.plan.managers import REFRESH, USE_PACKAGES, manager_for
from cudaup.plan.sources import Location, archive, conda, nvidia
from cudaup.plan.steps import Step
from cudaup.resolve import resolve


def unless_installed(context: PlanContext) -> tuple[Toolkit | None, list[Step]]:
    """As `provide`, but an installed toolkit that is whole and the same stays as it is."""
    stack = context.stack
    current = named(context.host.installed.toolkits, stack.cuda.version)
    if not current or integrity.of_part(context.host, current):
        return provide(context)
    if (current.cuda, current.cudnn) == (stack.cuda, stack.cudnn) and not context.entry:
        return current, []
    # Once cudaup has installed NVIDIA's packages, the resolver sees them as the host's own.
    new, steps = provide(context)
    return current if new and set(new.paths) == set(current.paths) else new, steps


def further(context: PlanContext, release: Constraint) -> tuple[Toolkit, list[Step]]:
    """A toolkit beside the stack's own, which has to suit the stack's driver."""
    host, request, stack = context.host, context.request, context.stack
    for each in host.installed.toolkits:
        if release.allows(each.name) and not integrity.of_part(host, each):
            return each, []
    machine = host.machine
    if stack.driver.action == "install":
        [branch] = (each for each in context.catalog.branches if each.number == stack.driver.branch)
        driver = Driver(stack.driver.version or branch.newest, stack.driver.module)
        machine = replace(machine, driver=driver)
    if stack.cudnn and stack.cudnn.source == "nvidia":
        # Only one cuDNN can be packaged. With this one taken, any other comes from an archive.
        folder = manager_for(context).library_folder.format(arch=machine.arch)
        packaged = Detected(stack.cudnn.version, folder, int(stack.cuda.version.split(".")[0]))
        machine = replace(machine, cudnns=(packaged, *machine.cudnns))
    source = "auto" if request.source == "wheels" else request.source
    wanted = Request(
        cuda=release, driver="keep", source=source, prefix=request.prefix, gpu=request.gpu
    )
    own = resolve(wanted, machine, context.catalog)
    stack = replace(stack, cuda=own.cuda, cudnn=own.cudnn, gcc=own.gcc)
    toolkit, steps = provide(replace(context, stack=stack))
    assert toolkit
    return toolkit, steps


def provide(context: PlanContext) -> tuple[Toolkit | None, list[Step]]:
    """The stack's toolkit, and the steps that put it in place. None if it has none."""
    stack = context.stack
    if not stack.has_toolkit:
        return None, []
    at = conda.toolkit(context) if stack.cuda.source == "conda" else _from_nvidia_or_host(context)
    toolkit = Toolkit(
        stack.cuda, stack.cudnn, at.home, at.libraries, at.cudnn, stack.gcc, at.packages
    )
    return toolkit, list(at.steps)


def _from_nvidia_or_host(context: PlanContext) -> Location:
    cuda, cudnn = context.stack.cuda, context.stack.cudnn
    match cuda.source:
        case "nvidia":
            location = nvidia.toolkit(context)
        case "archive":
            location = archive.toolkit(context)
        case _:
            location = Location(str(cuda.path), (f"{cuda.path}/lib64",))
    match cudnn and cudnn.source:
        case "host":
            location += Location("", (str(cudnn and cudnn.path),))
        case "nvidia":
            location += nvidia.cudnn(context)
        case "archive":
            location += archive.cudnn(context)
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
