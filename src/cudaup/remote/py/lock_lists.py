"""Merges the lists of version locks that dnf, yum and zypper keep.

    lock_lists.py BASE EDITED COPY [NAMES BUT]

Prints COPY with the changes from BASE to EDITED, less those to comments and to the packages that
match NAMES and not BUT, if these are given. A file that is not there is an empty list.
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


def merge(base: str, edited: str, copy: str, file_name: str, names: str = "", but: str = "") -> str:
    def is_fixed(key: str) -> bool:
        words = re.findall(r"[A-Za-z][\w*-]*", key)
        return key[0] == "#" or any(re.search(names, w) and not re.search(but, w) for w in words)

    # dnf 5 also reads locks that are written inline. Those cannot be merged, so one file wins.
    if re.search(r"(?m)^packages\s*=\s*\[\s*[^]\s]", f"{edited}\n{copy}"):
        return copy if names else edited
    before, after, kept = (entries(text, file_name) for text in (base, edited, copy))
    changed = {key for key in before.keys() ^ after.keys() if not (names and is_fixed(key))}
    merged = {key: text for key, text in kept.items() if key in after or key not in changed}
    merged.update((key, text) for key, text in after.items() if key in changed)
    header = TOML_HEADER if file_name.endswith(".toml") else ""
    return header + "".join(merged.values()) if changed else copy


def _read(path: Path) -> str:
    return path.read_text(errors="surrogateescape") if path.exists() else ""


if __name__ == "__main__":
    base, edited, copy = map(Path, sys.argv[1:4])
    sys.stdout.write(merge(_read(base), _read(edited), _read(copy), edited.name, *sys.argv[4:]))
