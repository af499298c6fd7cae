"""Reports as lines for people, 80 columns wide."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import groupby

from cudaup.lines import WIDTH, wrap
from cudaup.verification.report import Check, Report

LABELS = {"passed": "passed", "failed": "FAILED", "skipped": "skipped"}


def table(report: Report, width: int = WIDTH, *, brief: bool = False) -> list[str]:
    """A row per check, the CUDA versions, where the libraries came from, and a verdict."""
    column = max((len(check.name) for check in report.checks), default=0)
    lines = []
    for (status, detail), same in groupby(report.checks, lambda c: (c.status, c.detail)):
        for index, check in enumerate(same):
            lead = f"{LABELS[status]:<7}  {check.name:<{column}}  "
            lines += _wrap(lead, "likewise" if index else detail, width)
    if report.cuda:
        versions = [_cuda(name, version) for name, version in report.cuda.items()]
        lines += ["", *_wrap("CUDA: ", "; ".join(versions), width)]
    if not (brief and report.ok) and (libraries := _libraries(report.checks, width)):
        lines += ["", "Libraries loaded:", *libraries]
    return [*lines, "", verdict(report)]


def verdict(report: Report) -> str:
    counts = Counter(check.status for check in report.checks)
    tally = ", ".join(f"{counts[s]} {s}" for s in ("failed", "passed", "skipped") if counts[s])
    if not report.ok:
        return f"{tally}."
    return f"{tally}. " + ("The GPU computes." if report.computes else "Nothing ran on a GPU.")


def fleet(reports: Mapping[str, Report], *, brief: bool = False) -> list[str]:
    """One table per group of like hosts: failures first, then the smaller groups."""
    groups: dict[object, list[str]] = defaultdict(list)
    for host, report in reports.items():
        groups[tuple(map(_likeness, report.checks))].append(host)
    lines = []
    for hosts in sorted(groups.values(), key=lambda hosts: (reports[hosts[0]].ok, len(hosts))):
        lead = f"{len(hosts)} hosts: " if len(hosts) > 1 else ""
        lines += _wrap(lead, ", ".join(hosts), WIDTH)
        rows = table(reports[hosts[0]], WIDTH - 2, brief=brief)
        lines += [*(f"  {row}".rstrip() for row in rows), ""]
    return lines[:-1]


def _likeness(check: Check) -> object:
    return check.name, check.status, check.detail, check.cuda, check.libraries


def _cuda(name: str, version: str) -> str:
    name = name.removesuffix("-run")
    phrases = {"driver": "the driver allows up to", "nvcc": "nvcc is"}
    return f"{phrases.get(name, f'{name} loaded')} {version}"


def _libraries(checks: tuple[Check, ...], width: int) -> list[str]:
    """By folder, so that a stray one stands out. NVIDIA's wheels, a folder each, count as one."""
    folders: dict[str, set[str]] = defaultdict(set)
    for path in (path for check in checks for path in check.libraries):
        folder, name = posixpath.split(path)
        site, wheels, _ = folder.partition("-packages/nvidia/")
        folders[f"{site}{wheels}*/lib" if wheels else folder].add(name)
    lines = []
    for folder, names in folders.items():
        parts = {name for name in names if name.startswith("libcudnn_")}
        shown = names - parts if any(n.startswith("libcudnn.") for n in names) else names
        lines += [f"  {folder}", *_wrap("    ", " ".join(sorted(shown)), width)]
    return lines


def _wrap(lead: str, text: str, width: int) -> list[str]:
    return wrap(lead, text, width) or [lead.rstrip()]
