"""The names and version patterns of packages, from the catalog's templates."""

from collections import defaultdict
from collections.abc import Iterable

from cudaup.catalog import Catalog, Platform
from cudaup.catalog.packages import DriverKind, DriverPackages
from cudaup.catalog.rows import version
from cudaup.model.stack import Component


def driver_row(
    kind: DriverKind, branch: int, platform: Platform, catalog: Catalog
) -> DriverPackages:
    """Find the templates of a branch. A distro's legacy branch has names of its own."""
    if kind == "distro" and catalog.packages.of_platform(platform.key).legacy == branch:
        kind = "legacy"
    return catalog.packages.of_driver(platform.key, kind, branch)


def driver(templates: Iterable[str], branch: int | None, module: str | None) -> list[str]:
    return [name.format(b=branch, open="-open" if module == "open" else "") for name in templates]


def core_driver(row: DriverPackages, branch: int, module: str) -> list[str]:
    """Name the packages without which a driver cannot compute."""
    own = row.open if module == "open" else row.proprietary
    return driver([*row.compute, *own], branch, module)


def toolkit(cuda: str, platform: Platform, catalog: Catalog) -> list[str]:
    """Name a release's packages. The first has the release's own version."""
    row = catalog.packages.of_toolkit(version(cuda).major)
    return [name.format(v=cuda.replace(".", "-"), dev=dev(platform)) for name in row.packages]


def cudnn(templates: Iterable[str], cuda: int, platform: Platform) -> list[str]:
    return [name.format(c=cuda, dev=dev(platform)) for name in templates]


def cudnn_pattern(build: str, cuda: int) -> str:
    """A glob for the version of a build's packages. cuDNN 8 has its CUDA there, not in the name."""
    return f"{build}-*cuda{cuda}.*" if version(build).major == 8 else f"{build}-*"


def component(build: Component, platform: Platform) -> list[str]:
    own = build.recipe.deb if platform.manager == "apt" else build.recipe.rpm
    return _filled((*build.recipe.packages, *own), build, platform)


def optional(build: Component, platform: Platform) -> list[str]:
    """Name the packages that are held with a component's build, but not installed with it."""
    return _filled(build.recipe.optional, build, platform)


def dev(platform: Platform) -> str:
    """The suffix of a package of headers."""
    return "dev" if platform.manager == "apt" else "devel"


def _filled(templates: Iterable[str], build: Component, platform: Platform) -> list[str]:
    words = defaultdict(str, build.placeholders, dev=dev(platform))
    return [name.format_map(words) for name in templates]
