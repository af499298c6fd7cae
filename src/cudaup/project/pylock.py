"""The parts of pylock.toml (PEP 751) that cudaup reads, from projects and from uv."""

import re
from collections.abc import Iterable
from urllib.parse import parse_qs

from pydantic import BaseModel, Field


class File(BaseModel):
    url: str | None = None
    path: str | None = None
    size: int = 0
    hashes: dict[str, str] = {}
    subdirectory: str | None = None


class Repository(BaseModel):
    type: str
    url: str
    commit: str = Field(alias="commit-id")
    subdirectory: str | None = None


class Package(BaseModel):
    name: str
    version: str | None = None
    marker: str | None = None
    wheels: list[File] = []
    sdist: File | None = None
    archive: File | None = None
    directory: File | None = None
    vcs: Repository | None = None

    @property
    def path(self) -> str | None:
        """Where it is on the controller, if it is local."""
        local = self.directory or self.archive
        return local.path if local else None

    @property
    def line(self) -> str:
        """As a line of a requirements file."""
        if self.path:
            return self.path if self.path.startswith(("/", ".")) else f"./{self.path}"
        if self.vcs:
            url, folder = f"{self.vcs.type}+{self.vcs.url}@{self.vcs.commit}", self.vcs.subdirectory
        elif self.archive:
            url, folder = str(self.archive.url), self.archive.subdirectory
        else:
            return f"{self.name}=={self.version}"
        return f"{self.name} @ {url}" + (f"#subdirectory={folder}" if folder else "")

    def is_from(self, location: str) -> bool:
        """Whether it is what a repository's URL names, at whatever revision."""
        url, _, fragment = location.partition("#")
        return bool(
            self.vcs
            and re.match(rf"git\+{re.escape(self.vcs.url)}/?(@|$)", url)
            and parse_qs(fragment).get("subdirectory", [None]) == [self.vcs.subdirectory]
        )

    @property
    def files(self) -> list[File]:
        """Those that an installer would choose from."""
        return self.wheels or [file for file in (self.sdist, self.archive) if file]

    @property
    def hashes(self) -> tuple[str, ...]:
        return tuple(
            sorted(file.hashes["sha256"] for file in self.files if "sha256" in file.hashes)
        )


class Lock(BaseModel):
    packages: list[Package] = []
    default_groups: list[str] = Field([], alias="default-groups")


def hash_options(hashes: Iterable[str]) -> str:
    return "".join(f" --hash=sha256:{digest}" for digest in hashes)
