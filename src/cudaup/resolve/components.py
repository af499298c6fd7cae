"""Choosing a build of each component for the CUDA, frameworks and machine that are settled."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import partial

from packaging.version import Version

from cudaup.catalog import Catalog
from cudaup.catalog.components import SOURCES
from cudaup.catalog.rows import Span, series, version
from cudaup.errors import Conflict, Reason
from cudaup.lines import listed
from cudaup.model.stack import Component
from cudaup.resolve import drivers, offers, package_names
from cudaup.resolve.context import ResolveContext
from cudaup.resolve.drivers import DriverCandidate
from cudaup.resolve.libraries import check_glibc, check_kernels
from cudaup.resolve.rejection import Rejection, Stage, filter_candidates

_KINDS = {"wsl": "under WSL", "container": "inside a container", "machine": "on a plain machine"}


@dataclass(frozen=True)
class StackVersions:
    """What a component has to work with."""

    cuda: Version
    cudnn: str | None = None
    tensorflow: Version | None = None


def choose(
    context: ResolveContext, driver: DriverCandidate, stack: StackVersions
) -> Iterator[Component]:
    """Yield the best build of each component that the request names, or raise Rejection."""
    for name in context.request.components:
        if name != "compat":
            yield _best(context, name, stack)
        elif driver.compat:
            yield _best(context, name, StackVersions(driver.compat))
        else:
            yield replace(_best(context, name, stack), active=False)


def with_compat(context: ResolveContext, kept: DriverCandidate) -> list[DriverCandidate]:
    """List the newer drivers that a kept one can stand in for with `compat`, oldest first."""
    if "compat" not in context.request.components or kept.choice.action != "keep":
        return []
    releases = []
    for cuda in context.catalog.cudas:
        runs = kept.branch in context.catalog.components.compat_branches(cuda.version)
        if runs and cuda.branch > kept.branch and not drivers.check_branch(context, cuda.branch):
            with suppress(Rejection):
                _best(context, "compat", StackVersions(cuda.version))
                releases.append(cuda)
    if not releases:
        return []
    limit = Reason(
        "compat-limit",
        "On driver {driver}, compat reaches only CUDA {cuda}.",
        driver=kept.version,
        cuda=releases[-1].version,
    )
    return [DriverCandidate(kept.choice, cuda.driver, limit, cuda.version) for cuda in releases]


def find_component(
    catalog: Catalog,
    name: str,
    version: str | None,
    cuda: str | None,
    source: str,
    active: bool = True,
) -> Component:
    """Look up the build that a host's state names. Raise Conflict if the catalog lacks it."""
    for build in catalog.components.builds(name):
        if (build.version, build.cuda, build.source) == (version, cuda, source):
            return replace(build, active=active)
    raise Conflict(
        Reason(
            "unknown-component",
            "The catalog no longer has the component {component} from {source}.",
            component=" ".join(filter(None, [name, version, cuda and f"for CUDA {cuda}"])),
            source=source,
        )
    )


def _best(context: ResolveContext, name: str, stack: StackVersions) -> Component:
    rules = (
        _fits_kind,
        _fits_gpu,
        _can_load_module,
        _is_loaded_by_tensorflow,
        _fits_cuda,
        _fits_cudnn,
        _has_kernels,
        _has_root,
        _is_available,
        _replaces_nothing,
        _fits_glibc,
    )
    builds = context.catalog.components.builds(name)
    return filter_candidates(
        sorted(builds, key=partial(_rank, context, stack.cuda), reverse=True),
        [partial(rule, context, stack) for rule in rules],
        Stage.COMPONENT,
        lambda reason: reason.within("{reason}", component=name),
    )[0]


def _rank(context: ResolveContext, cuda: Version, build: Component) -> tuple[object, ...]:
    """Rank a build by the source asked for, a CUDA no newer, the source, then nearness.

    The greatest is best.
    """
    request = context.request
    built = version(build.cuda) if build.cuda else cuda
    wants_conda = bool(request.prefix) or request.source == "conda"
    return (
        built.major == cuda.major,
        (build.source == "conda") == wants_conda,
        request.source != "archive" or not build.packaged,
        built <= cuda,
        -SOURCES.index(build.source),
        -abs(built.minor - cuda.minor) if built.minor or built == cuda else -cuda.minor,
        version(build.version or "0"),
    )


def _fits_kind(context: ResolveContext, stack: StackVersions, build: Component) -> Reason | None:
    kind = context.machine.kind
    if kind in build.recipe.on:
        return None
    return Reason(
        "wrong-kind-of-host", "The component {component} cannot work {where}.", where=_KINDS[kind]
    )


def _fits_gpu(context: ResolveContext, stack: StackVersions, build: Component) -> Reason | None:
    grade = build.recipe.gpus
    for gpu in context.gpus:
        if grade and not context.catalog.components.is_of_grade(gpu.name, grade):
            return Reason(
                "wrong-grade-of-gpu",
                "The component {component} works only on a {grade} GPU, and the {gpu} is not "
                "known to be one.",
                grade=grade,
                gpu=gpu.name,
            )
    return None


def _can_load_module(
    context: ResolveContext, stack: StackVersions, build: Component
) -> Reason | None:
    machine = context.machine
    if build.recipe.dkms and machine.secure_boot and not machine.dkms_key_enrolled:
        return Reason(
            "secure-boot",
            "The component {component} builds a kernel module, which Secure Boot would refuse: "
            "no DKMS key is enrolled.",
        )
    return None


def _is_loaded_by_tensorflow(
    context: ResolveContext, stack: StackVersions, build: Component
) -> Reason | None:
    """Check a build against a TensorFlow that is old enough to load one particular build."""
    siblings = context.catalog.components.builds(build.name)
    last = max(filter(None, (Span.parse(b.recipe.tensorflow).high for b in siblings)), default=None)
    if not (stack.tensorflow and last) or stack.tensorflow.release[:2] > last.release:
        return None
    if stack.tensorflow in Span.parse(build.recipe.tensorflow):
        return None
    return Reason(
        "no-build-for-tensorflow",
        "The component {component} has no known build that TensorFlow {tensorflow} loads.",
        tensorflow=stack.tensorflow,
    )


def _fits_cuda(context: ResolveContext, stack: StackVersions, build: Component) -> Reason | None:
    """Check a build against the CUDA. From 11 on, any of the same major version will do."""
    built, cuda = version(build.cuda or str(stack.cuda)), stack.cuda
    exact = build.recipe.exact or cuda.major < 11
    if built == cuda or (not exact and built.major == cuda.major):
        return None
    return Reason(
        "no-build-for-cuda",
        "The component {component} has no known build for CUDA {cuda}.",
        cuda=cuda,
    )


def _fits_cudnn(context: ResolveContext, stack: StackVersions, build: Component) -> Reason | None:
    needed = build.recipe.cudnn
    if not needed or (stack.cudnn and stack.cudnn in Span.parse(needed)):
        return None
    return Reason(
        "no-build-for-cudnn",
        "The component {component} needs cuDNN {needed} with CUDA {cuda}, and this stack has "
        "{cudnn}.",
        needed=needed,
        cuda=stack.cuda,
        cudnn=f"cuDNN {series(stack.cudnn)}" if stack.cudnn else "none",
    )


def _has_kernels(context: ResolveContext, stack: StackVersions, build: Component) -> Reason | None:
    span = Span.parse(build.recipe.capability)
    reason = check_kernels(context, build.title, span, newest=True) if span else None
    return reason and reason.within("The component {component} would be {subject}. {reason}")


def _has_root(context: ResolveContext, stack: StackVersions, build: Component) -> Reason | None:
    if context.request.prefix and _changes_system(build):
        return Reason(
            "needs-root",
            "The component {component} changes the system, which cuda_prefix leaves alone.",
        )
    return None


def _changes_system(build: Component) -> bool:
    return build.recipe.root or build.packaged


def _is_available(context: ResolveContext, stack: StackVersions, build: Component) -> Reason | None:
    recipe, machine = build.recipe, context.machine
    key = context.platform.key if context.platform else ""
    conditions = [
        recipe.arch in ("", machine.arch),
        any(fnmatch(key, pattern) for pattern in recipe.platforms or recipe.inside or ["*"]),
        bool(key) or not _changes_system(build),
        build.source not in ("archive", "bundle") or build.file_for(key, machine.arch),
        build.source != "unpacked" or recipe.repository,
        build.source != "nvidia" or _in_repository(context, build),
    ]
    if all(conditions):
        return None
    return Reason(
        "component-unavailable",
        "The component {component} has no {build} on {os} ({arch}) that cudaup can find and check.",
        build=f"build for CUDA {stack.cuda}" if build.cuda else "build",
        os=machine.os,
        arch=machine.arch,
    )


def _in_repository(context: ResolveContext, build: Component) -> bool:
    packages = context.machine.offers_of("nvidia").packages
    if packages is not None and context.platform and build.pin != "*":
        return offers.has(packages, package_names.component(build, context.platform), build.pin)
    return bool(
        context.platform and offers.is_expected(build, context.platform, context.machine.arch)
    )


def _replaces_nothing(
    context: ResolveContext, stack: StackVersions, build: Component
) -> Reason | None:
    """Reject replacing a package, which could break its users and cannot be rolled back."""
    if build.source != "nvidia" or not build.recipe.family:
        return None
    for name, present in context.machine.libraries:
        if re.fullmatch(build.recipe.family, name) and not fnmatch(present, build.pin):
            return Reason(
                "would-replace-package",
                "The component {component} would replace the package {package} {version}.",
                package=name,
                version=present,
            )
    return None


def _fits_glibc(context: ResolveContext, stack: StackVersions, build: Component) -> Reason | None:
    return check_glibc(context, f"The component {build.name}", version(build.recipe.glibc))


def reasons(
    context: ResolveContext, chosen: Sequence[Component], stack: StackVersions
) -> Iterator[str]:
    """Explain the choices that are not obvious."""
    driver, tensorflow = context.machine.driver, stack.tensorflow
    for each in chosen:
        if each.name == "compat" and each.active and driver:
            yield f"compat lets driver {driver.version} run CUDA {each.cuda}."
        elif each.name == "compat":
            yield "compat is installed but not used, since the driver is new enough by itself."
        elif tensorflow and each.recipe.loads and tensorflow in Span.parse(each.recipe.tensorflow):
            library = f"lib{each.recipe.loads[0]}.so.{version(each.version or '0').major}"
            yield f"TensorFlow {tensorflow} loads {library}, so it gets {each.title}."
        elif each.cuda and "." in each.cuda and version(each.cuda) != stack.cuda:
            yield f"{each.title} is built with CUDA {each.cuda}, the nearest to {stack.cuda}."


def warnings(
    context: ResolveContext, chosen: Sequence[Component], stack: StackVersions
) -> Iterator[str]:
    yield from (each.recipe.warning for each in chosen if each.recipe.warning)
    names = {each.name: each for each in chosen}
    if "tensorrt" in names and stack.tensorflow and not names["tensorrt"].recipe.tensorflow:
        yield f"TensorFlow {stack.tensorflow} does not use TensorRT; 2.17 was the last that did."
    if "rdma" in names:
        is_of_grade = context.catalog.components.is_of_grade
        gpus = [g for g in context.gpus if not is_of_grade(g.name, "data-centre or workstation")]
        if gpus:
            yield f"The {listed(gpus)} has no GPUDirect RDMA, so transfers go through the host."
