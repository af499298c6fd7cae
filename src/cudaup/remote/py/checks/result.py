"""A check's outcome, and how it travels from a probe to `main` and on to the controller."""

import json
import os
import sys
from typing import Any, Callable, Dict, Iterator, NamedTuple, Optional, Sequence

MARK = "cudaup-check "
END = "cudaup-verify-end"
PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"

NVIDIA_LIBRARIES = (
    *("libcuda.", "libcudart", "libcublas", "libcudnn", "libcufft", "libcurand", "libcusolver"),
    *("libcusparse", "libnvJitLink", "libnvrtc.", "libnccl", "libnvinfer", "libnvidia-ml"),
)


class Result(NamedTuple):
    status: str
    detail: str
    cause: Optional[str] = None
    cuda: Optional[str] = None
    libraries: Sequence[str] = ()
    evidence: str = ""
    seconds: float = 0.0
    binaries: Any = None  # what an environment's files say
    facts: Any = None  # for later checks; stays on the host

    def fact(self, name: str) -> Any:
        return (self.facts or {}).get(name)


class Failure(Exception):
    """Raised in a probe to fail the check under way."""

    def __init__(self, detail: str, cause: Optional[str] = None, facts: Any = None) -> None:
        super().__init__(detail)
        self.cause = cause
        self.facts = facts


def skipped(reason: str) -> Result:
    return Result(SKIPPED, reason)


def say(line: str) -> None:
    """On a line of its own, whatever a library left unfinished."""
    sys.stdout.write(f"\n{line}\n")
    sys.stdout.flush()


def doing(step: str) -> None:
    """Leave word of what comes next, in case it hangs or crashes."""
    say(MARK + json.dumps({"doing": step}))


def mapped() -> Sequence[str]:
    """The NVIDIA libraries in this process, by their real paths."""
    with open("/proc/self/maps", "rb") as maps:
        paths = {os.fsdecode(line.rstrip(b"\n").split(None, 5)[-1]) for line in maps}
    return sorted(path for path in paths if os.path.basename(path).startswith(NVIDIA_LIBRARIES))


def serve(probe: Callable[..., Iterator[Result]], arguments: Dict[str, Any]) -> None:
    """Run a probe in this process, and report each result as it comes."""
    # Frameworks and the driver keep caches under HOME. Python has by now found the user's packages.
    os.environ["HOME"] = os.environ["TMPDIR"]

    def report(result: Result) -> None:
        say(MARK + json.dumps(result._replace(libraries=mapped())._asdict()))

    try:
        for result in probe(**arguments):
            report(result)
    except Failure as failure:
        report(Result(FAILED, str(failure), failure.cause, facts=failure.facts))
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        sys.stderr.flush()
        lines = [line for line in str(error).splitlines() if line.strip()]
        report(Result(FAILED, f"{type(error).__name__}: {''.join(lines[:1])[:400]}"))
