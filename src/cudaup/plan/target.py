"""What there is to verify on a host, going by what cudaup has installed there."""

from collections.abc import Collection

from cudaup.errors import CudaupError
from cudaup.model.host import Host
from cudaup.model.installed import Environment, Installed
from cudaup.model.request import Request
from cudaup.plan import integrity
from cudaup.verification import Check, Target

PACKAGES = "packages"


def require_installed(host: Host, request: Request) -> None:
    """Else a mistyped prefix would pass, on the strength of what the host has besides."""
    if request.prefix and not (host.record.lines or host.generations):
        raise CudaupError(
            f"cudaup has put nothing in {host.prefix}. Check cuda_prefix, or install first."
        )


def check_names(environment: Environment) -> list[str]:
    """One for each framework: "torch", or "torch@model" in an environment named model.

    A project's other GPU packages have one between them.
    """
    names = [each.name for each in environment.frameworks]
    names += [PACKAGES] if environment.packages else []
    return [
        name if name == environment.name != PACKAGES else f"{name}@{environment.name}"
        for name in names
    ]


def target_for(
    host: Host, request: Request, installed: Installed, only: Collection[str] | None = None
) -> Target:
    """The checks of `installed`, with `only` these environments if given."""
    layout, default = host.layout, installed.default
    environments = []
    for each in installed.environments:
        link = layout.environment(each.name)
        # One that is still staged has no link yet.
        folder = link if host.links.get(link) == each.folder else each.folder
        if only is None or each.name in only:
            environments += [(name, f"{folder}/{each.program}") for name in check_names(each)]
    components = [*(each.name for each in installed.components), *request.components]
    return Target(
        prefix=host.prefix,
        environments=tuple(environments),
        imports=tuple(
            (f"{PACKAGES}@{each.name}", each.packages.imports, each.packages.preload)
            for each in installed.environments
            if each.packages
        ),
        cuda_home=layout.path("cuda") if default else None,
        toolkits=tuple((each.name, each.home) for each in installed.toolkits if each != default),
        components=tuple(dict.fromkeys(components)),
        container_image=request.container_image,
        shell=layout.system_wide and bool(default),
        gpu_optional=bool(request.gpu or host.assumed_gpu),
        reboot_pending=host.reboot_pending,
        interpreters=tuple(python.path for python in host.machine.pythons),
    )


def integrity_checks(host: Host) -> tuple[Check, ...]:
    """Whether what cudaup installed is still whole. No check, where it installed nothing."""
    if not host.installed.parts:
        return ()
    if faults := integrity.faults(host):
        return (Check("integrity", "failed", "; ".join(faults), cause="installation-damaged"),)
    return (Check("integrity", "passed", "what cudaup installed is whole"),)
