"""Host names as Slurm and pdsh abbreviate them."""

import re
from collections import defaultdict
from collections.abc import Iterable


def hostlist(names: Iterable[str]) -> str:
    """Turn gpu01, gpu02, gpu03, gpu07 and login into gpu[01-03,07],login."""
    families: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in sorted(names):
        found = re.fullmatch(r"(.*?)([0-9]{1,9})([^0-9]*)", name)
        before, number, after = found.groups() if found else (name, "", "")
        families[before, after].append(number)
    words = []
    for (before, after), numbers in families.items():
        if "" in numbers:
            numbers.remove("")
            words.append(before + after)
        if numbers:
            inside = numbers[0] if len(numbers) == 1 else f"[{_ranges(numbers)}]"
            words.append(before + inside + after)
    return ",".join(words)


def _ranges(numbers: list[str]) -> str:
    runs: list[list[str]] = []
    for number in sorted(numbers, key=lambda number: (len(number), number)):
        if runs and number == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])):
            runs[-1].append(number)
        else:
            runs.append([number])
    return ",".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
