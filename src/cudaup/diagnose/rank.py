"""Weighs the rules against what a log shows."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import BinaryIO, TextIO

from cudaup.catalog import Catalog
from cudaup.diagnose import reason, rulebook
from cudaup.diagnose.findings import Confidence, Diagnosis, Finding
from cudaup.diagnose.logfile import TextLog
from cudaup.diagnose.rulebook import CONFIDENCES, Rule
from cudaup.diagnose.scan import ERROR, Hit, scan


def from_text(text: str, catalog: Catalog) -> Diagnosis:
    """Diagnose a command's output. No output is no evidence: the verdict is unknown."""
    return Clues.of(io.StringIO(text), catalog).diagnosis()


@dataclass(frozen=True)
class Clues:
    """What a log says that any rule can use."""

    hits: Mapping[str, Hit]
    """By term: a pattern's source, or `@fact`."""
    values: Mapping[str, str]

    @classmethod
    def of_file(cls, binary_file: BinaryIO, catalog: Catalog) -> Clues:
        """Read a log of any size. Raises BadInput if it is empty or is not text."""
        log = TextLog(binary_file, encoding="utf-8-sig", errors="replace")
        try:
            return cls.of(log, catalog)
        finally:
            log.detach()

    @classmethod
    def of(cls, log: TextIO, catalog: Catalog) -> Clues:
        book = rulebook.load()
        hits = scan(log, book)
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
        diagnosis = conclude(findings, healthy=shows_health and "@crash" not in self.hits)
        guesses = [each for each in findings if each.kind != "benign"]
        noise = findings[len(guesses) :]
        error = self.hits[ERROR].evidence if ERROR in self.hits else None
        if any(each.evidence == error for each in noise):
            error = None
        if diagnosis.verdict == "benign" and (error or "@gpu-works" not in self.hits):
            # The same notices also come before a failure that leaves no known message.
            return Diagnosis("benign", tuple(replace(each, confidence="likely") for each in noise))
        if diagnosis.verdict == "unknown" and error:
            return Diagnosis("unknown", (*guesses, _lead(error), *noise))
        return diagnosis

    def findings(self) -> list[Finding]:
        found = []
        for rule in rulebook.load().rules.values():
            for sign in rule.signs:
                if sign.terms[0] in self.hits and all(map(self._holds, sign.terms)):
                    found.append(self.finding(rule, sign.confidence, self.hits[sign.terms[0]]))
                    break
        found.sort(key=lambda each: (each.kind == "benign", CONFIDENCES.index(each.confidence)))
        return roots(found)

    def finding(self, rule: Rule, confidence: Confidence, hit: Hit) -> Finding:
        values = {**self.values, **hit.values}
        cause, fix = _fill_in(rule.cause, values), _fill_in(rule.fix, values)
        return Finding(rule.id, rule.kind, cause, fix, hit.evidence, confidence, rule.layer)

    def _holds(self, term: str) -> bool:
        return (term.removeprefix("!") in self.hits) != term.startswith("!")


def _lead(line: str) -> Finding:
    """With no cause to name, give the line that decides, its layer and the next step."""
    leads = rulebook.load().leads
    layer = next(name for name in leads if re.search(leads[name].words, line.lower()))
    cause = f"No rule covers this error, which comes from {leads[layer].title}."
    return Finding("unrecognised", "fault", cause, leads[layer].next, line, "possible", layer)


def _fill_in(wordings: tuple[str, ...], values: Mapping[str, str]) -> str:
    for wording in wordings[:-1]:
        with suppress(KeyError):
            return wording.format_map(values)
    return wordings[-1]


def roots(findings: list[Finding]) -> list[Finding]:
    """Drop the symptoms of other findings, and the guesses that a firm cause makes needless."""
    rules = rulebook.load().rules
    firm = [each.id for each in findings if each.is_firm]
    symptoms = {symptom for id in firm if id in rules for symptom in rules[id].explains}
    rest = [finding for finding in findings if finding.id not in symptoms]
    causes = [each for each in rest if each.is_firm and each.kind != "benign"]
    if any(each.confidence == "certain" for each in causes):
        return [each for each in rest if each.confidence == "certain"]
    if causes:  # Another reading of the same line is still worth giving.
        lines = {each.evidence for each in causes}
        return [each for each in rest if each.confidence != "possible" or each.evidence in lines]
    return rest


def conclude(findings: list[Finding], *, healthy: bool) -> Diagnosis:
    if not findings or findings[0].kind == "benign":
        return Diagnosis("benign" if healthy else "unknown", tuple(findings))
    first = findings[0]
    return Diagnosis("unknown" if first.confidence == "possible" else first.kind, tuple(findings))
