"""A diagnosis and its findings."""

from dataclasses import asdict, dataclass
from typing import Literal

from cudaup.verification.binaries import Binaries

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
    layer: str = ""
    """Where in the stack it is: one of `rulebook.LAYERS`."""
    package: str = ""
    """The one at fault, where an environment was read."""
    command: str = ""
    """A shell command that carries the fix out, where one follows from the evidence."""

    @property
    def is_firm(self) -> bool:
        """Whether there is evidence for this very cause, and not only for its symptom."""
        return self.confidence in ("certain", "likely")


@dataclass(frozen=True)
class Diagnosis:
    verdict: Kind | Literal["unknown"]
    findings: tuple[Finding, ...] = ()
    """Likeliest first. Under an unknown verdict they are only leads and harmless noise."""
    environments: tuple[Binaries, ...] = ()
    """Those that were read."""

    @property
    def has_problems(self) -> bool:
        """Whether anything but harmless notices was found, even if its cause is unknown."""
        return any(each.kind != "benign" for each in self.findings)

    def as_json(self) -> dict[str, object]:
        read = [
            {"python": each.python, "packages": [asdict(package) for package in each.packages]}
            for each in self.environments
        ]
        findings = [asdict(each) for each in self.findings]
        document: dict[str, object] = {"verdict": self.verdict, "findings": findings}
        return {**document, "environments": read} if read else document
