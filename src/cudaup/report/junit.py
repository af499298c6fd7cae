"""Reports as JUnit XML: a suite per host, a case per check."""

import re
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from cudaup.verification.report import Check, Report

# XML cannot hold these even as references, and logs are full of the escape character.
FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit(reports: Mapping[str, Report]) -> str:
    everything = [check for report in reports.values() for check in report.checks]
    root = Element("testsuites", _totals("cudaup verify", everything))
    for host, report in reports.items():
        suite = SubElement(root, "testsuite", _totals(host, report.checks))
        for check in report.checks:
            time = f"{check.seconds:.3f}"
            case = SubElement(suite, "testcase", classname=host, name=check.name, time=time)
            if check.status == "failed":
                kind = check.cause or "failed"
                SubElement(case, "failure", message=check.detail, type=kind).text = check.evidence
            elif check.status == "skipped":
                SubElement(case, "skipped", message=check.detail)
            else:
                SubElement(case, "system-out").text = check.detail
    indent(root)
    body = FORBIDDEN.sub("?", tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'


def _totals(name: str, checks: Sequence[Check]) -> dict[str, str]:
    return {
        "name": name,
        "tests": str(len(checks)),
        "failures": str(sum(check.status == "failed" for check in checks)),
        "skipped": str(sum(check.status == "skipped" for check in checks)),
        "time": f"{sum(check.seconds for check in checks):.3f}",
    }
