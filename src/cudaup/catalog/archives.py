"""NVIDIA's archives and runfiles, with their hashes."""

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

    def cuda(self, release: str, arch: str) -> tuple[Archive, ...]:
        return parse_archives(self._table["cuda"].get(release, {}).get(arch, ""))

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
