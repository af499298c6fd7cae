"""The container engines that the NVIDIA Container Toolkit is made known to."""

from dataclasses import replace
from fnmatch import fnmatch

from cudaup.errors import Conflict, Reason
from cudaup.plan.actions import call
from cudaup.plan.components import sources
from cudaup.plan.components.placed import PlacedComponent
from cudaup.plan.steps import Step

ENGINES = {"docker", "dockerd", "podman", "containerd", "crio"}
CONTAINERD_DROP_IN = "/etc/containerd/conf.d/99-nvidia.toml"
SETTINGS = ("/etc/docker/daemon.json", "/etc/containerd/config.toml", CONTAINERD_DROP_IN)


def steps(placed: PlacedComponent) -> list[Step]:
    """The steps for Docker or containerd. Podman and CRI-O read CDI by themselves."""
    host = placed.context.host
    present, found = ENGINES & host.programs, []
    if not present or "engine" in host.unfinished:
        names = _distros_engine(placed)
        install = sources.from_distro(placed, "engine", names, call("note_engine", *names))
        found.append(replace(install, done=False))
        present = {"podman" if "podman" in names else "dockerd"}

    if "dockerd" in present:
        does = '# add "runtimes": {"nvidia": ...} and "features": {"cdi": true} to daemon.json'
        merge = call("configure_docker", does=does)
        reload = call("start_docker" if found else "reload_docker", does="systemctl reload docker")
        is_set_up = host.layout.component_manifest(placed.name) in host.files
        step = Step(
            "docker",
            "Add the nvidia runtime to Docker, restarting it only if no container is running",
            (merge, reload),
            done="docker-runtime" in host.programs and is_set_up and not found,
            preflight=(merge,),
        )
    elif "containerd" in present:
        step = Step(
            "containerd",
            "Add the nvidia runtime to containerd, restarting it only if no task is running",
            (
                call(
                    "configure_containerd", does="nvidia-ctk runtime configure --runtime=containerd"
                ),
            ),
            done=CONTAINERD_DROP_IN in host.files,
            preflight=(call("require_sound_containerd"),),
        )
    else:
        return found
    return [*found, step]


def _distros_engine(placed: PlacedComponent) -> list[str]:
    platform, engines = placed.context.platform, placed.recipe.engine
    for pattern, names in engines.items():
        if platform and fnmatch(platform.key, pattern):
            return list(names)
    reason = Reason(
        "no-container-engine",
        "{os} packages no container engine that is new enough for GPUs. Install Docker, then run "
        "again.",
        os=placed.context.host.machine.os,
    )
    raise Conflict(reason)
