"""Which builds can go, for `clean` and `remove`: the only plans that delete."""

from collections.abc import Iterable
from dataclasses import dataclass

from cudaup.model.host import Host
from cudaup.model.installed import Installed
from cudaup.plan.actions import DeleteBuilds, call
from cudaup.plan.steps import Step

PRUNE_CACHE = Step(
    "cache", "Prune the cache", (call("prune_cache", does="# delete what no build shares"),)
)


@dataclass(frozen=True)
class Deletion:
    folders: tuple[str, ...]
    size: int
    kept: tuple[str, ...]
    """What stays, and why."""

    @property
    def steps(self) -> list[Step]:
        names = ", ".join(folder.rpartition("/")[2] for folder in self.folders)
        step = Step("delete", f"Delete from the store: {names}", (DeleteBuilds(self.folders),))
        return [step] if self.folders else []


def needed_by(host: Host, *states: Installed) -> list[str]:
    """The builds that these states are made of."""
    return host.closure(path for state in states for part in state.parts for path in part.paths)


def is_python(host: Host, folder: str) -> bool:
    is_environment = folder in host.builds and host.builds[folder].contents.built_with
    return folder.rpartition("/")[2].startswith("python-3.") and not is_environment


def of(host: Host, candidates: Iterable[str]) -> Deletion:
    """Delete these builds, but for those that a job or a venv uses, and all that those need."""
    builds = {folder: host.builds[folder] for folder in candidates if folder in host.builds}
    reasons = {}
    for folder, build in builds.items():
        if build.contents.users:
            reasons[folder] = f"in use by {', '.join(build.contents.users)}"
        elif build.contents.venvs:
            reasons[folder] = f"the venv {', '.join(build.contents.venvs)} needs it"
    spared = host.closure(reasons)
    kept = [f"{folder}: {why}" for folder, why in reasons.items()]
    folders = []
    for folder, build in builds.items():
        if folder not in spared:
            kept += [f"{folder}/{path}: not cudaup's" for path in build.contents.foreign]
            folders += [folder] if build.status != "leftover" else []
    # The helper that deletes may run on one of these Pythons.
    folders.sort(key=lambda folder: is_python(host, folder))
    size = sum(builds[folder].contents.size for folder in folders)
    return Deletion(tuple(folders), size, tuple(kept))
