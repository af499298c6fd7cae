"""A driver that the search may try."""

from dataclasses import dataclass

from packaging.version import Version

from cudaup.catalog.rows import version
from cudaup.errors import Reason
from cudaup.model.stack import DriverChoice


@dataclass(frozen=True)
class DriverCandidate:
    choice: DriverChoice
    version: str
    """The version to solve for. Where none is installed, it is an assumption."""
    limit: Reason
    """Why there is no newer one."""
    compat: Version | None = None
    """The CUDA release whose compatibility driver makes a kept driver count as `version`."""

    @property
    def branch(self) -> int:
        return version(self.version).major
