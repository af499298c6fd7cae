"""NVIDIA's redistributable archives, and for older and newer CUDA its runfiles."""

from packaging.version import Version

from cudaup.catalog.archives import Archive
from cudaup.errors import Conflict, Reason
from cudaup.plan.actions import Action, Call, Conda, Download, Tool, call, sh
from cudaup.plan.context import PlanContext
from cudaup.plan.sources import Location
from cudaup.plan.steps import LockRequest, Step

RUNFILE_MB, CUDNN_MB = 3000, 600


def toolkit(context: PlanContext, label: str) -> Location:
    cuda = context.stack.cuda.version
    archives = context.catalog.archives.cuda(cuda, context.host.machine.arch)
    files = downloads(context, f"CUDA {cuda}", archives)
    home = context.folder(f"cuda-{cuda}", [file.digest for file in files])
    needs: list[Action] = []
    if files[0].name.endswith(".tar.xz"):
        kind, unpack = "archives", unpacking(files, home)
    else:
        option, needs = _installer(context)
        does = f"sh {files[0].name} --silent --toolkit --override {option}={home}  # not as root"
        kind, unpack = "runfile", call("run_runfile", files[0].name, option, home, does=does)
    required = (f"{home}/bin/nvcc", f"{home}/lib64/libcudart.so")
    title = f"Install CUDA {context.stack.cuda.patch or cuda} from NVIDIA's {kind}"
    step = build(context, label, title, files, home, unpack, required, RUNFILE_MB, *needs)
    return Location(home, (f"{home}/lib64",), (step,))


def _installer(context: PlanContext) -> tuple[str, list[Action]]:
    """The option that tells a runfile where to install, and the actions that see to its needs."""
    if Version(context.stack.cuda.version) < Version("10.1"):
        return "--toolkitpath", [call("require_perl")]
    needs: list[Action] = [call("require_installer_log")]
    if "libxml2" not in context.host.programs:
        # From 2.14 on the library has another soname.
        needs.append(Conda('"$work/libxml2"', ("libxml2<2.14",)))
    return "--installpath", needs


def cudnn(context: PlanContext, label: str) -> Location:
    assert context.stack.cudnn
    cuda, version = context.stack.cuda.version, context.stack.cudnn.version
    archives = context.catalog.archives.cudnn(version, cuda, context.host.machine.arch)
    files = downloads(context, f"cuDNN {version}", archives)
    home = context.folder(f"cudnn-{version}", files[0].digest)
    title = f"Install cuDNN {version} from NVIDIA's archive"
    required = (f"{home}/lib64/libcudnn.so.*",)
    step = build(context, label, title, files, home, unpacking(files, home), required, CUDNN_MB)
    return Location("", (f"{home}/lib64",), (step,), cudnn=home)


def downloads(context: PlanContext, what: str, archives: tuple[Archive, ...]) -> list[Download]:
    if not archives:
        reason = Reason(
            "no-archive",
            "The catalog has no hash for an archive of {subject} on {arch}, and cudaup uses no "
            "download that it cannot check. Take another cuda_source.",
            subject=what,
            arch=context.host.machine.arch,
        )
        raise Conflict(reason)
    return [Download(each.digest, each.mb, context.url(each.location)) for each in archives]


def unpacking(files: list[Download], home: str) -> Call:
    does = "\n".join(sh("tar", "-xf", f.name, "-C", home, "--strip-components=1") for f in files)
    return call("unpack", home, *(file.name for file in files), does=does)


def build(
    context: PlanContext,
    label: str,
    title: str,
    files: list[Download],
    home: str,
    unpack: Action,
    required: tuple[str, ...],
    usual_mb: int,
    *needs: Action,
) -> Step:
    """The step that downloads these files and unpacks them into a build."""
    fetch = [*needs, *files]
    for suffix, program in ((".xz", "xz"), (".tbz", "bzip2")):
        if files[0].name.endswith(suffix) and program not in context.host.programs:
            fetch.append(Tool(program))
    pins = tuple(f"{file.name} 0 {file.digest}" for file in files)
    return Step(
        home.rpartition("/")[2],
        title,
        (*fetch, call("begin_build", home), unpack, call("end_build", home, *required)),
        done=context.is_built(home),
        preflight=tuple(fetch),
        download_mb=sum(file.megabytes for file in files) or usual_mb,
        build=home,
        lock_request=LockRequest("archives", label, pins),
    )
