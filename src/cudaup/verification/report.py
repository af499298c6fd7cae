"""What the checks found on one host."""

import json
from dataclasses import asdict, dataclass, field
from typing import Literal

from cudaup.remote.py.checks.result import END, MARK
from cudaup.verification.binaries import Binaries

Status = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    detail: str
    """One line: what was found, what went wrong, or why the check did not run."""
    evidence: str = ""
    """For a failure, the end of what its process printed."""
    cause: str | None = None
    """The diagnosis's id for the cause, where the check knows it for certain."""
    cuda: str | None = None
    """The CUDA release that this part of the stack allows, is or has loaded."""
    libraries: tuple[str, ...] = ()
    """The real path of each NVIDIA library that its process had loaded."""
    seconds: float = field(default=0.0, compare=False)
    binaries: Binaries | None = None
    """What an environment's files say, for the check that read them."""


@dataclass(frozen=True)
class Report:
    checks: tuple[Check, ...]

    @property
    def failures(self) -> tuple[Check, ...]:
        return tuple(check for check in self.checks if check.status == "failed")

    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def computes(self) -> bool:
        """Whether a GPU was seen to compute. A report can be ok without that."""
        return self.ok and any(c.name == "kernel" and c.status == "passed" for c in self.checks)

    @property
    def cuda(self) -> dict[str, str]:
        """The several "CUDA versions" of a host, by the check that saw each."""
        return {check.name: check.cuda for check in self.checks if check.cuda}

    def as_json(self) -> dict[str, object]:
        checks = [{**asdict(c), "libraries": list(c.libraries)} for c in self.checks]
        for check in checks:
            if not check["binaries"]:
                del check["binaries"]
        return {"ok": self.ok, "computes": self.computes, "cuda": self.cuda, "checks": checks}


def parse(output: str) -> Report:
    """Read a host's answer, among whatever its login scripts print. One cut short fails."""
    checks, other = [], []
    whole = True
    for line in output.splitlines():
        if not line.startswith(MARK):
            other.append(line.strip())
            continue
        try:
            fields = json.loads(line.removeprefix(MARK))
            fields["libraries"] = tuple(fields.get("libraries", ()))
            fields["binaries"] = Binaries.of(fields["binaries"]) if fields.get("binaries") else None
            checks.append(Check(**fields))
        except (ValueError, TypeError, KeyError, AttributeError):
            whole = False
    if not (whole and checks and END in other):
        where = f"after the {checks[-1].name} check" if checks else "before any check"
        evidence = "\n".join([line for line in other if line][-20:])
        checks.append(Check("answer", "failed", f"the host's answer was cut off {where}", evidence))
    return Report(tuple(checks))
