"""NVIDIA's repository, read from its index. The host's package manager still does the solving."""

import gzip
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache
from xml.etree import ElementTree

from cudaup.catalog.remote import Web
from cudaup.errors import Conflict, CudaupError, Reason
from cudaup.model.lock import Pin
from cudaup.plan.steps import LockRequest


@dataclass(frozen=True)
class Package:
    pin: Pin
    needs: tuple[str, ...]

    @property
    def order(self) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", self.pin.version.split(":")[-1])]


def upstream(version: str) -> str:
    return version.split(":")[-1].partition("-")[0]


def pins(url: str, package_format: str, lock_request: LockRequest) -> tuple[Pin, ...]:
    """Pin the packages named and all that they need from there, the first of them first."""
    index = _index(url, package_format)

    def matching(name: str) -> list[Package]:
        return [
            b for b in index[name] if fnmatch(b.pin.version.split(":")[-1], lock_request.version)
        ]

    if absent := [name for name in lock_request.names if not matching(name)]:
        reason = Reason(
            "package-unavailable",
            "NVIDIA's repository has no {package} at version {version}.",
            package=absent[0],
            version=lock_request.version,
        )
        raise Conflict(reason)
    # A driver's packages come at one version, and the newest may be only partly published.
    shared = set.intersection(
        *({upstream(b.pin.version) for b in matching(n)} for n in lock_request.names)
    )
    releases = [upstream(build.pin.version) for build in matching(lock_request.names[0])]
    release = next((each for each in releases if each in shared), None)

    def best(name: str) -> Package:
        same = [b for b in matching(name) if upstream(b.pin.version) == release]
        return (same if same and lock_request.version != "*" else matching(name) or index[name])[0]

    chosen: dict[str, Pin] = {}
    wanted = [*lock_request.names, *filter(matching, lock_request.optional)]
    for name in wanted:
        if name not in chosen and index[name]:
            chosen[name] = best(name).pin
            wanted += best(name).needs
    first, *others = chosen.values()
    return (first, *sorted(others, key=str))


@cache
def _index(url: str, package_format: str) -> defaultdict[str, list[Package]]:
    """Read each name's versions, newest first."""
    index: defaultdict[str, list[Package]] = defaultdict(list)
    try:
        builds = list(_debs(url) if package_format == "deb" else _rpms(url))
    except (OSError, EOFError, KeyError, AttributeError, ElementTree.ParseError):
        raise CudaupError("The index of NVIDIA's repository is damaged or cut off.") from None
    for build in sorted(builds, key=lambda build: build.order, reverse=True):
        index[build.pin.name].append(build)
    return index


def _debs(url: str) -> Iterator[Package]:
    text = gzip.decompress(Web().get(f"{url}/Packages.gz").content).decode(errors="replace")
    for stanza in filter(str.strip, text.split("\n\n")):
        fields = dict(re.findall(r"(?m)^([\w-]+): (.*)", stanza))
        if fields["Architecture"] != "i386":
            relations = f"{fields.get('Depends', '')},{fields.get('Pre-Depends', '')}"
            needs = re.findall(r"(?:^|,)\s*([\w.+-]+)", relations)
            pin = Pin(fields["Package"], fields["Version"], (fields["SHA256"],))
            yield Package(pin, tuple(needs))


def _rpms(url: str) -> Iterator[Package]:
    web = Web()
    contents = ElementTree.fromstring(web.get(f"{url}/repodata/repomd.xml").content)
    [location] = contents.findall("{*}data[@type='primary']/{*}location")
    primary = gzip.decompress(web.get(f"{url}/{location.attrib['href']}").content)
    for package in ElementTree.fromstring(primary):
        name, arch, digest = (
            package.findtext(f"{{*}}{k}", "") for k in ("name", "arch", "checksum")
        )
        if arch not in ("i686", "src"):
            [version] = (each.attrib for each in package.findall("{*}version"))
            needs = (each.attrib["name"] for each in package.findall(".//{*}requires/*"))
            yield Package(Pin(name, f"{version['ver']}-{version['rel']}", (digest,)), tuple(needs))
