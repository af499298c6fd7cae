"""Carries what someone added to an environment over to its successor, and reports the rest.

carry_over.py OLD NEW PATTERN UV-ARGUMENT...

OLD's foreign files are on standard input, with NUL between. PATTERN matches the packages that are
cudaup's to choose, whoever installed them last. uv's arguments are the new environment's own
requirements, which nothing may displace.
"""

import configparser
import glob
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from typing import Dict, List, Sequence, Set

CONFIGURATION = re.compile(
    r"pip\.conf|uv\.toml|etc/.*|lib/[^/]+/site-packages/([^/]+\.pth|sitecustomize\.py)"
)
MAX_NAMED = 10


def remark(text: str) -> None:
    print("cudaup-note:", text.encode(errors="replace").decode("ascii", "ignore"), flush=True)


def by_name(lines: Sequence[str]) -> Dict[str, str]:
    """The lines of a freeze. An editable install has no name, and stands for itself."""
    return {re.sub(r"[-_.]+", "-", re.split("==| @ ", line)[0]).lower(): line for line in lines}


def site_packages(folder: str) -> str:
    return glob.glob(f"{folder}/lib/python3*/site-packages")[0]


def packages(old: str, new: str, pattern: str, stack: Sequence[str]) -> None:
    now, ours = _freeze(old, new), _frozen(old)
    reserved = {name for name in now if re.fullmatch(pattern, name)}
    theirs = {
        name: now[name] for name in now if name not in reserved and now[name] != ours.get(name)
    }
    _install(theirs, old, new, stack, torch_changed=now.get("torch") != _frozen(new).get("torch"))
    added = reserved - ours.keys()
    left = sorted(added - _freeze(new, new).keys()) if added else []
    if left:
        remark(f"cudaup chooses frameworks and their libraries. In {old} stay: {', '.join(left)}.")


def _install(
    theirs: Dict[str, str], old: str, new: str, stack: Sequence[str], torch_changed: bool
) -> None:
    sources = _sources(old)

    def uv(lines: List[str], *options: str) -> bool:
        command = ["uv", "pip", "install", "--python", new, *options, "-r", "-"]
        return not subprocess.run(command, input="\n".join([*sources, *lines]).encode()).returncode

    def install(lines: List[str], *options: str) -> bool:
        return uv(lines, *stack, *options)

    if torch_changed:
        for name in _linked_to_torch(old) & theirs.keys():
            line = theirs.pop(name)
            is_wheel = line.partition("#")[0].endswith(".whl")  # It would not import.
            if is_wheel or not install([line], "--no-build-isolation", "--no-cache"):
                remark(f"{line} was built for the previous torch. It stays in {old}.")
    if not theirs or install(list(theirs.values())):
        return
    carried: List[str] = []
    for name, line in theirs.items():
        unpinned = name not in _frozen(old) and "==" in line
        if install([*carried, line]):
            carried.append(line)
        elif install([line], "--no-build-isolation", "--no-cache"):
            pass  # Its build needs the new environment's torch.
        # An index that lacks this version may have a stranger's package of the same name.
        elif unpinned and uv([line], "--dry-run", "--no-deps") and install([*carried, name]):
            carried.append(name)
            remark(f"{line} does not fit the new environment, so it has another version of it.")
        else:
            remark(f"{line} could not be installed in the new environment. It stays in {old}.")


def _freeze(folder: str, python: str) -> Dict[str, str]:
    # With another's Python, since an upgrade of the distro may have taken its own away.
    command = ["uv", "pip", "freeze", "--python", python, "--path", site_packages(folder)]
    return by_name(subprocess.check_output(command).decode().splitlines())


def _sources(folder: str) -> List[str]:
    """The indexes of its pip.conf, which uv does not read, as lines of a requirements file."""
    file = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error, UnicodeError):
        file.read(f"{folder}/pip.conf")
    sections = (file[name] for name in ("global", "install") if name in file)
    given = {key.replace("_", "-"): value for each in sections for key, value in each.items()}
    keys = ("index-url", "extra-index-url", "find-links")
    lines = [f"--{key} {place}" for key in keys for place in given.get(key, "").split()]
    if file.BOOLEAN_STATES.get(given.get("no-index", "").lower()):
        return ["--no-index", *(line for line in lines if line.startswith("--find-links"))]
    return lines


def _frozen(folder: str) -> Dict[str, str]:
    with open(f"{folder}/.installed") as file:
        return by_name(file.read().splitlines())


def _linked_to_torch(folder: str) -> Set[str]:
    """The packages from a URL or a folder that have a library which needs torch's own."""
    site = site_packages(folder)
    names: Set[str] = set()
    for origin in glob.glob(f"{site}/*.dist-info/direct_url.json"):
        info = os.path.dirname(origin)
        with suppress(OSError), open(f"{info}/RECORD", errors="replace") as record:
            for library in re.findall(r"(?m)^([^,\n]+\.so),", record.read()):
                with open(f"{site}/{library}", "rb") as file:
                    if b"libc10.so" in file.read(1 << 22):
                        names.update(by_name([os.path.basename(info).partition("-")[0]]))
    return names


def files(old: str, new: str, foreign: List[str]) -> None:
    left = []
    for path in sorted(foreign):
        target = f"{new}/{path}"
        if path.startswith("lib/"):  # The new one may have another Python.
            target = os.path.join(site_packages(new), os.path.basename(path))
        if path == "pip.conf" and os.path.isfile(target):
            _merge_settings(f"{old}/{path}", target, old)
        elif CONFIGURATION.fullmatch(path) and not os.path.lexists(target):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            shutil.copy2(f"{old}/{path}", target, follow_symlinks=False)
        else:
            left.append(path)
    if left:
        more = f" and {len(left) - MAX_NAMED} more" if len(left) > MAX_NAMED else ""
        remark(f"These files of yours stay in {old}: {', '.join(left[:MAX_NAMED])}{more}.")


def _merge_settings(theirs: str, ours: str, old: str) -> None:
    """Their pip.conf, with the new environment's constraints in the place of the old one's."""
    settings = configparser.RawConfigParser(strict=False)
    try:
        settings.read([ours, theirs])
    except (configparser.Error, UnicodeError):
        remark(f"{theirs} cannot be read, so it stays there.")
        return
    constraints = settings["install"]["constraint"].split()
    own = [os.path.dirname(ours) + "/constraints.txt"]
    own += [path for path in constraints if path not in own and not path.startswith(old + "/")]
    settings["install"]["constraint"] = "\n".join(own)
    with open(ours, "w") as file:
        settings.write(file)


def main(old: str, new: str, pattern: str, *stack: str) -> None:
    foreign = [os.fsdecode(path) for path in sys.stdin.buffer.read().split(b"\0") if path]
    if os.path.exists(f"{old}/.installed") and glob.glob(f"{old}/lib/python3*/site-packages"):
        packages(old, new, pattern, stack)
    files(old, new, foreign)


if __name__ == "__main__":
    main(*sys.argv[1:])
