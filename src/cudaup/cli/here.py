"""Verification of this machine, without pyinfra."""

import subprocess

from cudaup import catalog, facts, verification
from cudaup.model.request import Request
from cudaup.plan.target import require_installed, target_for


def report(request: Request, pythons: tuple[str, ...]) -> verification.Report:
    found = facts.local(catalog.load(), request.prefix)
    require_installed(found, request)
    script = verification.script(target_for(found, request, verification.Target(pythons=pythons)))
    run = subprocess.run(["sh"], input=script, capture_output=True, text=True, errors="replace")
    return verification.parse(run.stderr + run.stdout)
