"""The step that fetches a component, by its source."""

from dataclasses import replace
from fnmatch import fnmatch

from cudaup.plan.components.build import Build
from cudaup.plan.managers import manager_for
from cudaup.plan.sources import archive, conda
from cudaup.plan.steps import LockRequest, Step, sh


def steps(build: Build) -> list[Step]:
    fetch = {"archive": _archive, "unpacked": _unpacked, "conda": _conda}
    step = fetch.get(build.component.source, _packages)(build)
    if not (needs := build.fact("needs")):
        return [step]
    names = needs[manager_for(build.context).format]
    return [from_distro(build, f"{build.name}-needs", names), step]


def from_distro(build: Build, step_id: str, names: list[str], *first: str) -> Step:
    install = manager_for(build.context).install(sh(*names))
    commands = ("use_packages", "refresh", *first, install)
    return Step(
        step_id,
        f"Install {', '.join(names)} from the distro",
        commands,
        done=build.context.installed(*names),
        checks=commands,
        download_mb=30 * len(names),
        in_prefix=False,
    )


def _packages(build: Build) -> Step:
    context, source, manager = build.context, build.component.source, manager_for(build.context)
    names = build.texts("packages") + build.texts(manager.format)
    pin = build.fill(build.fact("pin", "*"))
    commands = ["use_packages", *(manager.from_nvidia if source == "nvidia" else ["refresh"])]
    specs = list(map(sh, names))
    if source == "bundle":
        file, machine = _download(build), context.host.machine
        inside = f"aws-efa-installer/{build.fact('inside')[manager.platform.key]}/{machine.arch}"
        commands += [
            sh("download", file.url, file.digest),
            f"files=$({sh('bundled', file.name, inside, manager.format, *names)})",
        ]
        specs = [f"${{files:-{names[0]}}}"]  # A rerun may find that none is left to install.
    elif pin != "*":
        commands += [
            sh("newest", build.component.version, *names),
            *manager.hold(build.name, names + build.texts("optional"), pin),
        ]
        specs = [manager.exact(name, pin) for name in names]
    if build.fact("dkms"):
        lacking = [manager.headers(each) for each in context.host.kernels if not each.has_headers]
        commands += manager.prepare_driver() if manager.format == "rpm" else []
        specs += [f"$({sh('available', *lacking)})"] if lacking else []
    lock_request = LockRequest("packages", build.name, tuple(names), pin)
    # A lock does not cover a kernel's headers, nor packages that NVIDIA may not have.
    lockable = source == "nvidia" and not build.fact("dkms")
    install = manager.install_locked(lock_request, *specs) if lockable else manager.install(*specs)
    commands.append(f"keeping_default_cuda {install}")
    origin = {"nvidia": "NVIDIA's packages", "distro": "the distro"}.get(source, "its installer")
    return Step(
        build.name,
        f"Install {build.component.title} from {origin}",
        tuple(commands),
        done=context.installed(*names)
        and all(fnmatch(context.host.packages[name].version, pin) for name in names),
        checks=tuple(commands),
        download_mb=build.fact("mb"),
        in_prefix=False,
        lock_request=lock_request if lockable else None,
    )


def _archive(build: Build) -> Step:
    context, file, folder = build.context, _download(build), build.folder
    title = f"Install {build.component.title} from its archive"
    unpack = archive.unpacking([file], folder)
    step = archive.build(
        context, build.name, title, [file], folder, unpack, _proof(build), build.fact("mb")
    )
    if not file.name.endswith(".tbz") or "bzip2" in context.host.programs:
        return step
    return replace(
        step,
        actions=("bootstrap_tool bzip2", *step.actions),
        checks=("bootstrap_tool bzip2", *step.checks),
    )


def _unpacked(build: Build) -> Step:
    """NVIDIA's packages for Ubuntu, checked against its signed index, serve any distro."""
    context, catalog, folder = (
        build.context,
        build.context.catalog.table("components"),
        build.folder,
    )
    keys = context.names["keys"] | catalog["keys"]
    pin = build.fill(build.fact("pin", "*"))
    names = build.texts("deb") + build.texts("extra")
    wanted = [(name, pin, build.fact("repository")) for name in names]
    wanted += [(name, "*", place) for name, place in build.fact("also", {}).items()]
    fetch = ["bootstrap_tool xz"] * ("xz" not in context.host.programs)
    if "gpgv" not in context.host.programs:
        fetch.append('conda_create_once "$work/gnupg" gnupg')
    for name, version, place in wanted:
        row = catalog["repository"][place]
        arch = "sbsa" if context.host.machine.arch == "aarch64" else "x86_64"
        url = context.url(f"{row['path']}/{arch}")
        fetch += [
            sh("get_key", f"{url}/{row['key']}", keys[row["key"]]),
            sh("download_deb", url, name, version),
        ]
    return Step(
        build.name,
        f"Unpack {build.component.title} from NVIDIA's packages",
        (
            *fetch,
            sh("begin_build", folder),
            sh("unpack_debs", folder, *(name for name, _, _ in wanted)),
            sh("end_build", folder, *_proof(build)),
        ),
        done=folder in context.host.built,
        checks=tuple(fetch),
        download_mb=build.fact("mb"),
    )


def _conda(build: Build) -> Step:
    component, spec = build.component, build.fill(build.fact("spec"))
    if component.cuda and not build.fact("exact"):
        major, newest = component.cuda.split(".")[0], build.context.stack.cuda.version
        spec += (
            f" cuda-version={component.cuda}"
            if "." in component.cuda
            else f" cuda-version>={major},<={newest}"
        )
    program = build.fact("program")
    proof = f"{build.folder}/{program}" if program else _proof(build)[0]
    step = conda.program(
        build.context, component.title, build.folder, spec, proof, build.fact("mb")
    )
    return replace(step, id=build.name)


def _proof(build: Build) -> tuple[str, ...]:
    """Its first library, which shows that the folder is whole."""
    return (
        f"{build.folders[0].replace(build.home, build.folder)}/lib{build.fact('loads')[0]}.so.*",
    )


def _download(build: Build) -> archive.Download:
    # A mirror keeps another maker's files under the name of that maker's host.
    line = str(build.file).replace("https://", "") if build.context.request.mirror else build.file
    return archive.downloads(build.context, build.component.title, line)[0]
