"""Weighs the rules against what a log or a report shows."""

from __future__ import annotations

import io
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO, TextIO

from cudaup.catalog import Catalog
from cudaup.diagnose import reason, rulebook
from cudaup.diagnose.findings import Confidence, Diagnosis, Finding
from cudaup.diagnose.rulebook import CONFIDENCES, Rule
from cudaup.diagnose.scan import Hit, scan, tidy
from cudaup.errors import BadInput

if TYPE_CHECKING:
    from cudaup.verification import Check, Report

_SAMPLE = 1 << 16


def from_text(text: str, catalog: Catalog) -> Diagnosis:
    """Diagnose a command's output. No output is no evidence: the verdict is unknown."""
    return _Clues.of(io.StringIO(text), catalog).diagnosis()


def from_stream(binary_file: BinaryIO, catalog: Catalog) -> Diagnosis:
    """Diagnose a log of any size. Raises BadInput if it is empty or is not text."""
    log = _TextLog(binary_file, encoding="utf-8-sig", errors="replace")
    try:
        return _Clues.of(log, catalog).diagnosis()
    finally:
        log.detach()


def from_report(report: Report, catalog: Catalog) -> Diagnosis:
    """Diagnose each failed check, lowest layer first."""
    if report.ok:
        return Diagnosis("benign" if report.computes else "unknown")
    findings: dict[str, Finding] = {}
    every = (finding for check in report.failures for finding in _of_check(check, catalog))
    for finding in sorted(every, key=lambda finding: finding.confidence == "possible"):
        findings.setdefault(finding.id, finding)
    return _conclude(list(findings.values()), healthy=False)


def _of_check(check: Check, catalog: Catalog) -> list[Finding]:
    clues = _Clues.of(io.StringIO(f"{check.detail}\n{check.evidence}"), catalog)
    found = [finding for finding in clues.findings() if finding.kind != "benign"]
    seen = Hit(" ".join([f"{check.name}:", *tidy(check.detail).split()]), {})
    if rule := rulebook.load().rules.get(check.cause or ""):
        # The check saw the machine itself: what it names stands, unless its log shows the root.
        others = [finding for finding in found if finding.id != rule.id]
        return _roots([clues.finding(rule, "certain", seen), *others])
    if found:
        return found
    cause = f"The {check.name} check failed, for a reason that no rule covers."
    fix = "`cudaup verify --json` has what the check printed."
    return [Finding(f"{check.name}-failed", "fault", cause, fix, seen.evidence, "possible")]


class _TextLog(io.TextIOWrapper):
    """A log that is refused on its first read if there is no text in it."""

    begun = False

    def read(self, size: int | None = -1, /) -> str:
        text = super().read(size)
        if not self.begun:
            self.begun = True
            # NULs alone prove nothing: a crash leaves them in a log, and UTF-16 is half NULs.
            sample = text.replace("\0", "")[:_SAMPLE]
            odd = sum(char == "\ufffd" or char < "\b" for char in sample)
            if odd > len(sample) / 8 or (text and not sample):
                raise BadInput("The log is not text. If it is compressed, unpack it first.")
            if not sample.strip():
                raise BadInput("The log is empty. Errors go to stderr: capture them with 2>&1.")
        return text


@dataclass(frozen=True)
class _Clues:
    hits: Mapping[str, Hit]
    """By term: a pattern's source, or `@fact`."""
    values: Mapping[str, str]

    @classmethod
    def of(cls, log: TextIO, catalog: Catalog) -> _Clues:
        book = rulebook.load()
        hits = scan(log, book.patterns)
        values: dict[str, str] = {}
        for fact, sources in book.facts.items():
            for hit in (hits[source] for source in sources if source in hits):
                hits.setdefault(fact, hit)
                values = {**hit.values, **values}
        values = reason.complete(values, catalog)
        hits |= {f"@{fact}": Hit("", {}) for fact in reason.deduce(values, catalog)}
        return cls(hits, values)

    def diagnosis(self) -> Diagnosis:
        findings = self.findings()
        shows_health = bool(findings or self.hits.keys() & {"@gpu-works", "@something-works"})
        return _conclude(findings, healthy=shows_health and "@crash" not in self.hits)

    def findings(self) -> list[Finding]:
        found = []
        for rule in rulebook.load().rules.values():
            for sign in rule.signs:
                if all(self._holds(term) for term in sign.terms):
                    found.append(self.finding(rule, sign.confidence, self.hits[sign.terms[0]]))
                    break
        found.sort(key=lambda each: (each.kind == "benign", CONFIDENCES.index(each.confidence)))
        return _roots(found)

    def finding(self, rule: Rule, confidence: Confidence, hit: Hit) -> Finding:
        values = {**self.values, **hit.values}
        cause, fix = _fill_in(rule.cause, values), _fill_in(rule.fix, values)
        return Finding(rule.id, rule.kind, cause, fix, hit.evidence, confidence)

    def _holds(self, term: str) -> bool:
        return (term.removeprefix("!") in self.hits) != term.startswith("!")


def _fill_in(wordings: tuple[str, ...], values: Mapping[str, str]) -> str:
    for wording in wordings[:-1]:
        with suppress(KeyError):
            return wording.format_map(values)
    return wordings[-1]


def _roots(findings: list[Finding]) -> list[Finding]:
    """Drop the symptoms of other findings, and guesses once a cause is certain."""
    rules = rulebook.load().rules
    firm = [finding for finding in findings if finding.confidence in ("certain", "likely")]
    symptoms = {id for finding in firm for id in rules[finding.id].explains}
    roots = [finding for finding in findings if finding.id not in symptoms]
    if any(root.confidence == "certain" and root.kind != "benign" for root in roots):
        return [root for root in roots if root.confidence == "certain"]
    return roots


def _conclude(findings: list[Finding], *, healthy: bool) -> Diagnosis:
    if not findings or findings[0].kind == "benign":
        return Diagnosis("benign" if healthy else "unknown", tuple(findings))
    first = findings[0]
    return Diagnosis("unknown" if first.confidence == "possible" else first.kind, tuple(findings))
