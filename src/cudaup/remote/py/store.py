"""Looks into the store's builds, and deletes them without touching what is someone else's.

store.py describe STORE [--users]   one line of JSON for each build
store.py foreign BUILD              the paths in it that are someone else's
store.py delete BUILD...
"""

import base64
import csv
import fcntl
import glob
import hashlib
import json
import os
import pwd
import re
import shutil
import stat
import sys
import time
from collections import Counter
from contextlib import suppress
from typing import Dict, Iterator, List, Match, NamedTuple, Optional, Set, Tuple

MARKERS = (".manifest", ".installed", ".complete", ".deleting")
GENERATED = re.compile(
    r"(^|/)(__pycache__/[^/]*\.(pyc|nbi|nbc)|\.?_cudaup[^/]*)$|^\.(lock|staged)$|^depot/compiled/"
)
VENV = re.compile(
    r"pyvenv\.cfg|lib64|\.gitignore|CACHEDIR\.TAG|bin/(python[\d.]*|(de)?activate[._\w]*|pydoc\.bat)"
    r"|lib/[^/]+/site-packages/_virtualenv\.(py|pth)"
)
RECORD = re.compile(
    r"(?P<site>lib/[^/]+/site-packages)/(?P<name>[^/]+)-(?P<version>[^/]+)\.dist-info/RECORD"
)
LIBRARY = re.compile(r"\.so(\.\d+)*$")
MAX_NAMED = 20
SEARCH_SECONDS, SEARCH_DEPTH = 10, 5


class Recorded(NamedTuple):
    """A line of a Python package's RECORD."""

    package: str
    digest: str
    size: Optional[int]
    written: float


def read_lines(path: str) -> List[str]:
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            return file.read().splitlines()
    except OSError:
        return []


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def walk(folder: str) -> Dict[str, os.stat_result]:
    """All that is under a folder and is no folder, by its path from there."""
    files, folders = {}, [""]
    for inside in folders:
        try:
            entries = list(os.scandir(f"{folder}/{inside}"))
        except OSError:
            continue
        for entry in entries:
            try:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{inside}{entry.name}/")
                else:
                    files[inside + entry.name] = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
    return files


class Build:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.files = walk(folder)
        rows = (line.partition(" ") for line in self._lines(".manifest"))
        self.manifest = {path: int(size) for size, _, path in rows if size.isdigit()}
        sealed = self.files[".manifest"].st_mtime if self.manifest else 0
        self.untouched = {
            path
            for path, now in self.files.items()
            if self.manifest.get(path) == now.st_size and now.st_mtime <= sealed
        }
        pins = (line.partition("==") for line in self._lines(".installed"))
        self.built_with = {canonical(name): version for name, _, version in pins if version}
        records = (RECORD.fullmatch(path) for path in self.files if path.endswith("/RECORD"))
        self._records = [record for record in records if record]
        self.wheels = {canonical(each["name"]): each["version"] for each in self._records}
        for record in filter(self._is_from_frozen_url, self._records):
            self.built_with[canonical(record["name"])] = record["version"]
        self._recorded: Dict[str, List[Recorded]] = {}

    def _lines(self, path: str) -> List[str]:
        return read_lines(f"{self.folder}/{path}")

    def _is_from_frozen_url(self, record: Match[str]) -> bool:
        """Whether the package is from a folder, URL or commit that the build was made with."""
        path = f"{os.path.dirname(record[0])}/direct_url.json"
        if path not in self.files:
            return False
        # A repository's line in a freeze ends with its commit, and any other's with its URL.
        ends = re.findall(r'"(?:url|commit_id)": *"([^"]+)"', "".join(self._lines(path)))
        frozen = (line.partition("#")[0] for line in self._lines(".installed"))
        return any(line.endswith(tuple(ends)) for line in frozen)

    @property
    def recorded(self) -> Dict[str, List[Recorded]]:
        """What the packages say of each file. It is slow to read, and seldom needed."""
        while self._records:
            record = self._records.pop()
            package, written = canonical(record["name"]), self.files[record[0]].st_mtime
            with suppress(csv.Error):
                for row in csv.reader(self._lines(record[0])):
                    path, digest, size = [*row, "", "", ""][:3]
                    entry = Recorded(
                        package, digest, int(size) if size.isdigit() else None, written
                    )
                    path = os.path.normpath(f"{record['site']}/{path}")
                    self._recorded.setdefault(path, []).append(entry)
        return self._recorded

    def lost(self) -> List[str]:
        """The files and packages that the build can no longer work with."""
        touched = self.manifest.keys() - self.untouched
        is_as_built = self.manifest and all(map(GENERATED.search, touched))
        expected = {} if is_as_built else self._expected()
        paths = (path for path, size in expected.items() if self._is_lost(path, size))
        return [path for path in paths if not GENERATED.search(path)] + self._lost_packages()

    def _is_lost(self, path: str, size: Optional[int]) -> bool:
        """Gone, cut short or overwritten. An edited script is someone's choice, and no loss."""
        now = self.files.get(path)
        if not now or path in self.untouched or not stat.S_ISREG(now.st_mode):
            return not now
        # Another package may have put its own in the place, as pillow-simd does.
        sizes = {size, *(entry.size for entry in self.recorded.get(path, ()))}
        resized = bool(size) and now.st_size not in sizes
        if not LIBRARY.search(path):
            return resized and not now.st_size
        # root can write into a shared library, and so into every build that has it.
        return resized or bool(self.manifest and now.st_nlink > 1 and not self._is_ours(path))

    def _expected(self) -> Dict[str, Optional[int]]:
        """The size of each file that has to be there. pip may replace or remove the others."""
        if self.built_with:
            unchanged = {name for name, _ in self.built_with.items() & self.wheels.items()}
            return {
                path: self.manifest.get(path, entry.size)
                for path, entries in self.recorded.items()
                for entry in entries
                if entry.package in unchanged and (path in self.manifest or not self.manifest)
            }
        return {
            path: size
            for path, size in self.manifest.items()
            if not self.wheels or (LIBRARY.search(path) and "/site-packages/" not in path)
        }

    def _lost_packages(self) -> List[str]:
        gone = set(self.built_with) - set(self.wheels)
        if not gone:
            return []
        needed = {
            canonical(re.findall(r"[\w.-]+", line)[1])
            for path in self.files
            if path.endswith(".dist-info/METADATA")
            for line in self._lines(path)
            if re.match(r"Requires-Dist: *\w(?!.*extra *==)", line)
        }
        lost = sorted(name for name in gone if name in needed or name.startswith("nvidia-"))
        return [f"{name}-{self.built_with[name]}" for name in lost]

    def ours(self) -> Set[str]:
        """The files that cudaup or a package installer put there, and nobody has edited."""
        if os.path.exists(self.folder + ".incomplete"):
            return set(self.files)
        condas = {
            path
            for meta in (() if self.manifest else self.files)
            if re.search(r"(^|/)conda-meta/[^/]*\.json$", meta)
            for path in self._conda_files(meta)
        }
        others = self.files.keys() - self.untouched
        return self.untouched | {path for path in others if path in condas or self._is_ours(path)}

    def _is_ours(self, path: str) -> bool:
        now = self.files[path]
        if path in MARKERS or GENERATED.search(path):
            return True
        if any(self._is_as_recorded(path, entry) for entry in self.recorded.get(path, ())):
            return True
        if stat.S_ISLNK(now.st_mode):
            # A component's libraries are linked into environments, through the prefix.
            target, prefix = os.readlink(f"{self.folder}/{path}"), self.folder.rsplit("/", 3)[0]
            if path in self.manifest or (LIBRARY.search(path) and target.startswith(prefix)):
                return True
        if self.manifest:
            return path in self.untouched
        # Release 0.1 wrote no manifest. Copying a file in sets its ctime, whatever the options.
        marker = self.files.get(".complete") or self.files.get(".deleting")
        is_older = marker and now.st_ctime <= marker.st_mtime
        return bool(is_older or (self.built_with and VENV.fullmatch(path)))

    def _is_as_recorded(self, path: str, entry: Recorded) -> bool:
        now, (algorithm, _, digest) = self.files[path], entry.digest.partition("=")
        if entry.size not in (None, now.st_size):
            return False
        if algorithm != "sha256" or now.st_mtime <= entry.written:
            return True
        with suppress(OSError), open(f"{self.folder}/{path}", "rb") as file:
            actual = base64.urlsafe_b64encode(hashlib.sha256(file.read()).digest())
            return actual.decode().rstrip("=") == digest.rstrip("=")
        return False

    def _conda_files(self, meta: str) -> List[str]:
        root = meta[: meta.rindex("conda-meta/")]
        with suppress(ValueError, KeyError):
            return [root + path for path in json.loads("".join(self._lines(meta)))["files"]]
        return []

    def foreign(self, ours: Set[str]) -> List[str]:
        """The other files. A folder that holds nothing of ours stands for all that is in it."""
        if len(ours) == len(self.files):
            return []
        shared = {path[: slash.end()] for path in ours for slash in re.finditer("/", path)}
        names = set()
        for path in self.files.keys() - ours:
            folders = (path[: slash.end()] for slash in re.finditer("/", path))
            names.add(next((folder for folder in folders if folder not in shared), path))
        return sorted(names)


def processes() -> Dict[str, str]:
    """For each process that we may look at: all the paths that it maps, has open or was given."""
    found = {}
    for folder in glob.glob("/proc/[0-9]*"):
        paths = [*read_lines(f"{folder}/maps"), *read_lines(f"{folder}/cmdline")[:1]]
        for link in [f"{folder}/cwd", *glob.glob(f"{folder}/fd/*")]:
            with suppress(OSError):
                paths.append(os.readlink(link) + "/")
        name = "".join(read_lines(f"{folder}/comm"))
        if folder != f"/proc/{os.getpid()}":
            found[f"process {folder[6:]} ({name})"] = "\n".join(p.split("\0")[0] for p in paths)
    return found


def is_leased(folder: str) -> bool:
    """Whether a Python of this environment runs anywhere. Each holds a shared lock on it."""
    path = f"{folder}/.complete"
    # NFS grants an exclusive lock only on a file that is open for writing.
    with suppress(OSError), open(path, "r+" if os.access(path, os.W_OK) else "r") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def users(folder: str, running: Dict[str, str]) -> List[str]:
    spellings = {folder + "/", os.path.realpath(folder) + "/"}
    here = [name for name, paths in running.items() if any(each in paths for each in spellings)]
    return here or (["a job of another user, or on another node"] if is_leased(folder) else [])


def venvs(store: str) -> Dict[str, List[str]]:
    """The venvs in home folders and in the prefix, each with the links that it follows."""
    homes = [user.pw_dir for user in pwd.getpwall() if user.pw_uid >= 1000 or not user.pw_uid]
    roots = [os.path.expanduser("~"), store.rsplit("/", 3)[0], *homes]
    queue = [(root, 0) for root in dict.fromkeys(roots) if root.strip("/")]
    deadline, found = time.monotonic() + SEARCH_SECONDS, {}
    for folder, depth in queue:
        if time.monotonic() > deadline:
            break
        if os.path.isfile(f"{folder}/pyvenv.cfg"):
            found[folder] = list(_links_from(f"{folder}/bin/python"))
        elif depth < SEARCH_DEPTH:
            with suppress(OSError):
                queue += [
                    (entry.path, depth + 1)
                    for entry in os.scandir(folder)
                    if entry.is_dir(follow_symlinks=False) and entry.name not in (".cudaup", ".git")
                ]
    return found


def _links_from(path: str) -> Iterator[str]:
    for _ in range(10):
        if not os.path.islink(path):
            return
        path = os.path.join(os.path.dirname(path), os.readlink(path))
        yield os.path.realpath(os.path.dirname(path)) + "/"


def describe(store: str, with_users: bool) -> None:
    running, made = (processes(), venvs(store)) if with_users else ({}, {})
    builds = list(map(Build, filter(os.path.isdir, sorted(glob.glob(glob.escape(store) + "/*")))))
    sharers = Counter(inode for each in builds for inode in {f.st_ino for f in each.files.values()})
    for build in builds:
        folder, real = build.folder, os.path.realpath(build.folder) + "/"
        ours = build.ours()
        sizes = (build.files[path] for path in ours)
        cudnn = re.search(r"conda-meta/cudnn-([\d.]+)-", "\n".join(build.files))
        contents = {
            "size": sum(each.st_size for each in sizes if sharers[each.st_ino] == 1),
            "lost": build.lost()[:MAX_NAMED],
            "foreign": build.foreign(ours)[:MAX_NAMED],
            "wheels": build.wheels if build.built_with else {},
            "built_with": build.built_with,
            "staged": ".staged" in build.files,
            "cached": any(e.st_nlink > 1 for path, e in build.files.items() if ".so" in path),
            "cudnn": cudnn and cudnn.group(1),
            "users": users(folder, running)[:MAX_NAMED] if with_users else [],
            "venvs": [v for v, links in made.items() if any(p.startswith(real) for p in links)],
        }
        text = json.dumps(contents, ensure_ascii=False).encode(errors="replace").decode()
        print("contents", os.path.basename(folder), json.dumps(json.loads(text)))


def delete(folder: str, running: Dict[str, str]) -> None:
    """What says whose a file is goes last, so that an interrupted deletion can be finished."""
    for user in users(folder, running)[:1]:
        sys.exit(f"cudaup: {folder} has come into use by {user}, so it was not deleted.")
    if os.path.exists(folder + ".incomplete"):
        shutil.rmtree(folder, ignore_errors=True)
        os.unlink(folder + ".incomplete")
        return
    with suppress(FileNotFoundError):
        os.rename(f"{folder}/.complete", f"{folder}/.deleting")

    def turn(path: str) -> Tuple[bool, bool, bool]:
        return path == ".deleting", path in MARKERS, "conda-meta/" in path or "/RECORD" in path

    denied = ""
    for path in sorted(Build(folder).ours(), key=turn):
        try:
            os.unlink(f"{folder}/{path}")
        except PermissionError:
            # In a group's prefix, a member's own pip or Python made its folder.
            denied = os.path.dirname(f"{folder}/{path}")
    if denied:
        print(f"cudaup-note: Left what only another user may delete, such as {denied}.")
    for inner, _, _ in os.walk(folder, topdown=False):
        with suppress(OSError):
            os.rmdir(inner)


def main(command: str, *arguments: str) -> None:
    if command == "describe":
        describe(arguments[0], "--users" in arguments)
    elif command == "foreign":
        build = Build(arguments[0])
        sys.stdout.buffer.write(b"\0".join(map(os.fsencode, build.files.keys() - build.ours())))
    else:
        running = processes()
        for folder in arguments:
            delete(folder, running)


if __name__ == "__main__":
    main(*sys.argv[1:])
