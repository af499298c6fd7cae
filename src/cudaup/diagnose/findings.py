"""A diagnosis and its findings."""

from dataclasses import asdict, dataclass
from typing import Literal

Kind = Literal["fault", "benign", "not-install"]
Confidence = Literal["certain", "likely", "usual", "possible"]
"""The log says so; its clues point there; the commonest cause of its symptom; a lead."""


@dataclass(frozen=True)
class Finding:
    id: str
    kind: Kind
    cause: str
    fix: str
    evidence: str
    confidence: Confidence = "certain"


@dataclass(frozen=True)
class Diagnosis:
    verdict: Kind | Literal["unknown"]
    findings: tuple[Finding, ...] = ()
    """Likeliest first. Under an unknown verdict they are only leads and harmless noise."""

    def as_json(self) -> dict[str, object]:
        return {"verdict": self.verdict, "findings": [asdict(each) for each in self.findings]}
