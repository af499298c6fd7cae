"""NVIDIA's archives and runfiles, with their hashes."""

import re
from dataclasses import dataclass

from packaging.version import Version

from cudaup.catalog.files import Table
from cudaup.catalog.rows import Span


@dataclass(frozen=True)
class Archive:
    digest: str
    """SHA-256, or MD5 where NVIDIA publishes nothing else."""
    mb: int
    """0 where it is unknown."""
    location: str
    """A path under NVIDIA's download base, or a URL on another host."""


def parse_archives(lines: str) -> tuple[Archive, ...]:
    rows = (line.split() for line in lines.splitlines() if line.strip())
    return tuple(Archive(digest, int(mb), location) for digest, mb, location in rows)


class Archives:
    def __init__(self, table: Table) -> None:
        self._table = table

    @property
    def all(self) -> list[Archive]:
        toolkits = (lines for row in self._table["cuda"].values() for lines in row.values())
        rows = (row for build in self._table["cudnn"].values() for row in build.values())
        cudnns = (lines for row in rows for lines in row.values())
        return [archive for lines in (*toolkits, *cudnns) for archive in parse_archives(lines)]

    def cuda(self, release: str, arch: str) -> tuple[Archive, ...]:
        return parse_archives(self._table["cuda"].get(release, {}).get(arch, ""))

    def patch(self, release: str, arch: str) -> str | None:
        """Find the exact release that a toolkit's files are of. A runfile's name has it."""
        names = " ".join(each.location for each in self.cuda(release, arch))
        named = re.search(rf"/cuda_({re.escape(release)}\.\d+)_", names)
        return named[1] if named else self._table["patch"].get(release) if names else None

    def cudnn(self, build: str, cuda: str, arch: str) -> tuple[Archive, ...]:
        row = self._table["cudnn"].get(build, {}).get(arch, {})
        return parse_archives(row.get(cuda) or row.get(cuda.split(".")[0], ""))

    def cudnn_builds(self, cuda: Version, arch: str) -> list[str]:
        """List the cuDNN builds that have an archive for a CUDA release."""
        return [
            build
            for build, row in self._table["cudnn"].items()
            if any(cuda in Span.parse(span) for span in row.get(arch, ()))
        ]
