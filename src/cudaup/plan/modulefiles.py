"""A modulefile for each toolkit and environment. Lmod and Environment Modules both read Tcl's.

They lead through the links `toolkits/X` and `envs/NAME`, so that `module unload` takes away what
`module load` added, even with an upgrade in between.
"""

import re

from cudaup.model.host import Host
from cudaup.model.installed import Environment, Installed, Toolkit
from cudaup.model.layout import Layout
from cudaup.plan import usage
from cudaup.plan.actions import HEADER, File, Restore
from cudaup.plan.steps import Step

_LIBRARY_PATHS = ("LIBRARY_PATH", "LD_LIBRARY_PATH")


def step(host: Host, installed: Installed) -> Step:
    """The step that makes the modulefiles agree with all that is installed."""
    layout, folder = host.layout, host.layout.path("modulefiles")
    modules = {f"cuda/{each.name}": _toolkit(layout, each) for each in installed.toolkits}
    if installed.default:
        modules["cuda/.version"] = [f'set ModulesVersion "{installed.default.name}"']
    for each in installed.environments:
        modules[f"env/{each.name}"] = _environment(layout, each, installed)
    files = [
        File(f"{folder}/{name}", f"#%Module\n{HEADER}" + "".join(f"{line}\n" for line in lines))
        for name, lines in modules.items()
    ]
    recorded = {path for path in host.record.entries("file") if path.startswith(f"{folder}/")}
    stale = sorted(recorded - {file.path for file in files})
    return Step(
        "modulefiles",
        f"Update the modulefiles in {folder}",
        (*files, *map(Restore, stale)),
        done=not stale and all(file.is_on(host) for file in files),
        staged=True,
        housekeeping=True,
    )


def _toolkit(layout: Layout, toolkit: Toolkit) -> list[str]:
    home = layout.toolkit(toolkit.name)
    lines = [_whatis(toolkit), "conflict cuda"]
    lines += [_set("CUDA_HOME", home), f"prepend-path PATH {{{home}/bin}}"]
    if toolkit.cudnn_home:
        lines.append(_set("CUDNN_PATH", toolkit.cudnn_home))
        lines.append(f"prepend-path CPATH {{{toolkit.cudnn_home}/include}}")
    for path in toolkit.libraries:
        if path.startswith(f"{toolkit.home}/") or layout.build_of(path):  # Not the system's.
            folder = path.replace(f"{toolkit.home}/", f"{home}/")
            # Last, so that an environment's own libraries outrank them whichever is loaded first.
            lines += [f"append-path {name} {{{folder}}}" for name in _LIBRARY_PATHS]
    return lines


def _environment(layout: Layout, environment: Environment, installed: Installed) -> list[str]:
    link, toolkit = layout.environment(environment.name), environment.toolkit
    links = {environment.folder: link}
    links |= {t.home: layout.toolkit(t.name) for t in installed.toolkits if t == toolkit}

    def linked(path: str) -> str:
        target = next((each for each in links if f"{path}/".startswith(f"{each}/")), None)
        return links[target] + path.removeprefix(target) if target else path

    lines = [_whatis(environment), "conflict env"]
    folders = map(linked, reversed(usage.program_folders(environment)))
    lines += [f"prepend-path PATH {{{folder}}}" for folder in folders]
    for name, value in usage.variables(environment).items():
        line = _set(name, linked(value))
        if value == usage.constraints_path(environment):  # Release 0.1 wrote none.
            line = f"if {{[file exists {{{linked(value)}}}]}} {{{line}}}"
        lines.append(line)
    if environment.python:
        wheels = linked(f"{environment.site_packages}/nvidia/*/lib")
        lines += [
            _set("VIRTUAL_ENV", link),
            "# NVIDIA's wheels outrank the libraries of a cuda module.",
            f"foreach folder [lsort [glob -nocomplain {{{wheels}}}]] {{",
            "    prepend-path LD_LIBRARY_PATH $folder",
            "}",
        ]
    return lines


def _set(name: str, value: str) -> str:
    return f"setenv {name} {{{value}}}"


def _whatis(part: Toolkit | Environment) -> str:
    """A project's name is the user's text, and must not become Tcl, or Lmod's Lua."""
    return "module-whatis {" + re.sub(r"[^A-Za-z0-9 .,()+_-]", "?", str(part)) + "}"
