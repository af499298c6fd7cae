"""Makes the toolkit findable: by shells, by `ssh host nvcc`, and by the linker."""

from cudaup.plan import components
from cudaup.plan.context import PlanContext
from cudaup.plan.sources import Location
from cudaup.plan.steps import HEADER, Action, File, Link, Step, sh

WSL_LIBRARIES = "/usr/lib/wsl/lib"


def steps(context: PlanContext, toolkit: Location | None) -> list[Step]:
    host, home = context.host, context.path("cuda")
    wsl = host.machine.kind == "wsl"
    items: list[File | Link] = []
    exports = []
    if toolkit:
        items.append(Link(home, toolkit.home))
        exports += [f"export CUDA_HOME={home}", _prepend("PATH", f"{home}/bin")]
    if toolkit and toolkit.cudnn:
        items.append(Link(context.path("cudnn"), toolkit.cudnn))
        exports.append(f"export CUDNN_PATH={context.path('cudnn')}")

    if not context.system_wide:
        if context.stack.frameworks:
            exports.append(_prepend("JUPYTER_PATH", context.path("share/jupyter")))
        if wsl:  # That folder holds only the driver, so it cannot shadow a wheel's libraries.
            exports.append(_prepend("LD_LIBRARY_PATH", WSL_LIBRARIES))
        exports += components.sourcing(context)
        items.append(File(context.path("env.sh"), _script(exports)))
        done = all(item.is_on(host) for item in items)
        return [Step("shell", f"Write {context.path('env.sh')}, to source", tuple(items), done)]

    folders = [folder for folder in toolkit.libraries if host.prefix in folder] if toolkit else []
    if wsl:
        # Older cuDNN opens the unversioned name, which WSL leaves out of the linker's cache.
        items.append(Link(context.path("lib/libcuda.so"), f"{WSL_LIBRARIES}/libcuda.so.1"))
        folders += [WSL_LIBRARIES, context.path("lib")]
    if folders:
        # The linker's cache ranks below a wheel's own paths; LD_LIBRARY_PATH would rank above.
        # These come last in it, even after /usr/lib64, so that no program loses its present copy.
        items.append(File("/etc/ld.so.conf.d/zz-cudaup.conf", _script(["/usr/lib64", *folders])))
    commands = ["ldconfig"] if folders else []
    line_done = True
    if toolkit:
        items.append(File("/etc/profile.d/cudaup.sh", _script(exports)))
        # `ssh host command`, cron and the like read no profile. They have /usr/local/bin on
        # their PATH, and get /etc/environment through PAM.
        if has_nvcc(context):
            items.append(
                File("/usr/local/bin/nvcc", f'#!/bin/sh\nexec {home}/bin/nvcc "$@"\n', 0o755)
            )
        line_done = host.cuda_home_line is not None
        commands += [] if line_done else [sh("add_line", "/etc/environment", f"CUDA_HOME={home}")]
    actions: tuple[Action, ...] = (*items, *commands)
    done = line_done and all(item.is_on(host) for item in items)
    return [Step("shell", "Set PATH and CUDA_HOME for every shell", actions, done)] if items else []


def has_nvcc(context: PlanContext) -> bool:
    cuda = context.stack.cuda
    return cuda.source != "conda" or int(cuda.version.split(".")[0]) >= 12


def _prepend(variable: str, folder: str) -> str:
    return (
        f'case ":${{{variable}-}}:" in *:{folder}:*) ;; '
        f'*) export {variable}="{folder}${{{variable}:+:${variable}}}" ;; esac'
    )


def _script(lines: list[str]) -> str:
    return HEADER + "".join(f"{line}\n" for line in lines)
