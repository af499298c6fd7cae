"""Works out which files the dynamic loader would give a library, without loading any."""

import os
import re
import subprocess
import sys
from typing import Dict, List, Mapping, Optional, Sequence

from .elf import Elf, read

Loaded = Dict[str, Optional[Elf]]
"""By the name that was asked for. None where the loader finds nothing."""


class Loader:
    """ld.so's search in this Python's process: RPATH, LD_LIBRARY_PATH, RUNPATH, the system."""

    def __init__(self, preloadable: Dict[str, str]) -> None:
        """Packages load NVIDIA's libraries by path, so those count even where it does not look."""
        python = read(os.path.realpath(sys.executable))
        self._inherited = python.rpath if python else []
        self._library_path = library_path(os.environ)
        self._cache = linker_cache()
        self._preloadable = preloadable
        self.preloaded: List[str] = []  # those that the last `load` found only that way

    def load(self, libraries: Sequence[Elf], opened: Sequence[str] = ()) -> Loaded:
        """Load them in turn, each breadth first, and what the last one then opens by name.

        A name that is loaded is not sought again.
        """
        loaded: Loaded = {}
        self.preloaded = []
        for library in libraries:
            loaded[library.name] = library
            queue = [(library, self._inherited)]
            for parent, inherited in queue:
                rpath = parent.rpath + inherited
                folders = [*([] if parent.runpath else rpath), *self._library_path, *parent.runpath]
                for name in [*parent.needed, *(opened if parent is libraries[-1] else ())]:
                    if not loaded.get(name):
                        loaded[name] = found = self._find(name, folders)
                        queue += [(found, rpath)] if found else []
        return loaded

    def _find(self, name: str, folders: List[str]) -> Optional[Elf]:
        paths = [os.path.normpath(os.path.join(folder, name)) for folder in folders]
        paths += [self._cache.get(name, ""), f"/usr/lib64/{name}", f"/usr/lib/{name}"]
        found = next(filter(None, map(read, paths)), None)
        if not found and read(self._preloadable.get(name, "")):
            self.preloaded.append(name)
            return read(self._preloadable[name])
        return found


def closure(needed: Sequence[str], loaded: Loaded) -> Loaded:
    """The part of `loaded` that these names lead to."""
    names = list(needed)
    for name in names:
        found = loaded.get(name)
        names += [other for other in (found.needed if found else ()) if other not in names]
    return {name: loaded.get(name) for name in names}


def library_path(env: Mapping[str, str]) -> List[str]:
    return [folder for folder in env.get("LD_LIBRARY_PATH", "").split(":") if folder]


def linker_cache() -> Dict[str, str]:
    """The path that ldconfig gives first for each 64-bit library."""
    command = "PATH=$PATH:/sbin:/usr/sbin ldconfig -p 2>/dev/null"
    listing = os.fsdecode(subprocess.run(command, shell=True, stdout=subprocess.PIPE).stdout)
    paths: Dict[str, str] = {}
    for name, path in re.findall(r"(\S+) \(libc6,\w*-?64.*\) => (.*)", listing, re.I):
        paths.setdefault(name, path)
    return paths
