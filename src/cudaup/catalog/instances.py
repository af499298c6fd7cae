"""The clouds' GPU instance types."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cudaup.catalog.files import Table
from cudaup.catalog.rows import Platform
from cudaup.errors import BadInput

_CLOUDS = {"amazon": "aws", "ec2": "aws", "google": "gcp", "gce": "gcp", "az": "azure"}


@dataclass(frozen=True)
class Instance:
    cloud: str
    type: str
    count: int
    gpu: str = ""
    amd: str = ""
    attached: str = ""
    """The GPUs to choose from, where the type has none of its own."""
    arch: str = "x86_64"
    nvswitch: bool = False
    vgpu: bool = False

    def __str__(self) -> str:
        return f"{self.cloud}:{self.type}"


class Instances:
    def __init__(self, table: Table) -> None:
        self._table = table

    @cached_property
    def all(self) -> list[Instance]:
        return [
            instance
            for cloud, families in self._table["cloud"].items()
            for name, row in families.items()
            for instance in _family(cloud, name, **row)
        ]

    def find(self, text: str) -> Instance:
        """Find one by `cloud:type` or the type alone, in any case and with any punctuation."""
        typed = text.strip().lower()[:100]
        first, rest = re.split(r"[:/\s]+|$", typed, maxsplit=1)
        cloud = _CLOUDS.get(first, first)
        in_cloud = [instance for instance in self.all if instance.cloud == cloud]
        key = _key(rest if in_cloud or ":" in typed else typed)
        for instance in in_cloud or (self.all if ":" not in typed else ()):
            if _key(instance.type) == key:
                return instance
        names = {_key(instance.type): str(instance) for instance in self.all}
        family = [name for name in names if key and name.startswith(key)][:4]
        nearest = family or difflib.get_close_matches(key, names, 4, cutoff=0)
        raise BadInput(
            f"--instance {text[:80]!r} is no GPU instance type that cudaup knows. The nearest are "
            f"{', '.join(names[name] for name in nearest)}. `cudaup catalog instances` lists them "
            "all; for another, give --gpu instead."
        )

    def kernel(self, instance: Instance, platform: Platform) -> str:
        """Return the kernel of the cloud's image, or "" where that is the platform's usual one."""
        row = self._table["kernel"].get(platform.key, {})
        release: str = row.get(instance.cloud) or row.get("any", "")
        return release

    def is_slice(self, device: str, subsystem: str) -> bool:
        """Tell whether these PCI ids, in lower-case hex, are a vGPU's."""
        spans = self._table["slices"].get(device, "").split()
        return any(span[:4] <= subsystem <= span[-4:] for span in spans)


def _family(
    cloud: str, name: str, /, sizes: str, nvswitch: bool = False, **row: Any
) -> Iterator[Instance]:
    for entry in sizes.split():
        size, _, number = entry.partition(":")
        count = int(number or 1)
        switched = nvswitch and count > 1
        yield Instance(cloud, name.replace("{}", size), count, nvswitch=switched, **row)


def _key(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower()).removeprefix("standard")
