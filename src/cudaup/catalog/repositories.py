"""NVIDIA's package repositories, read from the controller."""

import re
import zlib
from xml.etree import ElementTree

from cudaup.catalog.remote import Web
from cudaup.errors import CudaupError
from cudaup.remote.py import index


def read_index(url: str, package_format: str) -> list[index.Build]:
    """List a repository's builds, newest first."""
    web, path = Web(), "Packages.gz"
    try:
        if package_format != "deb":
            path = index.primary(web.get(f"{url}/repodata/repomd.xml").content)
        builds = index.builds(web.get(f"{url}/{path}").content)
    except (OSError, EOFError, KeyError, ValueError, zlib.error, ElementTree.ParseError):
        raise CudaupError("The index of NVIDIA's repository is damaged or cut off.") from None
    return sorted(builds, key=_order, reverse=True)


def _order(build: index.Build) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", build.version.split(":")[-1])]
