"""The container engines that the NVIDIA Container Toolkit is made known to."""

from dataclasses import replace
from fnmatch import fnmatch

from cudaup.errors import Conflict
from cudaup.plan.components import sources
from cudaup.plan.components.build import Build, on_host
from cudaup.plan.steps import Step, sh

ENGINES = {"docker", "dockerd", "podman", "containerd", "crio"}


def steps(build: Build) -> list[Step]:
    """Podman and CRI-O read the CDI specification by themselves."""
    context, host = build.context, build.context.host
    present, found = ENGINES & host.programs, []
    if not present or "engine" in host.unfinished:
        names = _distros_engine(build)
        install = sources.from_distro(build, "engine", names, sh("note_engine", *names))
        found.append(replace(install, done=False))
        present = {"podman" if "podman" in names else "dockerd"}

    if "dockerd" in present:
        python = next((found.path for found in host.machine.pythons), None)
        merge = (
            *([] if python else ["bootstrap_tool python"]),
            sh("configure_docker", python or "python"),
        )
        step = Step(
            "docker",
            "Add the nvidia runtime to Docker, restarting it only if no container is running",
            (*merge, "reload_docker" if not found else "start_docker"),
            done="docker-runtime" in host.programs and build.name in on_host(host) and not found,
            checks=merge,
        )
    elif "containerd" in present:
        step = Step(
            "containerd",
            "Add the nvidia runtime to containerd, restarting it only if no task is running",
            ("configure_containerd",),
            done="/etc/containerd/conf.d/99-nvidia.toml" in context.host.files,
            checks=("require_sound_containerd",),
        )
    else:
        return found
    return [*found, step]


def _distros_engine(build: Build) -> list[str]:
    platform, engines = build.context.platform, build.fact("engine")
    for pattern, names in engines.items():
        if platform and fnmatch(platform.key, pattern):
            return list(names)
    raise Conflict(
        f"{build.context.host.machine.os} packages no container engine that is new enough for "
        "GPUs. Install Docker, then run again."
    )
