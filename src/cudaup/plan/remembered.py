"""Completes a request from what earlier ones installed, so that none undoes another."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from cudaup import project, settings
from cudaup.catalog import Catalog
from cudaup.errors import BadInput, Conflict, Reason
from cudaup.model.host import Host
from cudaup.model.installed import AssumedGpu, Environment, Installed, named
from cudaup.model.request import FRAMEWORKS, NONE, Constraint, Request
from cudaup.model.stack import Framework, Stack
from cudaup.resolve import needing_cuda


def names_libraries(request: Request) -> bool:
    """Whether the request says which CUDA or cuDNN to take, or from where."""
    variants = any(constraint.variant for _, constraint in request.frameworks)
    return bool(request.cuda or request.cudnn or request.source != "auto" or variants)


def with_gpu(request: Request, host: Host) -> Request:
    return replace(request, gpu=request.gpu or host.assumed_gpu)


def gpu_to_remember(request: Request, host: Host) -> AssumedGpu | None:
    if host.machine.gpus or not (gpu := request.gpu):
        return host.installed.gpu
    return AssumedGpu(host.hostname, gpu.name, str(gpu.capability), gpu.known)


def completed(request: Request, host: Host, catalog: Catalog) -> tuple[Request, Environment | None]:
    """Fill a request in from what is installed, and say which environment it leaves as it is."""
    request, installed = without_cuda(request, host, catalog), host.installed
    if request.project or request.driver_only:
        return request, None
    if request.frameworks or names_libraries(request):
        name = request.env or "-".join(name for name, _ in request.frameworks)
        environment = named(installed.environments, name)
    elif not _solves_again(request, environment := _implied_environment(request, installed)):
        return _as_installed(request, environment, installed), environment
    request = _with_earlier_settings(request, environment, catalog)
    if solved := environment and environment.packages:
        if solved.project and not request.project:
            raise BadInput(f"{request.env} came from a lock file. Name cuda_project to change it.")
        if not (request.frameworks or request.has_packages):
            raise BadInput(f"That would empty {request.env}. `cudaup remove --env` takes it away.")
    return request, None


def _solves_again(request: Request, environment: Environment | None) -> bool:
    """Whether packages are chosen anew. An environment that is named follows its project."""
    if not environment:
        return bool(request.packages)
    if not environment.packages:
        return False
    follows_project = request.env and project.folder(environment.packages)
    return bool(request.packages is not None or request.as_of or request.python or follows_project)


def without_cuda(request: Request, host: Host, catalog: Catalog) -> Request:
    """A host that was given only a driver stays so, until a request needs more.

    An update of the host's own driver brings no toolkit either.
    """
    is_about_driver = request.update and host.driver and not host.installed.parts
    is_driver_only = is_about_driver or _is_driver_only(host)
    if is_driver_only and not (names_libraries(request) or needing_cuda(request, catalog)):
        return replace(request, cuda=NONE)
    return request


def _is_driver_only(host: Host) -> bool:
    """Whether the last `apply` left no CUDA, and not because it failed, and none has come since."""
    applied = [each for each in host.generations if each.command == "apply"]
    if not (applied and host.layout.system_wide):
        return False
    asked = dict(applied[-1].request).get("cuda", "").lower() == "none"
    if applied[-1].verification == "failed" and not asked:
        return False
    return not any(s.toolkits or s.environments for s in (applied[-1].after, host.installed))


def as_recorded(request: Request, environment: Environment, catalog: Catalog) -> Request:
    """Make the request that asks for an installed environment again."""
    if environment.packages:
        return _with_earlier_settings(request, environment, catalog)
    frameworks = tuple((each.name, _same_build(each)) for each in environment.frameworks)
    return replace(request, frameworks=frameworks)


def _with_earlier_settings(
    request: Request, environment: Environment | None, catalog: Catalog
) -> Request:
    """An environment keeps its frameworks, project and packages, under what the request says."""
    if not environment or not (environment.packages or request.frameworks):
        return request
    earlier = {each.name: _exactly(each.version) for each in environment.frameworks}
    if environment.packages:
        before = settings.parse(dict(environment.packages.settings), catalog)
        fields = ("project", "packages", "as_of", "python", "cuda", "cudnn")
        unsaid = {each: getattr(before, each) for each in fields if getattr(request, each) is None}
        if request.packages and before.packages:
            from cudaup.project.inputs import merge_packages  # Slow to import.

            unsaid["packages"] = merge_packages(before.packages, request.packages)
        source = before.source if request.source == "auto" else request.source
        request, earlier = replace(request, **unsaid, source=source), dict(before.frameworks)
    both = earlier | dict(request.frameworks)
    frameworks = tuple((name, both[name]) for name in FRAMEWORKS if name in both)
    return replace(request, env=environment.name, frameworks=frameworks)


def _implied_environment(request: Request, installed: Installed) -> Environment | None:
    """The environment that a request with no framework and no CUDA is about."""
    environments, default = installed.environments, installed.default
    if request.packages is not None and not request.env and len(environments) > 1:
        raise BadInput(
            "There are several environments. Name the one for cuda_packages with cuda_env."
        )
    if request.packages:
        return named(environments, request.env) if request.env else next(iter(environments), None)
    if request.env and not named(environments, request.env):
        reason = Reason(
            "not-installed",
            "There is no environment {env}. Installed: {installed}. Name a framework or a project "
            "to make it.",
            env=request.env,
            installed=[each.name for each in environments],
        )
        raise Conflict(reason)
    return named(environments, request.env) or next(
        (each for each in environments if not default or _has_toolkit(each, default.name)), None
    )


def _as_installed(
    request: Request, environment: Environment | None, installed: Installed
) -> Request:
    default = installed.default
    toolkit = environment.toolkit if environment and request.env else default
    if toolkit and toolkit.cuda.source in ("conda", "archive"):
        request = replace(request, source=toolkit.cuda.source)
    if environment:
        frameworks = tuple((each.name, _same_build(each)) for each in environment.frameworks)
        source = request.source if toolkit else "wheels"
        return replace(request, frameworks=frameworks, env=environment.name, source=source)
    return (
        replace(request, cuda=_exactly(toolkit.cuda.patch or toolkit.name)) if toolkit else request
    )


def default_name(solved: Stack | Environment) -> str:
    name = solved.packages and solved.packages.project
    return name or "-".join(each.name for each in solved.frameworks) or "default"


def environments(request: Request, stack: Stack) -> Iterator[tuple[str, tuple[Framework, ...]]]:
    """The name and frameworks of each environment that the request is about."""
    if stack.packages:
        yield request.env or default_name(stack), stack.frameworks
    elif request.env and stack.frameworks:
        yield request.env, stack.frameworks
    else:
        yield from ((each.name, (each,)) for each in stack.frameworks)


def _has_toolkit(environment: Environment, toolkit: str) -> bool:
    return bool(environment.toolkit and environment.toolkit.name == toolkit)


def _exactly(version: str) -> Constraint:
    return Constraint(version, SpecifierSet(f"=={version}.*"))


def _same_build(framework: Framework) -> Constraint:
    """Its release, and its build too where that is not the default one."""
    release = _exactly(framework.version)
    if not framework.index:
        return release
    return replace(release, text=f"{release}+{framework.variant}", variant=framework.variant)
