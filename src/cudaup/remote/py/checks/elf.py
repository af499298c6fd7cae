"""Reads a shared library without loading it: what it needs and exports, and its GPU code."""

import os
import struct
from functools import lru_cache
from typing import Dict, FrozenSet, Iterator, List, NamedTuple, Optional, Set, Tuple

NEEDED, RPATH, RUNPATH = 1, 15, 29
GLOBAL = 1
FATBIN = b"\x50\xed\x55\xba"
CUBIN = 2
# Code for "sm_90a" runs on that GPU alone, and code for "sm_100f" on its major version.
SUFFIXES = {1 << 20: "a", 1 << 21: "f"}


class Code(NamedTuple):
    """One target that kernels were compiled for."""

    capability: int  # 86 is 8.6
    suffix: str
    portable: bool  # PTX or the like, which is compiled again for the GPU that is there

    def runs_on(self, gpu: int) -> bool:
        if self.suffix == "a":
            return gpu == self.capability
        same_major = gpu // 10 == self.capability // 10
        return gpu >= self.capability and (same_major or (self.portable and not self.suffix))


class Elf:
    """A 64-bit little-endian ELF file. Only the parts that are asked for are read."""

    def __init__(self, path: str) -> None:
        self.path, self.name, self.size = path, os.path.basename(path), os.path.getsize(path)
        header = self._read(0, 64)
        if not header.startswith(b"\x7fELF\x02\x01"):
            raise ValueError(f"{path} is no 64-bit ELF file")
        start, width, count, names = struct.unpack_from("<Q10xHHH", header, 0x28)
        rows = list(struct.iter_unpack("<I20xQQ24x", self._read(start, width * count)))
        table = self._read(*rows[names][1:])
        self._sections = {_string(table, name): (at, size) for name, at, size in rows}
        self._strings = self.section(".dynstr")
        self._dynamic = list(struct.iter_unpack("<qQ", self.section(".dynamic")))
        self.needed = self._entries(NEEDED)
        self.runpath = self._folders(RUNPATH)
        self.rpath = [] if self.runpath else self._folders(RPATH)

    def _read(self, at: int, size: int) -> bytes:
        with open(self.path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), min(size, self.size), min(at, self.size))

    def section(self, name: str) -> bytes:
        return self._read(*self._sections.get(name, (0, 0)))

    def _entries(self, tag: int) -> List[str]:
        return [_string(self._strings, value) for kind, value in self._dynamic if kind == tag]

    def _folders(self, tag: int) -> List[str]:
        origin = os.path.dirname(self.path)
        paths = ":".join(self._entries(tag)).replace("${ORIGIN}", "$ORIGIN")
        return [folder.replace("$ORIGIN", origin) for folder in paths.split(":") if folder]

    @lru_cache(maxsize=None)  # noqa: B019 (`read` keeps every file anyway)
    def symbols(self, defined: bool) -> Set[str]:
        """Those that it exports, or else those that it cannot do without."""
        rows = struct.iter_unpack("<IBxH16x", self.section(".dynsym"))
        return {
            _string(self._strings, name)
            for name, info, section in rows
            if (section if defined else not section and info >> 4 == GLOBAL)
        }

    def versions_needed(self) -> Dict[str, List[str]]:
        """For each library, the symbol versions that it must have: GLIBC_2.28 of libc.so.6."""
        table, found = self.section(".gnu.version_r"), {}
        for at, (file, first) in _chain(table, 0, "<4xIII"):
            names = (name for _, (name,) in _chain(table, at + first, "<8xII"))
            found[_string(self._strings, file)] = [_string(self._strings, name) for name in names]
        return found

    def versions(self) -> Set[str]:
        table = self.section(".gnu.version_d")
        names = (struct.unpack_from("<I", table, at + n) for at, (n,) in _chain(table, 0, "<12xII"))
        return {_string(self._strings, name) for (name,) in names}

    @property
    def has_kernels(self) -> bool:
        return ".nv_fatbin" in self._sections

    def fatbins(self) -> Iterator[FrozenSet[Code]]:
        """The targets of each source file's kernels, in the order in which they were linked."""
        at, size = self._sections.get(".nv_fatbin", (0, 0))
        end = min(at + size, self.size)
        with open(self.path, "rb", buffering=0) as file:
            while at < end:
                block = os.pread(file.fileno(), min(4096, end - at), at)
                padding = block.find(FATBIN)
                if padding:
                    at += padding if padding > 0 else len(block)
                    continue
                header, size = struct.unpack_from("<6xHQ", block.ljust(16))
                yield frozenset(_codes(file.fileno(), at + header, min(at + header + size, end)))
                at += max(header + size, 16)


def _codes(file: int, at: int, end: int) -> Iterator[Code]:
    while at + 48 <= end:
        fields = struct.unpack("<H2xIQ12xI8xQ", os.pread(file, 48, at))
        kind, header, size, capability, flags = fields
        suffix = "".join(letter for flag, letter in SUFFIXES.items() if flags & flag)
        yield Code(capability, suffix, kind != CUBIN)
        at += max(header + size, 48)


def _string(table: bytes, at: int) -> str:
    return table[at : table.find(b"\0", at)].decode(errors="surrogateescape")


def _chain(table: bytes, at: int, layout: str) -> Iterator[Tuple[int, List[int]]]:
    """Follow records whose last field is the distance to the next."""
    while at + struct.calcsize(layout) <= len(table):
        *fields, step = struct.unpack_from(layout, table, at)
        yield at, fields
        if not step:
            return
        at += step


@lru_cache(maxsize=None)
def read(path: str) -> Optional[Elf]:
    """None where there is no such file, or it is not a library that this can read."""
    try:
        return Elf(path)
    except (OSError, ValueError, IndexError, struct.error):
        return None
