"""Merges the lists of version locks that dnf, yum and zypper keep.

    lock_lists.py BASE EDITED COPY    prints COPY, with the changes that lead from BASE to EDITED

A file that is not there is an empty list.
"""

import re
import sys
from pathlib import Path
from typing import Dict

TOML_HEADER = 'version = "1.0"\n\n'


def entries(text: str, file_name: str) -> Dict[str, str]:
    """Map a key for each entry to its text. The key stays the same if the file is rewritten."""
    if file_name.endswith(".list"):
        return {line.strip(): f"{line}\n" for line in text.splitlines() if line.strip()}
    if file_name.endswith(".toml"):
        blocks = re.findall(r"(?ms)^\[\[packages\]\].*?(?=^\[\[packages\]\]|\Z)", text)
    else:
        blocks = re.split(r"\n\s*\n", text)
    return {_key(block): f"{block.strip()}\n\n" for block in blocks if block.strip()}


def _key(block: str) -> str:
    """zypper reorders an entry's lines, and leaves out the options that have their defaults."""
    lines = (line.strip() for line in block.splitlines())
    options = ("match_type:", "case_sensitive:")
    return "\n".join(sorted(line for line in lines if line and not line.startswith(options)))


def merge(base: str, edited: str, copy: str, file_name: str) -> str:
    # dnf 5 also reads locks that are written inline. Those cannot be told apart, so all stay.
    if re.search(r"(?m)^packages\s*=\s*\[\s*[^]\s]", f"{edited}\n{copy}"):
        return edited
    before, after, kept = (entries(text, file_name) for text in (base, edited, copy))
    merged = {key: text for key, text in kept.items() if key in after or key not in before}
    merged.update((key, text) for key, text in after.items() if key not in before)
    return (TOML_HEADER if file_name.endswith(".toml") else "") + "".join(merged.values())


def _read(path: Path) -> str:
    return path.read_text(errors="surrogateescape") if path.exists() else ""


if __name__ == "__main__":
    base, edited, copy = map(Path, sys.argv[1:])
    sys.stdout.write(merge(_read(base), _read(edited), _read(copy), edited.name))
