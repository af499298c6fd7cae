"""What a source was seen to carry. It outranks what the catalog says of that source."""

from dataclasses import dataclass
from typing import Literal

OfferSource = Literal["nvidia", "distro", "conda", "archive"]
"""The archives have no index. They are asked only in that one of them was not found."""


@dataclass(frozen=True)
class Offers:
    """Where a field is None, nothing was seen, and the catalog stands."""

    source: OfferSource
    drivers: frozenset[tuple[str, str]] | None = None
    """Each release, with each kernel module that it has."""
    toolkits: frozenset[str] | None = None
    """Each release, as exactly as the source names it."""
    cudnns: frozenset[tuple[str, str]] | None = None
    """Each build, with the range of CUDA releases that it is for: "12", "10.2" or "11.2-11"."""
    packages: frozenset[tuple[str, str]] | None = None
    """Names and versions, for the components."""
