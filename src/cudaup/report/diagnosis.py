"""A Diagnosis as lines that fit the terminal."""

from collections import defaultdict
from collections.abc import Mapping

from cudaup.diagnose import Diagnosis, Finding
from cudaup.lines import wrap
from cudaup.verification import Binaries

_HEADLINES = {
    "fault": "Found a fault.",
    "not-install": "The installation is not at fault.",
    "benign": "No fault found.",
    "unknown": "Cause unknown. `cudaup verify` tests each layer in turn.",
}
_LABELS = {"certain": "Cause", "likely": "Likely", "usual": "Likely", "possible": "Possibly"}


def diagnosis_lines(diagnosis: Diagnosis, *, packages: bool = False) -> list[str]:
    out = [_HEADLINES[diagnosis.verdict]]
    shown = {""}
    for finding in diagnosis.findings:
        out += ["", *_field(_label(finding), f"{finding.cause} [{finding.id}]")]
        if finding.kind == "benign" and diagnosis.verdict != "benign":
            continue
        if finding.evidence not in shown:
            out += _field("Evidence", finding.evidence)
            shown.add(finding.evidence)
        out += _field("Next" if finding.id == "unrecognised" else "Fix", finding.fix)
        if finding.command not in finding.fix:
            out.append(f"Run:      {finding.command}")  # On one line, so that it can be pasted.
    for each in diagnosis.environments if packages else ():
        out += ["", *_packages(each)]
    return out


def fleet(answers: Mapping[str, Diagnosis | str]) -> list[str]:
    """Like hosts once, and those with something to fix last. Text says why a host has no answer."""
    from cudaup.report.table import heading

    groups = defaultdict(list)
    for name in sorted(answers, key=lambda name: (not _is_clear(answers[name]), name)):
        answer = answers[name]
        lines = wrap("", answer) if isinstance(answer, str) else diagnosis_lines(answer)
        groups[tuple(lines)].append(name)
    return [line for same, names in groups.items() for line in ("", *heading(names), *same)][1:]


def as_json(answers: Mapping[str, Diagnosis | str]) -> list[dict[str, object]]:
    return [
        {"name": name, **Diagnosis("unknown").as_json(), "error": answer}
        if isinstance(answer, str)
        else {"name": name, **answer.as_json(), "error": None}
        for name, answer in answers.items()
    ]


def _is_clear(answer: Diagnosis | str) -> bool:
    return isinstance(answer, Diagnosis) and not answer.findings


def _label(finding: Finding) -> str:
    if finding.id == "unrecognised":
        return "Unknown"
    return "Harmless" if finding.kind == "benign" else _LABELS[finding.confidence]


def _packages(binaries: Binaries) -> list[str]:
    from cudaup.report.table import table  # It is slow to import, and a log does not need it.

    if not binaries.packages:
        return wrap("", f"No package of {binaries.python} has GPU code.")
    rows = [
        (f"{each.name} {each.version}", each.cuda, each.cudnn, each.glibc, each.found, each.kernels)
        for each in binaries.packages
    ]
    header = ("Package", "CUDA", "cuDNN", "glibc", "Found", "Kernels")
    return [f"In {binaries.python}:", *table(rows, header, indent=2)]


def _field(label: str, text: str) -> list[str]:
    return wrap(f"{label}:".ljust(10), text)
