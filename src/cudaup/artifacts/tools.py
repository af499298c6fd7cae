"""uv and micromamba, which the controller sends to a host once, since a bare one has neither."""

import gzip
import os
import platform
import re
import shutil
import sys
import tarfile
import threading
import zipfile
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import IO

from cudaup.artifacts import bundle as bundles
from cudaup.artifacts import cache as caches
from cudaup.catalog import Catalog
from cudaup.catalog.remote import conda_forge
from cudaup.errors import CudaupError
from cudaup.model.bundle import Bundle
from cudaup.model.machine import Machine
from cudaup.project import uv

_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class Tool:
    name: str
    machine: Machine
    catalog: Catalog
    bundle: Bundle | None = None

    @property
    def label(self) -> str:
        """What a host keeps it as."""
        arch = self.machine.arch
        micromamba = self.catalog.packages.micromamba
        release = version("uv") if self.name == "uv" else micromamba[arch].sha256[:12]
        return f"{self.name}-{arch}-{release}"

    def download(self) -> tuple[str, str]:
        """The URL and SHA-256 of the package that holds it."""
        if self.name == "micromamba":
            build = self.catalog.packages.micromamba[self.machine.arch]
            return conda_forge() + build.path, build.sha256
        [package] = uv.solve(uv.Problem("3.12", self.machine, [f"uv=={version('uv')}"]))
        return str(package.wheels[0].url), package.wheels[0].hashes["sha256"]

    def file(self, *, compressed: bool) -> tuple[Path, str]:
        """The program, gzipped unless that would only cost time, and the file's SHA-256."""
        with _one_at_a_time:
            path = self._own if self._own and not compressed else self._gzipped()
            return path, _digest_of(path)

    @property
    def _own(self) -> Path | None:
        """The controller's own uv, where the host can run it."""
        is_alike = (sys.platform, platform.machine()) == ("linux", self.machine.arch)
        if self.name != "uv" or not is_alike:
            return None
        from uv import find_uv_bin

        return Path(find_uv_bin())

    def _gzipped(self) -> Path:
        path = caches.own().folder / "tools" / f"{self.label}.gz"
        try:
            os.utime(path)  # It counts as used.
        except FileNotFoundError:
            path.parent.mkdir(exist_ok=True)
            draft = path.with_suffix(f".{os.getpid()}")
            # With no name or time in it, a copy from another run has the hash that this one took.
            with (
                self._program() as program,
                draft.open("wb") as file,
                gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as packed,
            ):
                shutil.copyfileobj(program, packed)
            draft.replace(path)
        return path

    def _program(self) -> IO[bytes]:
        if self._own:
            return self._own.open("rb")
        if self.name == "uv":
            wheel = zipfile.ZipFile(self._package(rf"uv-.*linux.*{self.machine.arch}.*\.whl"))
            return wheel.open(
                next(name for name in wheel.namelist() if name.endswith("scripts/uv"))
            )
        name = self.catalog.packages.micromamba[self.machine.arch].path
        program = tarfile.open(self._package(re.escape(name))).extractfile("bin/micromamba")  # noqa: SIM115
        assert program
        return program

    def _package(self, name: str) -> Path:
        if self.bundle:
            return bundles.whole_file(self.bundle, name)
        try:
            return caches.own().fetch(*self.download())
        except CudaupError as error:
            mirror = "UV_DEFAULT_INDEX" if self.name == "uv" else "CONDA_CHANNEL_ALIAS"
            raise CudaupError(
                f"This machine could not fetch {self.name}. {error} Check its proxy, or set "
                f"{mirror} to a mirror. Nothing was changed."
            ) from None


_digest_of = cache(caches.digest_of)
