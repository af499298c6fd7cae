"""Makes the default toolkit findable: by shells, by `ssh host nvcc`, and by the linker."""

from packaging.version import Version

from cudaup.model.host import Host
from cudaup.model.installed import Installed, Toolkit
from cudaup.plan import profiles
from cudaup.plan.actions import HEADER, Action, File, Link, Restore, call, command, sh
from cudaup.plan.profiles import Export
from cudaup.plan.steps import Step

WSL_LIBRARIES = "/usr/lib/wsl/lib"
LINKER_FILE = "/etc/ld.so.conf.d/zz-cudaup.conf"
PROFILE = "/etc/profile.d/cudaup.sh"
NVCC = "/usr/local/bin/nvcc"
# Debian's zsh does not read /etc/profile, and has no folder for additions.
ZPROFILE = "/etc/zsh/zprofile"
ZSH_LINE = "() { local f; for f in /etc/profile.d/cudaup*.sh(N); do . $f; done }"


def step(host: Host, installed: Installed) -> Step:
    """The step that makes the links and shell files agree with all that is installed."""
    layout = host.layout
    items = [*_links(host, installed)]
    items += _system_files(host, installed) if layout.system_wide else _env_sh(host, installed)
    own = {*map(layout.path, ("cuda", "cudnn", "lib/libcuda.so"))}
    if layout.system_wide:
        own |= {LINKER_FILE, NVCC, *profiles.paths(layout, PROFILE)}
    else:
        own |= {*profiles.paths(layout, layout.path("env.sh"))}
    present = {*host.files, *host.links}
    stale = {path for path in present if path in own or path.startswith(layout.toolkit(""))}
    stale -= {item.path for item in items}
    actions: list[Action] = [*items, *map(Restore, sorted(stale))]
    if LINKER_FILE in {*stale, *(item.path for item in items)}:
        actions.append(command("ldconfig"))
    lines = _shared_lines(host, installed) if layout.system_wide else []
    name = f"Write {layout.path('env.sh')}, to source"
    if layout.system_wide:
        name = "Set PATH and CUDA_HOME for every shell"
    return Step(
        "shell",
        name if items or installed.components else "Take cudaup out of the shells' settings",
        (*actions, *lines),
        done=not (stale or lines) and all(item.is_on(host) for item in items),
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


def _exports(host: Host, toolkit: Toolkit | None) -> list[Export]:
    if not toolkit:
        return []
    home = host.layout.path("cuda")
    exports = [Export("CUDA_HOME", home), Export("PATH", f"{home}/bin", prepend=True)]
    if toolkit.cudnn_home:
        exports.append(Export("CUDNN_PATH", host.layout.path("cudnn")))
    return exports


def _env_sh(host: Host, installed: Installed) -> list[File]:
    if not installed.parts:
        return []
    layout, exports = host.layout, _exports(host, installed.default)
    if installed.environments:
        exports.append(Export("JUPYTER_PATH", layout.path("share/jupyter"), prepend=True))
    if host.machine.kind == "wsl":
        # That folder holds only the driver, so it cannot shadow a wheel's libraries.
        exports.append(Export("LD_LIBRARY_PATH", WSL_LIBRARIES, prepend=True))
    includes = sorted(layout.component_profile(each.name) for each in installed.components)
    return profiles.files(host, layout.path("env.sh"), exports, includes)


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
        items.append(File(LINKER_FILE, HEADER + "\n".join(["/usr/lib64", *folders, ""])))
    if toolkit:
        items += profiles.files(host, PROFILE, _exports(host, toolkit))
    # `ssh host command`, cron and the like read no profile. They have /usr/local/bin on their
    # PATH, and get /etc/environment through PAM.
    if toolkit and _has_nvcc(toolkit):
        items.append(File(NVCC, f'#!/bin/sh\nexec {layout.path("cuda")}/bin/nvcc "$@"\n', 0o755))
    return items


def _shared_lines(host: Host, installed: Installed) -> list[Action]:
    """Add or take out cudaup's line in each file of the system's. Someone's own CUDA_HOME stays."""
    cuda_home = f"CUDA_HOME={host.layout.path('cuda')}"
    for_zsh = ZPROFILE in host.startup_files and bool(installed.default or installed.components)
    actions: list[Action] = []
    for path, line, wanted, present in (
        ("/etc/environment", cuda_home, bool(installed.default), host.cuda_home_line is not None),
        (ZPROFILE, ZSH_LINE, for_zsh, ZSH_LINE in host.zprofile_lines),
    ):
        if wanted and not present:
            actions.append(call("add_line", path, line, does=f"{sh('echo', line)} >>{path}"))
        elif not wanted and f"{path} {line}" in host.record.entries("line"):
            actions.append(call("remove_line", path, line, does=f"# take {line} out of {path}"))
    return actions


def _has_nvcc(toolkit: Toolkit) -> bool:
    return toolkit.cuda.source != "conda" or Version(toolkit.name).major >= 12
