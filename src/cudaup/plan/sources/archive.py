"""NVIDIA's redistributable archives, and for older and newer CUDA its runfiles."""

from dataclasses import dataclass, replace

from packaging.version import Version

from cudaup.errors import Conflict
from cudaup.plan.context import PlanContext
from cudaup.plan.sources import Location
from cudaup.plan.steps import LockRequest, Step, sh

RUNFILE_MB, CUDNN_MB = 3000, 600


@dataclass(frozen=True)
class Download:
    digest: str
    megabytes: int
    url: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def toolkit(context: PlanContext) -> Location:
    cuda = context.stack.cuda.version
    row = context.catalog.table("archives")["cuda"].get(cuda, {})
    files = downloads(context, f"CUDA {cuda}", row.get(context.host.machine.arch))
    home = context.store(f"cuda-{cuda}", [file.digest for file in files])
    needs: list[str] = []
    if files[0].name.endswith(".tar.xz"):
        kind, unpack = "archives", unpacking(files, home)
    else:
        option, needs = _installer(context)
        kind, unpack = "runfile", [sh("run_runfile", files[0].name, option, home)]
    proof = (f"{home}/bin/nvcc", f"{home}/lib64/libcudart.so")
    title = f"Install CUDA {cuda} from NVIDIA's {kind}"
    step = build(context, "toolkit", title, files, home, unpack, proof, RUNFILE_MB)
    step = replace(step, actions=(*needs, *step.actions), checks=(*needs, *step.checks))
    return Location(home, (f"{home}/lib64",), (step,))


def _installer(context: PlanContext) -> tuple[str, list[str]]:
    """The option that tells a runfile where to install, and commands that see to its needs."""
    if Version(context.stack.cuda.version) < Version("10.1"):
        return "--toolkitpath", ["require_perl"]
    # From 2.14 on the library has another soname.
    bootstrap_tool = 'conda_create "$work/libxml2" "libxml2<2.14"'
    lacking = "libxml2" not in context.host.programs
    return "--installpath", ["require_installer_log", *([bootstrap_tool] if lacking else [])]


def cudnn(context: PlanContext) -> Location:
    assert context.stack.cudnn
    cuda, version = context.stack.cuda.version, context.stack.cudnn.version
    row = (
        context.catalog.table("archives")["cudnn"]
        .get(version, {})
        .get(context.host.machine.arch, {})
    )
    files = downloads(context, f"cuDNN {version}", row.get(cuda) or row.get(cuda.split(".")[0]))
    home = context.store(f"cudnn-{version}", files[0].digest)
    title = f"Install cuDNN {version} from NVIDIA's archive"
    proof = (f"{home}/lib64/libcudnn.so.*",)
    step = build(context, "cudnn", title, files, home, unpacking(files, home), proof, CUDNN_MB)
    return Location("", (f"{home}/lib64",), (step,), cudnn=home)


def downloads(context: PlanContext, what: str, lines: str | None) -> list[Download]:
    if not lines:
        raise Conflict(
            f"The catalog has no hash for an archive of {what} on {context.host.machine.arch}, "
            "and cudaup uses no download that it cannot check. Take another cuda_source."
        )
    rows = (line.split() for line in lines.strip().splitlines())
    return [Download(digest, int(size), context.url(path)) for digest, size, path in rows]


def unpacking(files: list[Download], home: str) -> list[str]:
    return [sh("unpack", home, *(file.name for file in files))]


def build(
    context: PlanContext,
    step_id: str,
    title: str,
    files: list[Download],
    home: str,
    commands: list[str],
    proof: tuple[str, ...],
    usual_mb: int,
) -> Step:
    fetch = [sh("download", file.url, file.digest) for file in files]
    if files[0].name.endswith(".xz") and "xz" not in context.host.programs:
        fetch.append("bootstrap_tool xz")
    return Step(
        step_id,
        title,
        (*fetch, sh("begin_build", home), *commands, sh("end_build", home, *proof)),
        done=home in context.host.built,
        checks=tuple(fetch),
        download_mb=sum(file.megabytes for file in files) or usual_mb,
        lock_request=LockRequest(
            "archives", step_id, tuple(f"{file.name} 0 {file.digest}" for file in files)
        ),
    )
