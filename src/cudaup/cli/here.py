"""Verification of this machine, without pyinfra."""

import subprocess
from dataclasses import replace

from cudaup import catalog, facts, verification
from cudaup.model.request import Request
from cudaup.plan.target import integrity_checks, require_installed, target_for


def report(request: Request, pythons: tuple[str, ...]) -> verification.Report:
    found = facts.local(catalog.load(), request.prefix)
    require_installed(found, request)
    script = verification.script(
        replace(target_for(found, request, found.installed), pythons=pythons)
    )
    run = subprocess.run(["sh"], input=script, capture_output=True, text=True, errors="replace")
    checks = verification.parse(run.stderr + run.stdout).checks
    return verification.Report((*checks, *integrity_checks(found)))
