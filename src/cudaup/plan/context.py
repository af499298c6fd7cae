"""What every part of the planner starts from."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from cudaup.catalog import Catalog, Platform
from cudaup.catalog.files import Table
from cudaup.errors import Conflict
from cudaup.model.host import Host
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
    def system_wide(self) -> bool:
        return self.request.prefix is None

    @property
    def platform(self) -> Platform | None:
        """None where no package manager may be used: in a prefix, or on an unknown distro."""
        return self.catalog.platform(self.host.machine.os) if self.system_wide else None

    @property
    def names(self) -> Table:
        return self.catalog.table("packages")

    def path(self, name: str) -> str:
        return f"{self.host.prefix}/{name}"

    def store(self, name: str, *recipe: object) -> str:
        """A folder for one build. A change to its recipe gives another folder."""
        parts = self.entry.pins.items() if self.entry else ()
        recipe += tuple(
            str(pin) for part, pins in parts if part.endswith(f" {name}") for pin in pins
        )
        suffix = "-" + hashlib.sha256(repr(recipe).encode()).hexdigest()[:8] if recipe else ""
        return self.path(f".cudaup/store/{name}{suffix}")

    def pins(self, part: str) -> tuple[Pin, ...]:
        """Empty only where there is no lock."""
        if self.entry and not self.entry.pins.get(part):
            raise Conflict(f"The lock file has no {part} for this host. Run `cudaup lock` again.")
        return self.entry.pins[part] if self.entry else ()

    def url(self, location: str) -> str:
        """Where one of NVIDIA's files is. The oldest runfiles have a host of their own."""
        if "://" in location and not self.request.mirror:
            return location
        base = self.request.mirror or self.names["base_url"]
        return f"{base}/{location.split('/compute/')[-1]}"

    def installed(self, *names: str, version: str = "") -> bool:
        packages = [self.host.packages.get(name) for name in names]
        return all(
            each and each.configured and each.version.startswith(version) for each in packages
        )


def label_of(folder: str) -> str:
    """The name that `PlanContext.store` was given."""
    return re.sub(r"-[0-9a-f]{8}$", "", folder.rpartition("/")[2])


def row_for(rows: Sequence[Table], number: int) -> Table:
    """The last row whose `since` has been reached."""
    return [row for row in rows if row["since"] <= number][-1]
