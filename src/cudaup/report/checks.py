"""Verification's checks as lines: failures first, and skipped ones folded by their reason."""

import posixpath
from collections import Counter, defaultdict

from cudaup.lines import wrap
from cudaup.model.installed import TITLES
from cudaup.report.table import table
from cudaup.verification import Check, Report


def check_lines(report: Report, *, brief: bool = False) -> list[str]:
    """With `brief`, only what failed, the frameworks, and why anything was skipped."""
    rows = [("FAILED", check.name, check.detail) for check in report.failures]
    for check in report.checks:
        of_framework = check.name.removesuffix("-run").partition("@")[0] in (*TITLES, "packages")
        if check.status == "passed" and (of_framework or check.cause or not brief):
            rows.append(("passed", check.name, check.detail))
    skipped = defaultdict(list)
    for check in report.checks:
        if check.status == "skipped":
            skipped[check.detail].append(check.name)
    if brief and report.computes:
        skipped.clear()
    # In brief, the commonest reason: it is the one that kept the GPU from being used.
    reasons = sorted(skipped, key=lambda reason: -len(skipped[reason]))
    for reason in reasons[:1] if brief else reasons:
        names = skipped[reason]
        if len(names) == 1:
            rows.append(("skipped", names[0], reason))
        else:
            listed = "" if brief else f" ({', '.join(names)})"
            rows.append(("skipped", f"{len(names)} checks", reason + listed))
    lines = table(rows, indent=2)
    if brief and report.ok:
        return lines
    versions = [_cuda(name, version) for name, version in report.cuda.items()]
    lines += wrap("  CUDA: ", "; ".join(versions))
    libraries = _libraries(report.checks)
    return [*lines, "  Libraries loaded:", *libraries] if libraries else lines


def tally(report: Report) -> str:
    counts = Counter(check.status for check in report.checks)
    return ", ".join(f"{counts[s]} {s}" for s in ("failed", "passed", "skipped") if counts[s])


def _cuda(name: str, version: str) -> str:
    name = name.removesuffix("-run")
    if name == "driver":
        return f"the driver allows up to {version}"
    return f"{name} is {version}" if name.startswith("nvcc") else f"{name} loaded {version}"


def _libraries(checks: tuple[Check, ...]) -> list[str]:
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
        lines += [f"    {folder}", *wrap("      ", " ".join(sorted(shown)))]
    return lines
