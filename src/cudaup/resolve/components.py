"""Choosing a build of each component for the CUDA, frameworks and machine that are settled."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import partial
from typing import Any, get_args

from packaging.version import Version

from cudaup.catalog import Catalog
from cudaup.catalog.files import Table
from cudaup.catalog.rows import Span, series, version
from cudaup.errors import Conflict
from cudaup.model.stack import Component, ComponentSource
from cudaup.resolve import drivers
from cudaup.resolve.case import Case, Refusal, Stage, capital, listed, narrow
from cudaup.resolve.drivers import Option
from cudaup.resolve.libraries import lacks_glibc, lacks_kernels

SOURCES: tuple[ComponentSource, ...] = get_args(ComponentSource)
"""In the order of preference."""
PACKAGES = ("nvidia", "distro", "bundle")
_KINDS = {"wsl": "under WSL", "container": "inside a container"}


@dataclass(frozen=True)
class Beside:
    """What a component has to work with."""

    cuda: Version
    cudnn: str | None = None
    tensorflow: Version | None = None


def choose(case: Case, driver: Option, beside: Beside) -> Iterator[Component]:
    for name in case.request.components:
        if name != "compat":
            yield _best(case, name, beside)
        elif driver.compat:
            yield _best(case, name, Beside(driver.compat))
        else:
            yield replace(_best(case, name, beside), active=False)


def forward(case: Case, kept: Option) -> list[Option]:
    """What a kept driver can stand in for with `compat`, oldest first."""
    if "compat" not in case.request.components or kept.choice.action != "keep":
        return []
    bases = _row(case, "compat")["drivers"]
    releases = []
    for cuda in case.catalog.cudas:
        fits = any(cuda.version in Span.parse(s) and kept.branch in bases[s] for s in bases)
        if fits and cuda.branch > kept.branch and not drivers.fits_branch(case, cuda.branch):
            with suppress(Refusal):
                _best(case, "compat", Beside(cuda.version))
                releases.append(cuda)
    if not releases:
        return []
    limit = f"on driver {kept.version}, compat reaches only CUDA {releases[-1].version}"
    return [Option(kept.choice, cuda.driver, limit, cuda.version) for cuda in releases]


def find_component(
    catalog: Catalog,
    name: str,
    version: str | None,
    cuda: str | None,
    source: str,
    active: bool = True,
) -> Component:
    """Look up the build that a host's state names. Raise Conflict if the catalog lacks it."""
    if name in catalog.table("components")["component"]:
        for build in _builds(catalog, name):
            if (build.version, build.cuda, build.source) == (version, cuda, source):
                return replace(build, active=active)
    described = " ".join(filter(None, [name, version, cuda and f"for CUDA {cuda}"]))
    raise Conflict(f"The catalog no longer has the component {described} from {source}.")


def _row(case: Case, name: str) -> Table:
    row: Table = case.catalog.table("components")["component"][name]
    return row


def _best(case: Case, name: str, beside: Beside) -> Component:
    rules = (
        _fits_kind,
        _fits_gpu,
        _can_load_module,
        _is_loaded_by_tensorflow,
        _fits_cuda,
        _fits_cudnn,
        _has_kernels,
        _has_root,
        _is_carried,
        _replaces_nothing,
        _fits_glibc,
    )
    return narrow(
        sorted(_builds(case.catalog, name), key=partial(_rank, case, beside.cuda), reverse=True),
        [partial(rule, case, beside) for rule in rules],
        Stage.COMPONENT,
        lambda _, clause: f"The component {name} {clause}.",
    )[0]


def _builds(catalog: Catalog, name: str) -> Iterator[Component]:
    table = catalog.table("components")
    row, repositories = table["component"][name], table["repository"]
    for source in (source for source in SOURCES if source in row):
        for number, cuda, own in _listed(catalog, row, source):
            facts = {**row, **row[source], **own}
            if source == "unpacked":
                place = facts["repository"]
                if not isinstance(place, str):
                    place = next((place[s] for s in place if str(cuda) in Span.parse(s)), None)
                facts = {**repositories.get(place, {}), **facts, "repository": place}
            yield Component(name, number, cuda, source, facts)


def _listed(
    catalog: Catalog, row: Table, source: str
) -> list[tuple[str | None, str | None, Table]]:
    """Version, CUDA and own facts. Some have a build for each CUDA release, and some just one."""
    if span := row[source].get("releases"):
        releases = (cuda.version for cuda in catalog.cudas)
        return [(None, str(release), {}) for release in releases if release in Span.parse(span)]
    if "builds" not in row:
        return [(None, None, {})]
    labels = ((label.partition("+cuda"), own) for label, own in row["builds"].items())
    return [
        (number, cuda or None, own)
        for (number, _, cuda), own in labels
        if source in own["from"].split()
    ]


def _rank(case: Case, cuda: Version, build: Component) -> tuple[Any, ...]:
    """The greatest is best: by the source asked for, a CUDA no newer, the source, then nearness."""
    request = case.request
    built = version(build.cuda) if build.cuda else cuda
    wants_conda = bool(request.prefix) or request.source == "conda"
    return (
        built.major == cuda.major,
        (build.source == "conda") == wants_conda,
        request.source != "archive" or build.source not in PACKAGES,
        built <= cuda,
        -SOURCES.index(build.source),
        -abs(built.minor - cuda.minor) if built.minor or built == cuda else -cuda.minor,
        version(build.version or "0"),
    )


def _fits_kind(case: Case, beside: Beside, build: Component) -> str | None:
    kind = case.machine.kind
    return None if kind in build.facts.get("on", [kind]) else f"cannot work {_KINDS[kind]}"


def _fits_gpu(case: Case, beside: Beside, build: Component) -> str | None:
    if sort := build.facts.get("gpus"):
        for gpu in case.gpus:
            if re.search(case.catalog.table("components")["gpus"][sort], gpu.name):
                return f"works only on a {sort} GPU, and the {gpu.name} is not known to be one"
    return None


def _can_load_module(case: Case, beside: Beside, build: Component) -> str | None:
    machine = case.machine
    if build.facts.get("dkms") and machine.secure_boot and not machine.dkms_key_enrolled:
        return "builds a kernel module, which Secure Boot would refuse: no DKMS key is enrolled"
    return None


def _is_loaded_by_tensorflow(case: Case, beside: Beside, build: Component) -> str | None:
    spans = [
        own["tensorflow"] for own in build.facts.get("builds", {}).values() if "tensorflow" in own
    ]
    last = max((Span.parse(span).high or version("0") for span in spans), default=None)
    if not (beside.tensorflow and last) or beside.tensorflow.release[:2] > last.release:
        return None
    if beside.tensorflow in Span.parse(build.facts.get("tensorflow", "")):
        return None
    return f"has no known build that TensorFlow {beside.tensorflow} loads"


def _fits_cuda(case: Case, beside: Beside, build: Component) -> str | None:
    """From 11 on, a library works with every CUDA of its major version."""
    built, cuda = version(build.cuda or str(beside.cuda)), beside.cuda
    exact = build.facts.get("exact") or cuda.major < 11
    fits = built == cuda if exact else built.major == cuda.major
    return None if fits else f"has no known build for CUDA {cuda}"


def _fits_cudnn(case: Case, beside: Beside, build: Component) -> str | None:
    needed = build.facts.get("cudnn")
    if not needed or (beside.cudnn and beside.cudnn in Span.parse(needed)):
        return None
    has = f"cuDNN {series(beside.cudnn)}" if beside.cudnn else "none"
    return f"needs cuDNN {needed} with CUDA {beside.cuda}, and this stack has {has}"


def _has_kernels(case: Case, beside: Beside, build: Component) -> str | None:
    span = build.facts.get("capability")
    clause = span and lacks_kernels(case, Span.parse(span), newest=True)
    return f"would be {build.title}, which {clause}" if clause else None


def _has_root(case: Case, beside: Beside, build: Component) -> str | None:
    if case.request.prefix and (build.facts.get("root") or build.source in PACKAGES):
        return "changes the system, which cuda_prefix leaves alone"
    return None


def _is_carried(case: Case, beside: Beside, build: Component) -> str | None:
    facts, machine = build.facts, case.machine
    key = case.platform.key if case.platform else ""
    patterns = facts.get("platforms") or facts.get("inside") or ["*"]
    carried = [
        facts.get("arch", machine.arch) == machine.arch,
        any(fnmatch(key, pattern) for pattern in patterns),
        bool(key) or not (facts.get("root") or build.source in PACKAGES),
        build.source not in ("archive", "bundle") or file_for(build, key, machine.arch),
        build.source != "unpacked" or facts["repository"],
        build.source != "nvidia" or _in_repository(case, build),
    ]
    if all(carried):
        return None
    cuda = f" for CUDA {beside.cuda}" if build.cuda else ""
    return f"has no build{cuda} on {machine.os} ({machine.arch}) that cudaup can find and check"


def file_for(build: Component, platform: str, arch: str) -> str | None:
    """The hash, size and address of the one download that suits."""
    files: dict[str, str] = build.facts.get("files", {})
    return files.get(f"{platform} {arch}") or files.get(arch) or files.get("any")


def _in_repository(case: Case, build: Component) -> bool:
    span = case.repository.cuda if case.repository else Span()
    if build.cuda and "." not in build.cuda:
        return bool(span.low and span.low.major <= int(build.cuda) <= (span.high or span.low).major)
    return build.cuda in span if build.cuda else bool(span)


def _replaces_nothing(case: Case, beside: Beside, build: Component) -> str | None:
    """Replacing a package could break what was built with it, and cannot be rolled back."""
    if build.source != "nvidia" or "family" not in build.facts:
        return None
    pin = build.facts["pin"].format(version=build.version, cuda=build.cuda)
    for name, present in case.machine.libraries:
        if re.fullmatch(build.facts["family"], name) and not fnmatch(present, pin):
            return f"would replace the package {name} {present}"
    return None


def _fits_glibc(case: Case, beside: Beside, build: Component) -> str | None:
    return lacks_glibc(case, version(build.facts.get("glibc", "2.17")))


def reasons(case: Case, chosen: Sequence[Component], beside: Beside) -> Iterator[str]:
    for each in chosen:
        driver = case.machine.driver
        if each.name == "compat" and each.active and driver:
            yield f"compat lets driver {driver.version} run CUDA {each.cuda}."
        elif each.name == "compat":
            yield "compat is installed but not used, since the driver serves all of this itself."
        elif beside.tensorflow and beside.tensorflow in Span.parse(
            each.facts.get("tensorflow", "")
        ):
            abi = version(each.version or "0").major
            library = f"lib{each.facts['loads'][0]}.so.{abi}"
            yield f"TensorFlow {beside.tensorflow} loads {library}, so it gets {each.title}."
        elif each.cuda and "." in each.cuda and version(each.cuda) != beside.cuda:
            yield f"{each.title} is built with CUDA {each.cuda}, the nearest to {beside.cuda}."


def warnings(case: Case, chosen: Sequence[Component], beside: Beside) -> Iterator[str]:
    yield from (each.facts["warning"] for each in chosen if "warning" in each.facts)
    names = {each.name: each for each in chosen}
    if "tensorrt" in names and beside.tensorflow and "tensorflow" not in names["tensorrt"].facts:
        yield f"TensorFlow {beside.tensorflow} does not use TensorRT; 2.17 was the last that did."
    pattern = case.catalog.table("components")["gpus"]["data-centre or workstation"]
    cards = [card for card in case.cards if re.search(pattern, card.gpu.name)]
    if "rdma" in names and cards:
        yield f"{capital(listed(cards))} has no GPUDirect RDMA, so transfers go through the host."
