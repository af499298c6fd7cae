"""Turns a failed script or check into one sentence of cause and one of consequence."""

import re

from cudaup.catalog import Catalog
from cudaup.errors import CudaupError
from cudaup.model.host import Host
from cudaup.runner.events import Transcript
from cudaup.verification import Report

RESUME = "Run again to resume."


def of_script(
    transcript: Transcript, title: str | None, changed_earlier: bool, catalog: Catalog
) -> CudaupError:
    """Explain a failed script. `title` is that of the step that failed, if one had started."""
    cause = next(iter(transcript.causes), None) or _diagnosed(transcript.log, catalog)
    if not transcript.begun:
        advice = "" if cause else " Fix that first."
        ending = RESUME if changed_earlier else f"Nothing was changed.{advice}"
        return CudaupError(f"{cause or _first_error(transcript.log)} {ending}")
    endings = {None: RESUME, True: "Rolled back.", False: "The rollback failed too."}
    failed = f'"{title}" failed. ' if title else ""
    cause = cause or _first_error(transcript.log)
    return CudaupError(f"{failed}{cause} {endings[transcript.recovered]}")


def of_report(report: Report, host: Host, catalog: Catalog) -> str:
    from cudaup import diagnose  # Only a run that fails needs it.

    check = report.failures[0]
    return f"The {check.name} check failed: {diagnose.explain(check, host, catalog)}"


def _diagnosed(log: list[str], catalog: Catalog) -> str | None:
    from cudaup import diagnose

    diagnosis = diagnose.from_text("\n".join(log[-30:]).strip() or "-", catalog)
    if diagnosis.verdict != "fault":
        return None
    return f"{diagnosis.findings[0].cause} {diagnosis.findings[0].fix}"


def _first_error(log: list[str]) -> str:
    """Find a tool's first error message, with the lines indented under it."""
    pattern = r"(?im)^(E: |(\S+ )?(error|critical)\b).*(\n .*){0,2}"
    error = re.search(pattern, "\n".join(log[-30:]))
    if words := " ".join([error[0]] if error else log[-1:]).split():
        return " ".join(words).rstrip(".") + "."
    return "The command produced no output; the connection may have dropped."
