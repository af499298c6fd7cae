"""What to verify, and the shell script that carries the checks to a host."""

import json
import shlex
from dataclasses import asdict, dataclass
from importlib.resources import files

from cudaup.remote.py.checks.result import END, FAILED, MARK


@dataclass(frozen=True)
class Target:
    """With no environments and no `cuda_home`, the checks find what the host has themselves."""

    prefix: str = "/opt/cudaup"
    environments: tuple[tuple[str, str], ...] = ()
    """Each framework that must be there, as "torch" or "torch@NAME", and its interpreter."""
    imports: tuple[tuple[str, tuple[str, ...], tuple[str, ...]], ...] = ()
    """For each "packages@NAME" of those: its modules, and those of them that must load cuBLAS."""
    pythons: tuple[str, ...] = ()
    """Further Pythons, in which whichever frameworks are installed get checked."""
    cuda_home: str | None = None
    toolkits: tuple[tuple[str, str], ...] = ()
    """The release and home of each toolkit besides that one."""
    components: tuple[str, ...] = ()
    """Those that cudaup has set up in the prefix. "nccl" is also looked for elsewhere."""
    container_image: str | None = None
    shell: bool = False
    """Whether a new login shell must have nvcc and CUDA_HOME."""
    gpu_optional: bool = False
    """Whether a missing GPU skips the checks that need one, instead of failing."""
    reboot_pending: bool = False
    capabilities: tuple[int, ...] = ()
    """Of GPUs that need not be there, for which packages must have kernels too: 86 is 8.6."""
    only_binaries: bool = False
    """Whether to read the environments' files, and neither import nor use a GPU."""
    deep: bool = False
    """Whether to measure each idle GPU's memory, bandwidth and matrix speed."""
    interpreters: tuple[str, ...] = ()
    """Pythons that can run the checks where the system has none."""
    deadline: float | None = None
    """Seconds that any one check may take. None gives each check a default that suits it."""


SYSTEM_PYTHONS = ("/usr/bin/python3", "python3", "/usr/libexec/platform-python")
SUITABLE = "import sys, ctypes, json, subprocess, tempfile; sys.exit(sys.version_info < (3, 6, 1))"
NO_PYTHON = {
    "name": "python",
    "status": FAILED,
    "detail": "nothing was checked: the host has no Python 3.6 or later with ctypes",
}


def script(target: Target) -> str:
    """POSIX sh for the host's standard input. It needs no root and leaves no file."""
    sources = {
        file.name.removesuffix(".py"): file.read_text(encoding="utf-8")
        for file in sorted(files("cudaup.remote.py.checks").iterdir(), key=lambda file: file.name)
        if file.name.endswith(".py")
    }
    job = json.dumps({"sources": sources, "call": "main.verify", "arguments": asdict(target)})
    own = [path for name, path in target.environments if not name.startswith("julia")]
    pythons = [*SYSTEM_PYTHONS, *target.interpreters, *own, *target.pythons]
    # The braces make sh read everything before it starts, so half a script runs nothing.
    # The locale gives errors in English, and lets Python 3.6 open paths that are not ASCII.
    return f"""{{
LC_ALL=C.UTF-8; export LC_ALL
for python in {shlex.join(pythons)}; do
    "$python" -IBS -c {shlex.quote(SUITABLE)} </dev/null >/dev/null 2>&1 || continue
    printf '%s' {shlex.quote(job)} | "$python" -IBS -c {shlex.quote(sources["boot"])}
    exit 0
done
printf '\\n%s\\n' {shlex.join([MARK + json.dumps(NO_PYTHON), END])}
}}
"""
