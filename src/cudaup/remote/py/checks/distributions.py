"""The packages that this Python has, read from their metadata. None is imported."""

import csv
import glob
import json
import operator
import os
import re
import sys
from typing import Any, Dict, Iterator, List, Tuple
from urllib.parse import unquote

from .text import contents, release

LIBRARY = re.compile(r"\.so(\.\d+)*$")
COMPARISONS = {
    **{"==": operator.eq, "!=": operator.ne},
    **{"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt},
}


class Distribution:
    def __init__(self, info: str) -> None:
        """`info` is its .dist-info or .egg-info folder."""
        self.info, self.site = info, os.path.dirname(info)
        head = (self.text("METADATA") or self.text("PKG-INFO")).partition("\n\n")[0]
        fields = re.findall(r"(?m)^(Name|Version|Requires-Dist): *(.*)", head)
        self.name = normal(dict(fields).get("Name", ""))
        self.version = dict(fields).get("Version", "").strip()
        self._requires = [value for key, value in fields if key == "Requires-Dist"]
        self.origin: Dict[str, Any] = _json(self.text("direct_url.json"))
        self.from_conda = self.text("INSTALLER").strip() == "conda" or self._in_conda_meta()
        self.libraries = dict(self._libraries())
        """Each one's path, and its size when installed; 0 where that is not recorded."""

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def text(self, name: str) -> str:
        return contents(os.path.join(self.info, name))

    def requires(self, name: str, extras: bool = False) -> List[str]:
        """Each constraint that it puts on another package, such as "==2.1.0", or ""."""
        found = (re.match(r"([\w.-]+)(?:\[.*?\])?([^;]*)(.*)", line) for line in self._requires)
        return [
            re.sub(r"[ ()]", "", match.group(2))
            for match in found
            if match and normal(match.group(1)) == name
            if extras or "extra" not in match.group(3)
        ]

    def _in_conda_meta(self) -> bool:
        """Its older packages name no installer. conda calls torch pytorch."""
        pattern = f"conda-meta/*{self.name}-{self.version}-*.json"
        found = glob.glob(os.path.join(glob.escape(sys.prefix), pattern))
        return bool(found) and not self.text("INSTALLER")

    def _libraries(self) -> Iterator[Tuple[str, int]]:
        record = self.text("RECORD").splitlines()
        for path, *rest in csv.reader(line for line in record if ".so" in line):
            if LIBRARY.search(path):
                size = int(rest[-1]) if rest and rest[-1].isdigit() else 0
                yield os.path.normpath(os.path.join(self.site, path)), size
        # Eggs and editable installs do not list theirs.
        editable = self.origin.get("dir_info", {}).get("editable")
        if editable or not record:
            root = glob.escape(self.folder if editable else self.site)
            for top in self.text("top_level.txt").split():
                for pattern in (f"{top}.*so", f"{top}/**/*.so", f"src/{top}/**/*.so"):
                    yield from ((p, 0) for p in glob.glob(f"{root}/{pattern}", recursive=True))

    @property
    def folder(self) -> str:
        """The folder that it was built from, if any."""
        return unquote(self.origin["url"][len("file://") :]) if "dir_info" in self.origin else ""


def installed() -> Dict[str, Distribution]:
    """By name. Of two with one name, Python takes the one that is first on its path."""
    found: Dict[str, Distribution] = {}
    for site in map(glob.escape, sys.path):
        for pattern in ("*.dist-info", "*.egg-info", "EGG-INFO"):
            for each in map(Distribution, sorted(glob.glob(f"{site}/{pattern}"), reverse=True)):
                found.setdefault(each.name, each)
    found.pop("", None)
    return found


def normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name.strip()).lower()


def satisfies(version: str, constraint: str, parts: int = 3) -> bool:
    """Compare the first `parts` numbers. What this cannot read counts as met."""
    clauses = re.findall(r"(?:^|,)([<>]=?|[=!]=)(\d[^,*]*)(?=,|$)", constraint)
    return all(
        COMPARISONS[sign](release(version)[:parts], release(bound)[:parts])
        if sign == "=="
        else COMPARISONS[sign](release(version), release(bound))
        for sign, bound in clauses
    )


def _json(text: str) -> Dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError):
        return {}
