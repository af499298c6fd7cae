"""Diagnosis of this machine, without pyinfra."""

import subprocess

from cudaup import catalog, diagnose, facts, verification
from cudaup.model.request import Request


def diagnosis(
    request: Request, pythons: tuple[str, ...], log: diagnose.Clues | None
) -> diagnose.Diagnosis:
    host = facts.local(catalog.load(), request.prefix)
    return diagnose.examine(host, request, pythons, log, _verify, catalog.load())


def _verify(target: verification.Target) -> verification.Report:
    script = verification.script(target)
    run = subprocess.run(["sh"], input=script, capture_output=True, text=True, errors="replace")
    return verification.parse(run.stderr + run.stdout)
