"""A Diagnosis as lines that fit the terminal."""

from cudaup.diagnose import Diagnosis
from cudaup.lines import wrap

_HEADLINES = {
    "fault": "Found a fault.",
    "not-install": "The installation is not at fault.",
    "benign": "No fault found.",
    "unknown": "Cause unknown. `cudaup verify` tests each layer in turn.",
}
_LABELS = {"certain": "Cause", "likely": "Likely", "usual": "Likely", "possible": "Possibly"}


def diagnosis_lines(diagnosis: Diagnosis) -> list[str]:
    out = [_HEADLINES[diagnosis.verdict]]
    shown = set()
    for finding in diagnosis.findings:
        harmless = finding.kind == "benign"
        label = "Harmless" if harmless else _LABELS[finding.confidence]
        out += ["", *_field(label, f"{finding.cause} [{finding.id}]")]
        if harmless and diagnosis.verdict != "benign":
            continue
        if finding.evidence not in shown:
            out += _field("Evidence", finding.evidence)
            shown.add(finding.evidence)
        out += _field("Fix", finding.fix)
    return out


def _field(label: str, text: str) -> list[str]:
    return wrap(f"{label}:".ljust(10), text)
