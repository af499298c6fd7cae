"""Works out a generation for a host that release 0.1 set up, which kept links but no history."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timezone

from cudaup.catalog import Catalog
from cudaup.facts.lines import NAME, NUMBER, PATH, Facts
from cudaup.model.generation import Generation, Run
from cudaup.model.host import Build, Host
from cudaup.model.installed import (
    TITLES,
    Environment,
    Installed,
    InstalledComponent,
    InstalledDriver,
    Toolkit,
)
from cudaup.model.stack import Framework, Library, Source

_WHEELS_MB = 2700
_UNKNOWN = Build("leftover")


def migrated(host: Host, facts: Facts, catalog: Catalog) -> Host:
    """The host as it will read once remote/sh/history.sh has migrated it."""
    if host.record.format != 1 and "unmigrated" not in facts:
        return host
    # These facts are named after former/, where release 0.1 kept the previous state.
    previous = dict(facts.pairs("former", rf"({PATH}) (\S+)"))
    driver = _previous_driver(facts) if "former-driver" in facts else host.driver
    generations = host.generations
    if not generations:
        now = {**dict.fromkeys(host.files, "file"), **host.links}
        then = {path: kind for path, kind in (now | previous).items() if kind != "none"}
        before, after = _installed(host, then, catalog), _installed(host, now, catalog)
        # Its runs had no fleet-wide id. With these two, a rollback of the fleet's last update
        # leaves alone a host whose last change was its install.
        name = "0.1-update" if before.parts else "0.1-install"
        seconds = int(facts.one("last-run-time", "([0-9]{1,10})") or 0)
        run = Run(name, datetime.fromtimestamp(seconds, timezone.utc).isoformat(), "unknown")
        before, after = replace(before, driver=driver), replace(after, driver=host.driver)
        generations = (Generation(1, run, "apply", before, after),)
    host = replace(host, generations=generations, needs_migration=True)
    if "former-driver" not in facts:
        return host
    return replace(
        host,
        saved_drivers={driver.key if driver else "none": 0},
        driver_unverified="former-unproven" in facts or bool(host.unfinished & {"driver", "load"}),
    )


def _previous_driver(facts: Facts) -> InstalledDriver | None:
    packages = facts.pairs("former-package", r"(\S+) (?:[0-9]+:)?([0-9]{3}(?:\.[0-9]+){1,2})\b.*")
    if not packages:
        return None
    [(version, _)] = Counter(version for _, version in packages).most_common(1)
    is_open = any(re.search(r"\bopen\b", name) for name, _ in packages)
    return InstalledDriver(version, "open" if is_open else "proprietary")


def _installed(host: Host, paths: Mapping[str, str], catalog: Catalog) -> Installed:
    """`paths` has the target of each link, and "file" for each file."""
    layout = host.layout
    home = paths.get(layout.path("cuda"))
    toolkit = _toolkit(host, home, paths.get(layout.path("cudnn"))) if home else None
    environments = [
        environment
        for name in TITLES
        if (folder := paths.get(layout.environment(name)))
        and (environment := _environment(host, name, folder, toolkit, catalog))
    ]
    return Installed(default_toolkit=toolkit.name if toolkit else None).with_parts(
        *filter(None, [toolkit]), *environments, *_components(host, paths)
    )


def _toolkit(host: Host, home: str, cudnn_home: str | None) -> Toolkit | None:
    real = home
    if re.search(r"/store/home-[^/]*$", home):  # Links to a toolkit, and a wrapper of its nvcc.
        real = next(iter(host.builds.get(home, _UNKNOWN).needs), home).removesuffix("/bin/nvcc")
    found = next((each.version for each in host.machine.toolkits if each.path == real), None)
    release = re.search(r"-([0-9]+\.[0-9]+)(-[0-9a-f]{8})?$", real)
    if not (version := release[1] if release else found):
        return None
    added = [name for name in host.record.entries("wanted") if re.fullmatch(NAME, name)]
    added = added or [name for name in host.record.entries("package") if re.fullmatch(NAME, name)]
    packages = [
        name
        for name in added
        if name.endswith(f"-{version.replace('.', '-')}") and not re.search("compat|nsight", name)
    ]
    build, libraries = host.builds.get(real), [f"{real}/lib64"]
    source: Source = "nvidia" if packages else "host"
    if host.layout.build_of(real):
        source = "archive" if build and f"{real}/bin/nvcc" in build.needs else "conda"

    cudnn = None
    if source == "conda":
        cudnn = Library(build.contents.cudnn, source) if build and build.contents.cudnn else None
    elif cudnn_home and (label := re.search(rf"/cudnn-({NUMBER})-", cudnn_home)):
        cudnn, libraries = Library(label[1], "archive"), [f"{cudnn_home}/lib64", *libraries]
    elif own := next(iter(host.machine.cudnns), None):
        cudnn, libraries = Library(own.version, "host", own.path), [own.path, *libraries]
        if ours := [
            name for name in added if name.startswith("libcudnn") and name in host.packages
        ]:
            cudnn = Library(host.packages[ours[0]].version.partition("-")[0], "nvidia")
            packages += ours
    cuda = Library(version, source, real if source == "host" else None)
    return Toolkit(cuda, cudnn, home, tuple(libraries), cudnn_home, packages=tuple(packages))


def _environment(
    host: Host, name: str, folder: str, toolkit: Toolkit | None, catalog: Catalog
) -> Environment | None:
    build = host.builds.get(folder, _UNKNOWN)
    described = " ".join([folder, *build.needs])
    release = re.search(rf"/store/{name}-({NUMBER})-", described)
    python = re.search(r"/lib/python(3\.[0-9]+)/site-packages", described)
    if not release or not (python or name == "julia"):
        return None
    pairs = build.contents.built_with.items()
    wheels = {n: v for n, v in pairs if re.fullmatch(NAME, n) and re.fullmatch(NAME, v)}
    tag = wheels.get(name, "").partition("+")[2]
    has_cudnn = any(wheel.startswith("nvidia-cudnn") for wheel in wheels)
    uses_toolkit = name == "tensorflow" and not has_cudnn
    rows = [
        row
        for row in catalog.builds(name)
        if (str(row.version), row.arch) == (release[1], host.machine.arch)
        and (row.variant == tag if tag else not row.index)
        and (row.variant is None) == uses_toolkit
        and (name != "jax" or any(wheel.startswith(f"jax-{row.variant}") for wheel in wheels))
    ]
    row = next(iter(rows), None)
    stack = re.compile(r"(torch|tensorflow(-gpu)?|jax.*|nvidia-.*)")
    requirements = [f"{wheel}=={wheels[wheel]}" for wheel in wheels if stack.fullmatch(wheel)]
    if name == "julia":
        requirements = [f"julia={release[1]}", str(row.variant) if row else "CUDA"]
    # The catalog's pins of today, where the build has such a package.
    pins = [pin for pin in row.pins if re.split(r"[^\w.-]", pin)[0] in wheels] if row else []
    framework = Framework(
        name,
        release[1],
        python[1] if python else None,
        cuda=toolkit.name if toolkit and uses_toolkit else str(row.cuda.low if row else 0),
        cudnn=None,
        variant=row.variant if row else tag or None,
        requirements=(*(requirements or [f"{name}=={release[1]}"]), *pins),
        index=row.index if row else None,
        uses_toolkit=uses_toolkit,
        download_mb=_WHEELS_MB,
    )
    return Environment(name, (framework,), folder, toolkit)


def _components(host: Host, paths: Mapping[str, str]) -> Iterator[InstalledComponent]:
    for path in paths:
        name = path.rpartition("/")[2].removesuffix(".json")
        if path == host.layout.component_manifest(name) and re.fullmatch(r"\w+", name):
            yield InstalledComponent(name, folder=paths.get(host.layout.path(name)))
