"""Makes the default toolkit findable: by shells, by `ssh host nvcc`, and by the linker."""

from cudaup.model.host import Host
from cudaup.model.installed import Installed, Toolkit
from cudaup.plan.actions import HEADER, Action, File, Link, Release, call, command
from cudaup.plan.steps import Step

WSL_LIBRARIES = "/usr/lib/wsl/lib"
LINKER_FILE = "/etc/ld.so.conf.d/zz-cudaup.conf"
PROFILE = "/etc/profile.d/cudaup.sh"
NVCC = "/usr/local/bin/nvcc"


def step(host: Host, installed: Installed) -> Step:
    """The step that makes the links and shell files agree with all that is installed."""
    layout = host.layout
    items = [*_links(host, installed)]
    items += _system_files(host, installed) if layout.system_wide else _env_sh(host, installed)
    own = {*map(layout.path, ("cuda", "cudnn", "env.sh", "lib/libcuda.so"))}
    own |= {LINKER_FILE, PROFILE, NVCC} if layout.system_wide else set()
    present = {*host.files, *host.links}
    stale = {path for path in present if path in own or path.startswith(layout.toolkit(""))}
    stale -= {item.path for item in items}
    actions: list[Action] = [*items, *map(Release, sorted(stale))]
    if LINKER_FILE in {*stale, *(item.path for item in items)}:
        actions.append(command("ldconfig"))
    line = _environment_line(host, installed)
    name = f"Write {layout.path('env.sh')}, to source"
    if layout.system_wide:
        name = "Set PATH and CUDA_HOME for every shell"
    return Step(
        "shell",
        name if items else "Take the toolkit out of the shells' settings",
        (*actions, *line),
        done=not (stale or line) and all(item.is_on(host) for item in items),
        # Release 0.1 had no link for each toolkit.
        housekeeping=host.needs_migration,
    )


def _links(host: Host, installed: Installed) -> list[File | Link]:
    layout, default = host.layout, installed.default
    links: list[File | Link] = [Link(layout.toolkit(t.name), t.home) for t in installed.toolkits]
    if default:
        links.append(Link(layout.path("cuda"), default.home))
    if default and default.cudnn_home:
        links.append(Link(layout.path("cudnn"), default.cudnn_home))
    return links


def _exports(host: Host, toolkit: Toolkit | None) -> list[str]:
    if not toolkit:
        return []
    home = host.layout.path("cuda")
    exports = [f"export CUDA_HOME={home}", _prepend("PATH", f"{home}/bin")]
    if toolkit.cudnn_home:
        exports.append(f"export CUDNN_PATH={host.layout.path('cudnn')}")
    return exports


def _env_sh(host: Host, installed: Installed) -> list[File]:
    if not installed.parts:
        return []
    layout, lines = host.layout, _exports(host, installed.default)
    if installed.environments:
        lines.append(_prepend("JUPYTER_PATH", layout.path("share/jupyter")))
    if host.machine.kind == "wsl":
        # That folder holds only the driver, so it cannot shadow a wheel's libraries.
        lines.append(_prepend("LD_LIBRARY_PATH", WSL_LIBRARIES))
    for script in sorted(layout.component_profile(each.name) for each in installed.components):
        lines.append(f"[ ! -e {script} ] || . {script}")
    return [File(layout.path("env.sh"), _script(lines))]


def _system_files(host: Host, installed: Installed) -> list[File | Link]:
    layout, toolkit = host.layout, installed.default
    items: list[File | Link] = []
    folders = [each for each in toolkit.libraries if layout.build_of(each)] if toolkit else []
    if host.machine.kind == "wsl" and installed.parts:
        # Older cuDNN opens the unversioned name, which WSL leaves out of the linker's cache.
        items.append(Link(layout.path("lib/libcuda.so"), f"{WSL_LIBRARIES}/libcuda.so.1"))
        folders += [WSL_LIBRARIES, layout.path("lib")]
    if folders:
        # The linker's cache ranks below a wheel's own paths; LD_LIBRARY_PATH would rank above.
        # These come last in it, even after /usr/lib64, so that no program loses its present copy.
        items.append(File(LINKER_FILE, _script(["/usr/lib64", *folders])))
    if toolkit:
        items.append(File(PROFILE, _script(_exports(host, toolkit))))
    # `ssh host command`, cron and the like read no profile. They have /usr/local/bin on their
    # PATH, and get /etc/environment through PAM.
    if toolkit and _has_nvcc(toolkit):
        items.append(File(NVCC, f'#!/bin/sh\nexec {layout.path("cuda")}/bin/nvcc "$@"\n', 0o755))
    return items


def _environment_line(host: Host, installed: Installed) -> list[Action]:
    """Add CUDA_HOME to /etc/environment, or take it out. Someone's own line stays."""
    path, line = "/etc/environment", f"CUDA_HOME={host.layout.path('cuda')}"
    if host.layout.system_wide and installed.default and host.cuda_home_line is None:
        return [call("add_line", path, line, does=f"echo {line} >>{path}")]
    if not installed.default and f"{path} {line}" in host.record.entries("line"):
        return [call("remove_line", path, line, does=f"# take {line} out of {path}")]
    return []


def _has_nvcc(toolkit: Toolkit) -> bool:
    return toolkit.cuda.source != "conda" or int(toolkit.name.split(".")[0]) >= 12


def _prepend(variable: str, folder: str) -> str:
    return (
        f'case ":${{{variable}-}}:" in *:{folder}:*) ;; '
        f'*) export {variable}="{folder}${{{variable}:+:${variable}}}" ;; esac'
    )


def _script(lines: list[str]) -> str:
    return HEADER + "".join(f"{line}\n" for line in lines)
