"""Reads and rewrites apt's sources: one-line entries in .list files, deb822 ones in .sources.

apt_sources.py naming URL FOLDER                        the files that have an entry for URL
apt_sources.py disable URL PATH <FILE                   the file, with those entries off
apt_sources.py components SUFFIX CODENAME NAME... <TARGETS    entries that add the components
"""

import re
import sys
from pathlib import Path
from typing import Dict, Iterable, List, NamedTuple

REPLACED = "# Replaced by cudaup:"
ONE_LINE = re.compile(r"\s*deb(?:-src)?\s+(?:\[[^]]*\]\s*)?(?P<uri>[^\s#]+)\s+[^\s#]+")
FIELD = re.compile(r"^([^\s:#]+):.*(?:\n[ \t]+\S.*)*", re.MULTILINE)
BETWEEN_STANZAS = re.compile(r"(\n(?:\r?\n)+)")
OFF = ("no", "false", "without", "off", "disable", "0")


class Target(NamedTuple):
    """A line of `apt-get indextargets`. apt numbers the lines of a .list, else the stanzas."""

    suite: str
    codename: str
    component: str
    path: str
    number: int


def fields(stanza: str) -> Dict[str, str]:
    """Map each field's name, in lower case, to its whole text."""
    uncommented = re.sub(r"(?m)^#.*\n?", "", stanza)
    return {field.group(1).lower(): field.group() for field in FIELD.finditer(uncommented)}


def _values(stanza: str, name: str) -> List[str]:
    return fields(stanza).get(name, "").partition(":")[2].split()


def _same(uri: str, url: str) -> bool:
    """Compare without the scheme, as apt does when it looks for conflicting entries."""
    return uri.split("://", 1)[-1].rstrip("/") == url.split("://", 1)[-1].rstrip("/")


def disable(text: str, url: str, path: str) -> str:
    """Comment out the entries for `url`, and leave every other byte as it is."""
    if path.endswith(".list"):
        return "\n".join(_disable_line(line, url) for line in text.split("\n"))
    return "".join(_disable_stanza(part, url) for part in BETWEEN_STANZAS.split(text))


def _disable_line(line: str, url: str) -> str:
    entry = ONE_LINE.match(line)
    return f"{REPLACED} {line}" if entry and _same(entry.group("uri"), url) else line


def _disable_stanza(stanza: str, url: str) -> str:
    uris = _values(stanza, "uris")
    others = [uri for uri in uris if not _same(uri, url)]
    if others == uris or "".join(_values(stanza, "enabled")).lower() in OFF:
        return stanza
    commented = REPLACED + "\n" + re.sub(r"(?m)^(?=.)", "# ", stanza)
    if not others:
        return commented
    kept = dict(fields(stanza), uris="URIs: " + " ".join(others))
    return "\n".join([*kept.values(), commented])


def naming(url: str, folder: Path) -> List[str]:
    """List the files, relative to apt's folder, that have an enabled entry for `url`."""
    patterns = ("sources.list", "sources.list.d/*.list", "sources.list.d/*.sources")
    paths = sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
    texts = ((str(path.relative_to(folder)), _read(str(path))) for path in paths)
    return [name for name, text in texts if disable(text, url, name) != text]


def parse_targets(lines: Iterable[str]) -> List[Target]:
    found = (re.fullmatch(r"(\S+) (\S+) (\S+) (.+):([0-9]+)\s*", line) for line in lines)
    return [Target(m[1], m[2], m[3], m[4], int(m[5])) for m in found if m]


def components(targets: List[Target], suffix: str, codename: str, wanted: Iterable[str]) -> str:
    """Copy the entries of `main` for the missing components, keeping their mirror and options."""
    theirs = [target for target in targets if not Path(target.path).name.startswith("cudaup-")]
    present = {target.component for target in theirs if target.codename == codename}
    missing = " ".join(name for name in wanted if name not in present)
    mains = [each for each in theirs if each.component == "main" and each.path.endswith(suffix)]
    return "".join(_copy(target, missing) for target in mains) if missing else ""


def _copy(target: Target, names: str) -> str:
    text = _read(target.path)
    if target.path.endswith(".list"):
        entry = ONE_LINE.match(text.split("\n")[target.number - 1])
        return f"{entry.group()} {names}\n" if entry else ""
    stanza = list(filter(None, map(fields, BETWEEN_STANZAS.split(text))))[target.number - 1]
    stanza.update(
        types="Types: deb", suites=f"Suites: {target.suite}", components=f"Components: {names}"
    )
    return "\n".join(stanza.values()) + "\n\n"


def _read(path: str) -> str:
    return Path(path).read_text(errors="surrogateescape")


def main(command: str, first: str, second: str, *rest: str) -> str:
    if command == "naming":
        return "".join(f"{name}\n" for name in naming(first, Path(second)))
    if command == "disable":
        return disable(sys.stdin.read(), first, second)
    return components(parse_targets(sys.stdin), first, second, rest)


if __name__ == "__main__":
    sys.stdout.write(main(*sys.argv[1:]))
