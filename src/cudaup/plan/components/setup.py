"""The step that puts a component to use: its link, paths, service, and what verify is to check."""

import json
from importlib.resources import files

from cudaup.catalog.rows import Span
from cudaup.plan import environment
from cudaup.plan.components.build import Build
from cudaup.plan.sources import Location
from cudaup.plan.steps import HEADER, Action, File, Link, Step, sh

PRELOAD = files("cudaup.remote").joinpath("py/preload.py").read_text()
UNITS = "/etc/systemd/system"


def step(build: Build, toolkit: Location | None) -> Step:
    context, host, service = build.context, build.context.host, f"cudaup-{build.name}"
    profile = _profile_path(build)
    unit, wanted = (
        f"{UNITS}/{service}.service",
        f"{UNITS}/multi-user.target.wants/{service}.service",
    )
    exports, folders = _exports(build), _linker_folders(build)
    serves = bool(build.fact("service")) and _in_use(build) and host.machine.kind != "container"
    sites = _sites(build, toolkit)

    items: list[File | Link] = [] if build.packaged else [Link(build.home, build.folder)]
    items += [File(profile, _lines(exports))] if exports else []
    items += [File(build.linker_file, _lines(folders))] if folders else []
    items += [File(unit, _unit(build)), Link(wanted, unit)] if serves else []
    optional = {build.home, profile, build.linker_file, unit, wanted}
    stale = optional & {*host.files, *host.links} - {item.path for item in items}
    manifest = File(context.path(f"components/{build.name}.json"), _manifest(build, sites, exports))

    actions: list[Action] = [*items, *(sh("drop", path) for path in sorted(stale))]
    checks = ["require_systemd"] if serves else []
    if context.system_wide and (folders or stale):
        actions.append("ldconfig")
    for framework, site in sites.items():
        actions += _hook(build, framework, site)
    if user := build.fact("user"):
        actions.append(sh("add_user", user))
    actions += [sh("start_service", service)] if serves else []
    if port := build.fact("port"):
        checks.append(sh("require_port", port, service))
        actions.append(sh("wait_for_port", port, service))
    return Step(
        f"set-up-{build.name}",
        f"Set up {build.component.title}" + f" as the service {service}" * serves,
        (*actions, manifest),
        done=all(item.is_on(host) for item in (*items, manifest))
        and not stale
        and all(site.split("/lib/python")[0] in host.built for site in sites.values()),
        checks=tuple(checks),
    )


def _in_use(build: Build) -> bool:
    return build.context.system_wide and build.component.active


def _profile_path(build: Build) -> str:
    if build.context.system_wide:
        return f"/etc/profile.d/cudaup-{build.name}.sh"
    return build.context.path(f"components/{build.name}.sh")


def _exports(build: Build) -> list[str]:
    values = {name: build.fill(value) for name, value in build.fact("exports", {}).items()}
    if build.fact("variable") and not build.packaged:
        values[build.fact("variable")] = build.home
    return [
        f'case ":$PATH:" in *:{value}:*) ;; *) export PATH="{value}:$PATH" ;; esac'
        if name == "PATH"
        else f"export {name}={value}"
        for name, value in values.items()
    ]


def _linker_folders(build: Build) -> list[str]:
    """A conda environment's lib folder also has a libstdc++, which must not reach the system."""
    listed = build.fact("linker", build.component.source != "conda")
    if not (_in_use(build) and listed and build.fact("loads")):
        return []
    return [
        folder for folder in build.folders if not build.packaged or folder != build.fill("{lib}")
    ]


def _unit(build: Build) -> str:
    return (
        f"{HEADER}[Unit]\nDescription={build.fact('title')}, for cudaup\n"
        "After=systemd-modules-load.service nvidia-persistenced.service\n"
        + (f"Before={build.fact('before')}\n" if build.fact("before") else "")
        + f"\n[Service]\n{build.fill(build.fact('service'))}\n"
        "[Install]\nWantedBy=multi-user.target\n"
    )


def _sites(build: Build, toolkit: Location | None) -> dict[str, str]:
    """The site-packages of each new or present environment whose framework is to load it."""
    context, sites = build.context, {}
    for each in context.stack.frameworks:
        if each.version in Span.parse(build.fact(each.name, "")):
            actions = environment.steps(context, each, toolkit)[-1].actions
            folder = next(action.target for action in actions if isinstance(action, Link))
            sites[each.name] = f"{folder}/lib/python{each.python}/site-packages"
    return sites


def _hook(build: Build, framework: str, site: str) -> list[Action]:
    # Python reads these in the order of their names, and the environment's own must come first.
    path = f"{site}/_cudaup_{build.name}.pth"
    if not build.component.active:
        return [sh("rm", "-f", path)]
    folder = build.folders[0]
    below = int(build.fill("{branch}")) if build.name == "compat" else None
    call = f"_cudaup_preload.watch({framework!r}, {folder!r}, {below!r})"
    return [
        File(f"{site}/_cudaup_preload.py", PRELOAD),
        File(path, f"import _cudaup_preload; {call}\n"),
        # TensorFlow asks for some libraries by their full version, and looks in its own folder.
        *([] if below else [sh("link_libraries", folder, f"{site}/{framework}")]),
    ]


def _manifest(build: Build, sites: dict[str, str], exports: list[str]) -> str:
    fields = {
        "title": build.component.title,
        "active": build.component.active,
        "unlisted": not build.context.system_wide,
        "folders": build.folders if build.fact("loads") else [],
        "loads": build.fact("loads", []),
        "profile": _profile_path(build) if exports else None,
        "check": build.fact("check", []),
        "environments": sorted(sites.values()),
        **{key: build.fact(key) for key in ("run", "device", "module", "port")},
    }
    return json.dumps(fields, indent=1) + "\n"


def _lines(lines: list[str]) -> str:
    return HEADER + "".join(f"{line}\n" for line in lines)
