"""Reads and repairs the .repo files of dnf, yum and zypper. configparser would lose comments.

repo_files.py find FOLDER LOCATION RELEASE ARCH      "ID FILE" of the entry for it, or nothing
repo_files.py repair ID KEY-FILE KEY URL MIRROR <FILE    the file, or nothing if it is sound
"""

import re
import sys
from pathlib import Path
from typing import List, Optional, Pattern, Tuple

SECTION = re.compile(r"^\[([^]\n]*)\].*(?:\n(?!\[).*)*", re.MULTILINE)
ON, OFF = ("1", "true", "yes", "on"), ("0", "false", "no", "off")


def _option(name: str) -> Pattern[str]:
    """Match an option with the indented lines that continue it."""
    return re.compile(rf"^{name}[ \t]*=(.*(?:\n[ \t]+\S.*)*)", re.MULTILINE)


def _values(section: str, name: str) -> List[str]:
    return " ".join(_option(name).findall(section)).replace(",", " ").split()


def _set(section: str, name: str, value: str) -> str:
    line = f"{name}={value}"
    changed, count = _option(name).subn(lambda _: line, section)
    header, newline, rest = section.partition("\n")
    return changed if count else f"{header}\n{line}{newline}{rest}"


def find(folder: Path, location: str, release: str, arch: str) -> Optional[Tuple[str, str]]:
    """Find the enabled entry whose URL ends in `location`. The host's own comes before cudaup's."""
    found = []
    for path in filter(Path.is_file, folder.glob("*.repo")):
        for section in SECTION.finditer(path.read_text(errors="surrogateescape")):
            urls = [_expand(url, release, arch) for url in _values(section[0], "baseurl")]
            enabled = "".join(_values(section[0], "enabled")[-1:]).lower() not in OFF
            if enabled and any(url.rstrip("/").endswith(f"/{location}") for url in urls):
                found.append((path.name.startswith("cudaup-"), section[1], path.name))
    return min(found)[1:] if found else None


def _expand(url: str, release: str, arch: str) -> str:
    url = re.sub(r"\$\{?(base)?arch\}?", arch, url)
    return re.sub(r"\$\{?releasever(_major)?\}?", release, url)


def repair(text: str, entry: str, key_file: str, key: str, url: str, mirror: str) -> str:
    """Make an entry check signatures with NVIDIA's present key, and use the mirror if one is set.

    `key_file` is the name of that key on the server, and `key` the URL of cudaup's copy.
    """

    def repaired(section: str) -> str:
        if "".join(_values(section, "gpgcheck")[-1:]).lower() not in ON:
            section = _set(section, "gpgcheck", "1")
        if not any(each.endswith((f"/{key_file}", key)) for each in _values(section, "gpgkey")):
            section = _set(section, "gpgkey", key)
        on_mirror = "://" + mirror.split("://", 1)[-1] + "/"
        if mirror and not any(on_mirror in each for each in _values(section, "baseurl")):
            section = _set(section, "baseurl", url)
        return section

    return SECTION.sub(lambda found: repaired(found[0]) if found[1] == entry else found[0], text)


def main(command: str, *arguments: str) -> str:
    if command == "find":
        return " ".join(find(Path(arguments[0]), *arguments[1:]) or ())
    text = sys.stdin.read()
    repaired = repair(text, *arguments)
    return "" if repaired == text else repaired


if __name__ == "__main__":
    sys.stdout.write(main(*sys.argv[1:]))
