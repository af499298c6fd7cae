"""The clouds' GPU instance types."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from cudaup.catalog import Catalog, Platform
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


def every(catalog: Catalog) -> list[Instance]:
    return [
        instance
        for cloud, families in catalog.table("instances")["cloud"].items()
        for name, row in families.items()
        for instance in _family(cloud, name, **row)
    ]


def find(catalog: Catalog, text: str) -> Instance:
    """By `cloud:type` or the type alone, in any case and with any punctuation."""
    known = every(catalog)
    typed = text.strip().lower()[:100]
    first, rest = re.split(r"[:/\s]+|$", typed, maxsplit=1)
    cloud = _CLOUDS.get(first, first)
    in_cloud = [instance for instance in known if instance.cloud == cloud]
    key = _key(rest if in_cloud or ":" in typed else typed)
    for instance in in_cloud or (known if ":" not in typed else ()):
        if _key(instance.type) == key:
            return instance
    names = {_key(instance.type): str(instance) for instance in known}
    family = [name for name in names if key and name.startswith(key)][:4]
    nearest = family or difflib.get_close_matches(key, names, 4, cutoff=0)
    raise BadInput(
        f"--instance {text[:80]!r} is no GPU instance type that cudaup knows. The nearest are "
        f"{', '.join(names[name] for name in nearest)}. `cudaup catalog instances` lists them "
        "all; for another, give --gpu instead."
    )


def kernel(catalog: Catalog, instance: Instance, platform: Platform) -> str:
    """The kernel of the cloud's image, or "" where that is the platform's usual one."""
    row = catalog.table("instances")["kernel"].get(platform.key, {})
    release: str = row.get(instance.cloud) or row.get("any", "")
    return release


def is_slice(catalog: Catalog, device: str, subsystem: str) -> bool:
    """Whether these PCI ids, in lower-case hex, are a vGPU's."""
    spans = catalog.table("instances")["slices"].get(device, "").split()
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
