"""Adding the releases that have appeared since the catalog was made."""

import json
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile

from packaging.requirements import Requirement
from packaging.version import Version

from cudaup.catalog import Catalog, files
from cudaup.catalog.builds import releases
from cudaup.catalog.files import Table
from cudaup.catalog.index import File, read_releases, read_requirements
from cudaup.catalog.remote import Web, default_index
from cudaup.catalog.rows import series, version
from cudaup.errors import BadInput, CudaupError

Finding = tuple[str, Table]
"""A line for the person, and what it adds to the files, by their stems."""

_FRAMEWORKS = ("tensorflow", "torch", "jax")
_TOPICS = (*_FRAMEWORKS, "cuda", "cudnn")
_PLATFORMS = {"x86_64": "linux-x86_64", "aarch64": "linux-sbsa"}
_CUDA_WHEEL = r"cuda-toolkit|nvidia-cuda-nvcc(-cu\d+)?"
_CUDNN_WHEEL = r"nvidia-cudnn-cu\d+"


def refresh(topic: str | None, *, index: str | None, mirror: str | None) -> list[str]:
    """Look for new releases and list them. The catalog gets all or, on any failure, none."""
    if topic not in (None, *_TOPICS):
        raise BadInput(f"A refresh looks for {', '.join(_TOPICS)}; {topic} come with cudaup.")
    found = files.refreshed()
    catalog, web = Catalog(partial(files.layered, found=found)), Web()
    base = (mirror or catalog.packages.base_url).rstrip("/")
    findings: list[Finding] = []
    try:
        for name in (topic,) if topic else _TOPICS:
            if name in _FRAMEWORKS:
                index = index or default_index()
                findings += _framework(catalog, web, index, name)
            else:
                findings += (_cuda if name == "cuda" else _cudnn)(catalog, web, base)
        for _, addition in findings:
            found = files.merge(found, addition)
        for name in found:
            files.layered(name, found)  # It checks the additions against the schema.
    except CudaupError as error:
        raise CudaupError(f"{error} The catalog is as it was.") from None
    except (AttributeError, LookupError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise CudaupError(
            f"The answer about {name} was not understood ({type(error).__name__}). "
            "The catalog is as it was."
        ) from None
    if any(addition for _, addition in findings):
        _save(found)
    return [line for line, _ in findings]


def _save(found: Table) -> None:
    path = files.refreshed_path()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
            json.dump({"format": files.FORMAT, **found}, draft, indent=1)
        Path(draft.name).chmod(0o644)
        Path(draft.name).replace(path)
    except OSError as error:
        raise CudaupError(f"Cannot write {path}: {error.strerror}.") from None


def _framework(catalog: Catalog, web: Web, index: str, name: str) -> Iterator[Finding]:
    known = releases(files.read(name))
    last = known[max(known)]
    # JAX's GPU code is in a plugin for each variant, which may appear later than jax itself.
    projects = {name: ""}
    if name == "jax":
        variants = files.read(name)["variant"].items()
        projects = {f"jax-{each}-plugin": each for each, row in variants if "links" not in row}
    wheels: dict[Version, dict[str, list[File]]] = defaultdict(dict)
    for project, variant in projects.items():
        for each in read_releases(web, index, project):
            for_linux = [file for file in each.files if _pythons([file])]
            if each.is_final and for_linux and _is_new(each.version, list(known)):
                wheels[each.version][variant] = for_linux
    for release in sorted(wheels):
        every = [wheel for group in wheels[release].values() for wheel in group]
        pythons = _pythons(every)
        facts: Table = {"python": f"{pythons[0]}-{pythons[-1]}", **_glibc(every)}
        # A patch of torch keeps the builds of its series, most of which this index does not show.
        parts = 2 if name == "torch" else None
        if release.release[:parts] > max(known).release[:parts]:
            needs = {
                variant: read_requirements(web, group[0])
                for variant, group in wheels[release].items()
            }
            facts |= _libraries(name, last, needs)
        yield (
            f"{name} {release}, for Python {facts['python']}",
            {name: {"found": {str(release): facts}}},
        )


def _is_new(release: Version, known: list[Version]) -> bool:
    """Tell whether a release follows the known ones. Some old ones are left out on purpose."""
    patches = [each for each in known if each.release[:2] == release.release[:2]]
    return not release.local and release > max(patches or known)


def _pythons(wheels: list[File]) -> list[Version]:
    minors = {
        found[1]
        for wheel in wheels
        for tag in wheel.tags
        if re.fullmatch(r"manylinux.*_x86_64", tag.platform)
        and (found := re.fullmatch(r"cp3(\d+)", tag.interpreter))
    }
    return sorted(version(f"3.{minor}") for minor in minors)


def _glibc(wheels: list[File]) -> Table:
    platforms = " ".join(tag.platform for wheel in wheels for tag in wheel.tags)
    minors = re.findall(r"manylinux_2_(\d+)_x86_64", platforms)
    return {"glibc": f"2.{min(map(int, minors))}"} if minors else {}


def _libraries(name: str, last: Table, needs: dict[str, list[Requirement]]) -> Table:
    """Make a release's row, from the NVIDIA wheels that it asks for."""
    builds = {}
    for variant, requirements in needs.items():
        cuda, fixed = _oldest(requirements, _CUDA_WHEEL)
        cudnn, _ = _oldest(requirements, _CUDNN_WHEEL)
        span = f"{series(cuda)}-{version(cuda).major}"
        builds[variant] = {"cuda": series(cuda) if fixed else span, "cudnn": cudnn, "fixed": fixed}
    if name == "tensorflow":
        return {"cuda": span, "cudnn": series(cudnn), "builds": {"and-cuda": builds[""]}}
    if name == "torch":
        # Only the default index is asked, so only the build that it holds is known.
        before, own = next(iter(last["builds"].items()))
        variant = "cu" + series(cuda).replace(".", "")
        return {"builds": {variant: {"like": own.get("like", before)} | own | builds[""]}}
    return {"builds": builds}


def _oldest(requirements: list[Requirement], project: str) -> tuple[str, bool]:
    """Find the oldest version that is allowed, and whether it is the only one."""
    parts = [
        part
        for requirement in requirements
        if re.fullmatch(project, requirement.name)
        for part in requirement.specifier
        if part.operator in ("==", ">=")
    ]
    return str(version(parts[0].version.removesuffix(".*"))), parts[0].operator == "=="


def _manifests(web: Web, base: str, product: str, newest: Version) -> Iterator[tuple[str, Table]]:
    """Fetch the last manifest of each minor release after `newest`."""
    folder = f"{base}/{product}/redist/"
    names = re.findall(r"redistrib_(\d+\.\d+\.\d+)\.json", web.get(folder).text)
    if not names:
        raise ValueError("not a listing of manifests")
    latest = {series(name): name for name in sorted(names, key=version)}
    for minor, name in latest.items():
        if version(minor).release > newest.release[:2]:
            yield minor, web.get(f"{folder}redistrib_{name}.json").json()


def _cuda(catalog: Catalog, web: Web, base: str) -> Iterator[Finding]:
    last = catalog.cudas[-1]
    row = {
        k: v for k, v in files.read("cuda")["release"][str(last.version)].items() if k != "wheels"
    }
    # The components that the bundled archives hold; NVIDIA has dropped "cuda_" from one since.
    held = re.findall(r" cuda/redist/(?:cuda_)?(\w+)/", str(files.read("archives")["cuda"]))
    for name, manifest in _manifests(web, base, "cuda", last.version):
        if version(name).major != last.version.major:
            yield f"CUDA {name} is left out: a new major version needs a newer cudaup", {}
            continue
        components = [manifest[key] for key in manifest if key.removeprefix("cuda_") in held]
        archives = {
            arch: "\n".join(
                _line("cuda", each[platform]) for each in components if platform in each
            )
            for arch, platform in _PLATFORMS.items()
            if platform in manifest["cuda_nvcc"]
        }
        # Manifests no longer name a driver. It is later than any that the catalog knows.
        row = row | {"driver": f"{version(row['driver']).major + 1}.0"}
        yield (
            f"CUDA {name}",
            {"cuda": {"release": {name: row}}, "archives": {"cuda": {name: archives}}},
        )


def _cudnn(catalog: Catalog, web: Web, base: str) -> Iterator[Finding]:
    newest = max(map(version, files.read("archives")["cudnn"]))
    for name, manifest in _manifests(web, base, "cudnn", newest):
        if version(name).major != newest.major:
            yield f"cuDNN {name} is left out: a new major version needs a newer cudaup", {}
            continue
        build = str(version(manifest["cudnn"]["version"]))
        archives = {
            arch: {
                str(int(variant.removeprefix("cuda"))): _line("cudnn", file)
                for variant, file in manifest["cudnn"].get(platform, {}).items()
            }
            for arch, platform in _PLATFORMS.items()
        }
        yield f"cuDNN {build}, from NVIDIA's archives", {"archives": {"cudnn": {build: archives}}}


def _line(product: str, file: Table) -> str:
    """Make a line of archives.toml. It ends up in commands run as root, so its form is checked."""
    megabytes = max(1, round(int(file["size"]) / 1e6))
    line = f"{file['sha256']} {megabytes} {product}/redist/{file['relative_path']}"
    if not re.fullmatch(r"[0-9a-f]{64} \d+ \w+(/\w[\w.+-]*)+", line, re.ASCII):
        raise ValueError("not a hash and a path")
    return line
