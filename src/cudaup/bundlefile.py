"""Reading and writing a bundle's manifest. docs/reference/formats.md gives the format."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from cudaup import lockfile
from cudaup.errors import BadInput
from cudaup.model.bundle import Bundle, BundledFile
from cudaup.schema import require_format, validate

FORMAT = 1
MANIFEST, LOCK = "bundle.json", "cudaup.lock"
MAX_BYTES = 64 << 20


@dataclass(frozen=True)
class _Manifest:
    lock: str
    """The SHA-256 of the lock file."""
    mirror: str | None
    kernels: dict[str, tuple[str, ...]]
    files: tuple[BundledFile, ...]
    cudaup: tuple[BundledFile, ...]


@cache  # A fleet shares one.
def read(name: str) -> Bundle:
    folder = Path(os.path.expanduser(name).removesuffix(MANIFEST)).absolute()
    where = f"The bundle's {folder / MANIFEST}"
    try:
        with (folder / MANIFEST).open("rb") as file:
            loaded = json.loads(file.read(MAX_BYTES))
    except OSError as error:
        raise BadInput(
            f"Cannot read {folder / MANIFEST}: {error.strerror}. cuda_bundle takes a folder that "
            "`cudaup bundle` has finished writing."
        ) from None
    except (ValueError, RecursionError):
        raise BadInput(f"{where} is cut off or damaged. Copy it again.") from None
    manifest = validate(_Manifest, require_format(loaded, FORMAT, where), where)
    lock = lockfile.read(str(folder / LOCK))
    if _digest((folder / LOCK).read_text("utf-8", "replace")) != manifest.lock:
        raise BadInput(f"The bundle's {folder / LOCK} is damaged, or not its own. Copy it again.")
    return Bundle(
        str(folder), lock, manifest.mirror, manifest.kernels, manifest.files, manifest.cudaup
    )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def write(bundle: Bundle) -> None:
    """The manifest goes last: until then the folder holds the previous bundle, or none."""
    lock = lockfile.text(bundle.lock)
    manifest = _Manifest(_digest(lock), bundle.mirror, bundle.kernels, bundle.files, bundle.cudaup)
    text = json.dumps({"format": FORMAT, **asdict(manifest)}, indent=1) + "\n"
    for name, content in ((LOCK, lock), (MANIFEST, text)):
        draft = Path(bundle.folder, "parts", name)
        draft.write_text(content, "utf-8")
        draft.replace(Path(bundle.folder, name))
