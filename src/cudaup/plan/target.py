"""What there is to verify on a host, going by what cudaup has published there."""

from dataclasses import replace

from cudaup.errors import CudaupError
from cudaup.model.host import Host
from cudaup.model.request import Request
from cudaup.plan import components
from cudaup.verification import Target


def require_installed(host: Host, request: Request) -> None:
    """Else a mistyped prefix would pass, on the strength of what the host has besides."""
    if request.prefix and not host.record.lines:
        raise CudaupError(
            f"cudaup has put nothing in {host.prefix}. Check cuda_prefix, or install first."
        )


def target_for(host: Host, request: Request, wishes: Target) -> Target:
    envs, home = f"{host.prefix}/envs/", f"{host.prefix}/cuda"
    names = [path.removeprefix(envs) for path in host.links if path.startswith(envs)]
    return replace(
        wishes,
        prefix=host.prefix,
        environments=tuple(
            (name, f"{envs}{name}/bin/{'julia' if name == 'julia' else 'python'}") for name in names
        ),
        cuda_home=home if home in host.links else None,
        components=tuple(dict.fromkeys([*components.on_host(host), *request.components])),
        container_image=request.container_image,
        shell=request.prefix is None and home in host.links,
        gpu_optional=request.gpu is not None,
        reboot_pending=host.reboot_pending,
        interpreters=tuple(python.path for python in host.machine.pythons),
    )
