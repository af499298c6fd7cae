"""Reads the index of one of NVIDIA's repositories, for apt or for rpm.

index.py primary FILE                   prints where repomd.xml says that the index is
index.py parts FILE RELEASE NAME...     prints "NAME VERSION" for these, and all that they need
"""

import gzip
import re
import sys
from pathlib import Path
from typing import Dict, Iterable, List, NamedTuple
from xml.etree import ElementTree

COMMON = "{http://linux.duke.edu/metadata/common}"
REPO = "{http://linux.duke.edu/metadata/repo}"
RPM = "{http://linux.duke.edu/metadata/rpm}"


class Build(NamedTuple):
    name: str
    version: str
    sha256: str
    needs: Dict[str, str]  # each name, with the version that it is bound by, if any


def upstream(version: str) -> str:
    return version.split(":")[-1].partition("-")[0]


def primary(repomd: bytes) -> str:
    [location] = ElementTree.fromstring(repomd).findall(
        f"{REPO}data[@type='primary']/{REPO}location"
    )
    return location.attrib["href"]


def builds(compressed: bytes) -> List[Build]:
    """Read Packages.gz or primary.xml.gz."""
    content = gzip.decompress(compressed)
    return _rpms(content) if content.startswith(b"<") else _debs(content.decode(errors="replace"))


def _debs(text: str) -> List[Build]:
    found = []
    for stanza in filter(str.strip, text.split("\n\n")):
        fields = dict(re.findall(r"(?m)^([\w-]+): (.*)", stanza))
        relations = f"{fields.get('Depends', '')},{fields.get('Pre-Depends', '')}"
        needs = dict(re.findall(r"(?:^|,)\s*([\w.+-]+)\s*(?:\(>?=\s*([^)\s]+))?", relations))
        if fields["Architecture"] != "i386":
            found.append(Build(fields["Package"], fields["Version"], fields["SHA256"], needs))
    return found


def _rpms(content: bytes) -> List[Build]:
    found = []
    for package in ElementTree.fromstring(content):
        name, arch, digest = (
            package.findtext(COMMON + k, "") for k in ("name", "arch", "checksum")
        )
        [version] = (each.attrib for each in package.findall(f"{COMMON}version"))
        entries = package.findall(f".//{RPM}requires/*")
        needs = {each.attrib["name"]: each.get("ver", "") for each in entries}
        if arch not in ("i686", "src"):
            found.append(Build(name, f"{version['ver']}-{version['rel']}", digest, needs))
    return found


def parts(index: Iterable[Build], release: str, names: List[str]) -> Dict[str, str]:
    """Find the version of each part of an exact CUDA release, such as 12.4.1.

    Its groups have the release's version, and name each part's as a lower bound. So a package
    manager, left to itself, would take the parts of the newest release of 12.4.
    """
    suffix = "-" + "-".join(release.split(".")[:2])
    own = {(b.name, upstream(b.version)): b for b in index if b.name.endswith(suffix)}
    versions = {name: version for name, version in own if version == release}
    queue = list(versions.items())
    for key in queue:
        for name, bound in own[key].needs.items() if key in own else ():
            if bound and name.endswith(suffix) and name not in versions:
                versions[name] = upstream(bound)
                queue.append((name, versions[name]))
    for name in names:  # One that no group bounds is certain only if it has had one version.
        known = [version for other, version in own if other == name]
        versions.setdefault(name, known[0] if len(known) == 1 else "")
    needed = list(names)
    for name in needed:
        build = own.get((name, versions[name]))
        if not build:
            raise LookupError(
                f"The repository has no {name} that is known to be of CUDA {release}."
            )
        needed += [each for each in build.needs if each in versions and each not in needed]
    return {name: versions[name] for name in needed}


def main(command: str, path: str, release: str = "", *names: str) -> None:
    content = Path(path).read_bytes()
    if command == "primary":
        print(primary(content))
        return
    try:
        found = parts(builds(content), release, list(names))
    except LookupError as error:
        sys.exit(f"cudaup: {error}")
    print("\n".join(map(" ".join, found.items())))


if __name__ == "__main__":
    main(*sys.argv[1:])
