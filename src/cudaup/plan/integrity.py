"""How what is installed differs from what was installed. Planner and verification share this."""

from collections.abc import Iterator, Mapping, Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from cudaup.model.host import Host
from cudaup.model.installed import Environment, InstalledComponent, Part, Toolkit, label


def faults(host: Host) -> tuple[str, ...]:
    """A sentence for each damaged part, lost link and package that has lost files."""
    installed, layout = host.installed, host.layout
    found = [
        f"{label(part)}: {fault}" for part in installed.parts if (fault := of_part(host, part))
    ]
    links = {layout.environment(each.name): each.folder for each in installed.environments}
    if installed.default:
        links[layout.path("cuda")] = installed.default.home
    for path, target in links.items():
        if host.links.get(path) != target:
            found.append(f"{path} no longer leads to {target}")
    if host.lost_files:
        found.append(f"{_first(list(host.lost_files.values()))} is missing from its package")
    return tuple(found)


def of_part(host: Host, part: Part) -> str | None:
    """Why a part has to be built again, if it has to."""
    if isinstance(part, Environment):
        if swapped := list(_swapped(host, part)):
            return "; ".join(swapped)
    elif removed := [name for name in part.packages if name not in host.packages]:
        return f"the package {_first(removed)} has been removed"
    if lost := host.damage(*part.paths):
        return f"{_first(lost)} is missing or cut short"
    if isinstance(part, Toolkit) and is_gone_from_host(host, part):
        return f"the toolkit in {part.cuda.path} is gone, or no longer whole"
    manifest = host.layout.component_manifest(part.name)
    if isinstance(part, InstalledComponent) and manifest not in host.files:
        return f"{manifest} is missing"
    return None


def is_gone_from_host(host: Host, toolkit: Toolkit) -> bool:
    """Whether it was the host's own, and the host no longer has it."""
    present = {each.path for each in host.machine.toolkits}
    return toolkit.cuda.source == "host" and toolkit.cuda.path not in present


def is_met(line: str, wheels: Mapping[str, str]) -> bool:
    """Whether these versions meet a requirement."""
    try:
        requirement = Requirement(line)
        version = wheels.get(canonicalize_name(requirement.name))
        return version is not None and requirement.specifier.contains(version, prereleases=True)
    except (InvalidRequirement, InvalidVersion):
        return False


def _swapped(host: Host, environment: Environment) -> Iterator[str]:
    """The packages that met the environment's requirements when it was built, and do not now."""
    if not (build := host.builds.get(environment.folder)):
        return
    then, now = build.contents.built_with, build.contents.wheels
    frameworks = {each.name for each in environment.frameworks}
    for name in sorted(name for name in then if now.get(name) != then[name]):
        lines = [line for line in environment.requirements if is_met(line, {name: then[name]})]
        # Another CUDA's build of the same release meets the requirement, but is a swap too.
        if name in frameworks or not all(is_met(line, now) for line in lines):
            yield f"{name} is {now.get(name, 'missing')}, not {then[name]}"


def _first(items: Sequence[str]) -> str:
    return items[0] + (", among others," if len(items) > 1 else "")
