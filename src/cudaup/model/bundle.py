"""What a bundle holds. See docs/reference/formats.md."""

import json
from dataclasses import dataclass
from typing import Annotated

from cudaup.model.lock import Lock
from cudaup.schema import Check, matching


def _is_object(text: str) -> bool:
    return not text or isinstance(json.loads(text), dict)


@dataclass(frozen=True)
class BundledFile:
    name: str
    sha256: Annotated[str, matching("[0-9a-f]{64}", "a SHA-256 in lower-case hex")]
    size: int
    url: str = ""
    """Where a host asks for it."""
    project: str = ""
    """For a wheel or source archive, the project whose page on an index lists it."""
    conda: Annotated[str, Check(_is_object, "a JSON object")] = ""
    """For a conda package, its entry in the channel's index, as JSON."""


@dataclass(frozen=True, eq=False)
class Bundle:
    folder: str
    lock: Lock
    mirror: str | None
    """The cuda_mirror that it was made with, under which its hosts ask for NVIDIA's files."""
    kernels: dict[str, tuple[str, ...]]
    """For each kind of host, the kernels that it has headers or modules for."""
    files: tuple[BundledFile, ...]
    cudaup: tuple[BundledFile, ...] = ()
    """The wheels of cudaup itself and of all that it needs."""
