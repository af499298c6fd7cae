"""What every part of the planner starts from."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from cudaup.catalog import Catalog, Platform
from cudaup.errors import Conflict, Reason
from cudaup.model.host import Host
from cudaup.model.layout import Layout
from cudaup.model.lock import Entry, Pin
from cudaup.model.request import Request
from cudaup.model.stack import Stack


@dataclass(frozen=True)
class PlanContext:
    request: Request
    host: Host
    stack: Stack
    catalog: Catalog
    entry: Entry | None = None
    """The lock's entry for this host."""

    @property
    def layout(self) -> Layout:
        return self.host.layout

    @property
    def platform(self) -> Platform | None:
        return platform_of(self.host, self.catalog)

    def folders(self, label: str, *recipe: object) -> Iterator[str]:
        """The names that a build may take. A change to its recipe gives other names."""
        parts = self.entry.pins.items() if self.entry else ()
        recipe += tuple(
            str(pin) for part, pins in parts if part.endswith(f" {label}") for pin in pins
        )
        suffix = "-" + hashlib.sha256(repr(recipe).encode()).hexdigest()[:8] if recipe else ""
        yield (first := f"{self.layout.store}/{label}{suffix}")
        yield from (f"{first}-{number}" for number in count(2))

    def folder(self, label: str, *recipe: object) -> str:
        """Where this build is, or is to be made. A damaged one is left alone, for `clean`."""
        folders = self.folders(label, *recipe)
        return next(each for each in folders if self.is_built(each) or self.is_free(each))

    def is_built(self, folder: str) -> bool:
        return not self.host.damage(folder)

    def is_free(self, folder: str) -> bool:
        build = self.host.builds.get(folder)
        return not build or build.status == "incomplete"

    def pins(self, part: str) -> tuple[Pin, ...]:
        """The lock's files for a part of the stack. Empty only where there is no lock."""
        if self.entry and not self.entry.pins.get(part):
            reason = Reason(
                "lock-incomplete",
                "The lock file has no {part} for this host. Run `cudaup lock` again.",
                part=part,
            )
            raise Conflict(reason)
        return self.entry.pins[part] if self.entry else ()

    def url(self, location: str) -> str:
        return self.catalog.packages.url(location, self.request.mirror)

    def installed(self, *names: str, version: str = "") -> bool:
        """Whether the host has all these packages, configured."""
        packages = [self.host.packages.get(name) for name in names]
        return all(
            each and each.configured and each.version.startswith(version) for each in packages
        )


def platform_of(host: Host, catalog: Catalog) -> Platform | None:
    """None where no package manager may be used: in a prefix, or on an unknown distro."""
    return catalog.platform(host.machine.os) if host.layout.system_wide else None


def manager_name(host: Host, catalog: Catalog) -> str | None:
    platform = platform_of(host, catalog)
    return platform.manager if platform else None
