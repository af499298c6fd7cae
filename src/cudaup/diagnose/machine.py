"""Diagnoses a host: its driver by the facts, its environments by their files, the rest by trial."""

import io
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace

from cudaup import facts
from cudaup.catalog import Catalog
from cudaup.diagnose import remedies, rulebook
from cudaup.diagnose.findings import Diagnosis, Finding
from cudaup.diagnose.logfile import tidy
from cudaup.diagnose.rank import Clues, conclude, roots
from cudaup.diagnose.scan import Hit
from cudaup.errors import BadInput
from cudaup.model.host import Host
from cudaup.model.request import Request
from cudaup.verification import Check, Report, Target

# The faults that a log can show too go by the same id.
_IDS = {
    "module-mismatch": "driver-library-mismatch",
    "no-module": "no-module-for-kernel",
    "open-driver": "gpu-claimed-by-other-driver",
    "fabric-manager": "fabric-manager-not-running",
    "interrupted-transaction": "packages-half-installed",
}
_DRIVER_CHECKS = ("gpu", "module", "next-boot", "driver")


def examine(
    host: Host,
    request: Request,
    pythons: tuple[str, ...],
    log: Clues | None,
    verify: Callable[[Target], Report],
    catalog: Catalog,
) -> Diagnosis:
    """Read the environments first, which is quick. Then compute, if that can tell any more."""
    from cudaup.plan import target as targets  # Reading a log needs no planner.

    targets.require_installed(host, request)
    target = replace(targets.target_for(host, request, host.installed), pythons=pythons)
    integrity = targets.integrity_checks(host)
    if pythons or request.gpu or log:
        gpus = (request.gpu,) if request.gpu else host.machine.gpus
        capabilities = tuple(int(str(g.capability).replace(".", "")) for g in gpus if g.known)
        report = verify(replace(target, only_binaries=True, capabilities=capabilities))
        for check in report.failures:
            if check.name.startswith("python") and pythons:
                raise BadInput(f"--python must name an interpreter that runs: {check.detail}.")
        # A card that was only named has nothing to do with this host's driver.
        diagnosis = from_report(
            Report((*report.checks, *integrity)), catalog, None if request.gpu else host
        )
        if log:
            return _with_log(diagnosis, log, catalog)
        if diagnosis.findings or request.gpu or not (host.machine.gpus or host.machine.driver):
            return diagnosis if diagnosis.findings else replace(diagnosis, verdict="benign")
    return from_report(Report((*verify(target).checks, *integrity)), catalog, host)


def explain(check: Check, host: Host, catalog: Catalog) -> str:
    """What is wrong, by one failed check, and the fix if it is known. Other faults stay out."""
    # The check sees only that the module is not loaded. The facts may know who has to act.
    manual = [fault for fault in facts.faults(host) if not fault.repair]
    if check.name == "module" and manual:
        return f"{manual[0].text}. {manual[0].fix}"
    detail = check.detail.rstrip(".") + "."
    diagnosis = from_report(
        Report((check,)), catalog, host if check.name in _DRIVER_CHECKS else None
    )
    if diagnosis.verdict != "fault":
        return detail
    first = diagnosis.findings[0]
    command = "" if first.command in first.fix else f" Run `{first.command}`."
    return f"{detail} {first.fix}{command}"


def from_report(report: Report, catalog: Catalog, host: Host | None = None) -> Diagnosis:
    """Diagnose the host's faults and each failed check, lowest layer first."""
    faults = list(_of_host(host)) if host else []
    read = tuple(check.binaries for check in report.checks if check.binaries)
    problems = [finding for each in read for finding in remedies.findings(each, catalog)]
    below: list[Finding] = []
    above: list[Finding] = []
    for check in (check for check in report.failures if not check.binaries):
        of_driver = check.name in _DRIVER_CHECKS
        explained = faults if of_driver else problems
        found = [
            finding
            for finding in _of_check(check, catalog)
            if not explained or finding.is_firm
            if all(finding.id != other.id for other in explained)
        ]
        (below if of_driver else above).extend(found)
    # The kernel's log may say why a module is not loaded. Other faults are their own reason.
    unloaded = [each for each in faults if each.id == "module-not-loaded"]
    every = [*(each for each in faults if each not in unloaded), *below, *unloaded, *problems]
    findings: dict[tuple[str, str], Finding] = {}
    for finding in sorted([*every, *above], key=lambda each: each.confidence == "possible"):
        findings.setdefault((finding.id, finding.package and finding.command), finding)
    noted = (check for check in report.checks if check.status == "passed" and check.cause)
    harmless = (finding for check in noted for finding in _of_check(check, catalog))
    diagnosis = conclude([*findings.values(), *harmless], healthy=report.computes)
    return replace(diagnosis, environments=read)


def _of_host(host: Host) -> Iterator[Finding]:
    for fault in facts.faults(host):
        cause = f"{fault.text[0].upper()}{fault.text[1:]}."
        command = fault.fix.split("`")[1] if fault.repair and "`" in fault.fix else ""
        id = _IDS.get(fault.code, fault.code)
        yield Finding(id, "fault", cause, fault.fix, "", layer="driver", command=command)


def _of_check(check: Check, catalog: Catalog) -> list[Finding]:
    clues = Clues.of(io.StringIO(f"{check.detail}\n{check.evidence}"), catalog)
    found = [finding for finding in clues.findings() if finding.kind != "benign"]
    seen = Hit(" ".join([f"{check.name}:", *tidy(check.detail).split()]), {})
    if rule := rulebook.load().rules.get(check.cause or ""):
        # The check saw the machine itself: what it names stands, unless its log shows the root.
        others = [finding for finding in found if finding.id != rule.id]
        return roots([clues.finding(rule, "certain", seen), *others])
    if found:
        return found
    cause = f"The {check.name} check failed, for a reason that no rule covers."
    fix = "`cudaup verify --json` has what the check printed."
    return [Finding(f"{check.name}-failed", "fault", cause, fix, seen.evidence, "possible")]


def _with_log(found: Diagnosis, log: Clues, catalog: Catalog) -> Diagnosis:
    """What the host shows takes the place of the log's guesses, and of the same cause in it."""
    in_log = log.diagnosis()
    ids = {each.id for each in in_log.findings}
    latent = (
        f for each in found.environments for f in remedies.findings(each, catalog, latent=True)
    )
    known = [*_off_the_path(found, log), *found.findings, *(f for f in latent if f.id in ids)]
    if not known:
        return replace(in_log, environments=found.environments)
    rules = rulebook.load().rules
    symptoms = {id for each in known if each.id in rules for id in rules[each.id].explains}
    symptoms |= {each.id for each in known}
    # What the log bears out comes first, then what only it shows, then what it does not mention.
    borne_out = [
        each
        for each in known
        if each.id in ids or (each.id in rules and ids & set(rules[each.id].explains))
    ]
    firm = [each for each in in_log.findings if each.is_firm]
    own = [each for each in firm if each.id not in symptoms and each.kind != "benign"]
    findings = [*borne_out, *own, *(each for each in known if each not in borne_out)]
    return replace(conclude(findings, healthy=False), environments=found.environments)


def _off_the_path(found: Diagnosis, log: Clues) -> Iterator[Finding]:
    """The library that a log misses may be in the environment, where only torch would look."""
    rule, library = rulebook.load().rules["library-off-path"], log.values.get("library", "")
    for each in found.environments:
        if library in each.libraries:
            folders = ":".join(dict.fromkeys([each.libraries[library], *each.libraries.values()]))
            command = f"export LD_LIBRARY_PATH={shlex.quote(folders)}"
            command += '"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"'
            hit = Hit(log.hits["@missing-library"].evidence, {"folder": each.libraries[library]})
            yield replace(log.finding(rule, "certain", hit), command=command)
