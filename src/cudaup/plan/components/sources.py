"""The step that fetches a component, by its source."""

from dataclasses import replace
from fnmatch import fnmatch

from cudaup.catalog.archives import parse_archives
from cudaup.plan.actions import Action, Call, Conda, Download, Spec, Tool, call, sh
from cudaup.plan.components.placed import PlacedComponent
from cudaup.plan.managers import REFRESH, USE_PACKAGES, get_key, if_available, manager_for
from cudaup.plan.managers.base import repository_arch
from cudaup.plan.sources import archive, conda
from cudaup.plan.steps import LockRequest, Step


def steps(placed: PlacedComponent) -> list[Step]:
    fetch = {"archive": _archive, "unpacked": _unpacked, "conda": _conda}
    step = fetch.get(placed.component.source, _packages)(placed)
    needs = placed.recipe.needs if placed.context.platform else {}
    if needs and (names := needs.get(manager_for(placed.context).format)):
        return [from_distro(placed, f"{placed.name}-needs", list(names)), step]
    return [step]


def from_distro(placed: PlacedComponent, step_id: str, names: list[str], *first: Action) -> Step:
    install = manager_for(placed.context).install(*map(sh, names))
    actions = (USE_PACKAGES, REFRESH, *first, install)
    return Step(
        step_id,
        f"Install {', '.join(names)} from the distro",
        actions,
        done=placed.context.installed(*names),
        preflight=actions,
        download_mb=30 * len(names),
        in_prefix=False,
    )


def _packages(placed: PlacedComponent) -> Step:
    context, source, manager = placed.context, placed.component.source, manager_for(placed.context)
    names = placed.packages
    pin = placed.component.pin
    actions = [USE_PACKAGES, *(manager.from_nvidia if source == "nvidia" else [REFRESH])]
    specs: list[Spec] = [*map(sh, names)]
    if source == "bundle":
        file, machine = _download(placed), context.host.machine
        inside = f"aws-efa-installer/{placed.recipe.inside[manager.platform.key]}/{machine.arch}"
        actions += [
            file,
            Call(f"files=$({sh('bundled', file.name, inside, manager.format, *names)})"),
        ]
        # A rerun may find that none is left to install.
        specs = [Call(f"${{files:-{names[0]}}}", f"from {inside}: {' '.join(names)}")]
    elif pin != "*":
        actions += manager.hold(placed.name, names + placed.fill_all(placed.recipe.optional), pin)
        specs = [manager.exact(name, pin) for name in names]
    if placed.recipe.dkms:
        lacking = [manager.headers(each) for each in context.host.kernels if not each.has_headers]
        actions += manager.prepare_driver() if manager.format == "rpm" else []
        specs += [if_available(*lacking)] if lacking else []
    lock_request = LockRequest("packages", placed.name, tuple(names), pin)
    # A lock does not cover a kernel's headers, nor packages that NVIDIA may not have.
    lockable = source == "nvidia" and not placed.recipe.dkms
    install = manager.install_locked(lock_request, *specs) if lockable else manager.install(*specs)
    actions.append(replace(install, wrapper="keeping_default_cuda"))
    origin = {"nvidia": "NVIDIA's packages", "distro": "the distro"}.get(source, "its installer")
    return Step(
        placed.name,
        f"Install {placed.component.title} from {origin}",
        tuple(actions),
        done=context.installed(*names)
        and all(fnmatch(context.host.packages[name].version, pin) for name in names),
        preflight=tuple(actions),
        download_mb=placed.recipe.mb,
        in_prefix=False,
        lock_request=lock_request if lockable else None,
    )


def _archive(placed: PlacedComponent) -> Step:
    context, file, folder = placed.context, _download(placed), placed.folder
    title = f"Install {placed.component.title} from its archive"
    unpack = archive.unpacking([file], folder)
    required, size = (_first_library(placed),), placed.recipe.mb
    return archive.build(context, placed.name, title, [file], folder, unpack, required, size)


def _unpacked(placed: PlacedComponent) -> Step:
    """Unpack NVIDIA's packages for Ubuntu on any distro, checked against its signed index."""
    context, folder = placed.context, placed.folder
    pin = placed.component.pin
    names = placed.fill_all([*placed.recipe.deb, *placed.recipe.extra])
    wanted = [(name, pin, placed.recipe.repository) for name in names]
    wanted += [(name, "*", place) for name, place in placed.recipe.also.items()]
    fetch: list[Action] = [] if "xz" in context.host.programs else [Tool("xz")]
    if "gpgv" not in context.host.programs:
        fetch.append(Conda('"$work/gnupg"', ("gnupg",)))
    for name, version, place in wanted:
        repository = context.catalog.components.repository(place)
        fingerprint = repository.fingerprint or context.catalog.packages.key(repository.key)
        url = context.url(f"{repository.path}/{repository_arch(context.host.machine.arch)}")
        fetch += [
            get_key(f"{url}/{repository.key}", fingerprint),
            call(
                "download_deb", url, name, version, does=f"# download {name} {version} from {url}"
            ),
        ]
    return Step(
        placed.name,
        f"Unpack {placed.component.title} from NVIDIA's packages",
        (
            *fetch,
            call("begin_build", folder),
            call(
                "unpack_debs",
                folder,
                *(name for name, _, _ in wanted),
                does=f"# unpack into {folder}",
            ),
            call("end_build", folder, _first_library(placed)),
        ),
        done=context.is_built(folder),
        build=folder,
        preflight=tuple(fetch),
        download_mb=placed.recipe.mb,
    )


def _conda(placed: PlacedComponent) -> Step:
    component, spec = placed.component, placed.fill(placed.recipe.spec)
    if component.cuda and not placed.recipe.exact:
        major, newest = component.cuda.split(".")[0], placed.context.stack.cuda.version
        spec += (
            f" cuda-version={component.cuda}"
            if "." in component.cuda
            else f" cuda-version>={major},<={newest}"
        )
    program = placed.recipe.program
    required = f"{placed.folder}/{program}" if program else _first_library(placed)
    context, size = placed.context, placed.recipe.mb
    return conda.build(
        context, component.title, placed.label, placed.folder, spec.split(), [required], size
    )


def _first_library(placed: PlacedComponent) -> str:
    """The pattern of a file without which the build is not whole."""
    folder = placed.folders[0].replace(placed.home, placed.folder)
    return f"{folder}/lib{placed.recipe.loads[0]}.so.*"


def _download(placed: PlacedComponent) -> Download:
    archives = parse_archives(placed.file or "")
    return archive.downloads(placed.context, placed.component.title, archives)[0]
