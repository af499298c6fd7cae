"""What follows from the versions and names that a log states, given the catalog."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from packaging.version import Version

from cudaup.catalog import Catalog
from cudaup.errors import BadInput

Values = Mapping[str, str]

FACTS = (
    *("pre-turing", "recent-gpu", "blackwell"),
    *("below-build", "within-build", "above-build"),
    *("driver-below-cuda", "same-branch", "compilers-differ", "no-such-index"),
)
"""All that `deduce` can establish."""

_TURING, _AMPERE, _BLACKWELL = Version("7.5"), Version("8.0"), Version("10.0")


def complete(stated: Values, catalog: Catalog) -> dict[str, str]:
    """Give each value that the log states one spelling, and add those that follow from them."""
    values = dict(stated)
    for step in (_capability, _build_cuda, _driver_cuda, _library_cuda, _remedies, _pythons):
        values.update(list(step(values, catalog)))
    if values.get("driver", "").startswith(values.get("libraries", "none")):
        del values["libraries"]  # That was the installed driver's version, not the loaded one's.
    return values


def deduce(values: Values, catalog: Catalog) -> set[str]:
    facts = {}
    if "capability" in values:
        gpu = Version(values["capability"])
        facts["pre-turing"] = gpu < _TURING
        facts["recent-gpu"] = gpu >= _AMPERE
        facts["blackwell"] = gpu >= _BLACKWELL
        if built := _built_for(values, catalog):
            # Machine code runs on the later GPUs of its own major version.
            facts["below-build"] = gpu < min(built)
            facts["above-build"] = gpu.major > max(built).major
            facts["within-build"] = not (facts["below-build"] or facts["above-build"])
    if "driver_cuda" in values and "cuda" in values:
        facts["driver-below-cuda"] = _major(values["driver_cuda"]) < _major(values["cuda"])
    if "driver" in values and "libraries" in values:
        facts["same-branch"] = _major(values["driver"]) == _major(values["libraries"])
    if "gcc" in values and "used_gcc" in values:
        facts["compilers-differ"] = values["gcc"] != values["used_gcc"]
    if "index" in values:
        variants = {build.variant for build in catalog.builds("torch")}
        facts["no-such-index"] = values["index"].lower() not in variants
    return {fact for fact, holds in facts.items() if holds}


def _capability(values: Values, catalog: Catalog) -> Iterator[tuple[str, str]]:
    if stated := values.get("architecture") or values.get("capability"):
        yield "capability", _dotted(stated)
    elif "pci_id" in values:
        yield "capability", str(catalog.gpu_by_id(values["pci_id"]).capability)
    elif "gpu" in values:
        with suppress(BadInput):  # The log's name for its GPU is cut short or ambiguous.
            yield "capability", str(catalog.gpu(values["gpu"]).capability)


def _build_cuda(values: Values, catalog: Catalog) -> Iterator[tuple[str, str]]:
    if "cuda" not in values and "variant" in values:
        yield "cuda", _dotted(values["variant"])


def _driver_cuda(values: Values, catalog: Catalog) -> Iterator[tuple[str, str]]:
    if values.get("driver_cuda", "").isdigit():
        major, rest = divmod(int(values["driver_cuda"]), 1000)  # 11040 is 11.4.
        yield "driver_cuda", f"{major}.{rest // 10}"
    elif "driver_cuda" not in values and "driver" in values:
        for cuda in catalog.cudas:  # Oldest first, so the newest that it supports stands.
            if cuda.branch <= _major(values["driver"]):
                yield "driver_cuda", str(cuda.version)


def _library_cuda(values: Values, catalog: Catalog) -> Iterator[tuple[str, str]]:
    """Read CUDA's version from a soname. Up to 10.0 all had it; since 11, a few have its major."""
    library = values.get("library", "").lower()
    if found := re.fullmatch(
        r"libcu(?!dnn)\w+\.so\.([789]\.\d|10\.0)|libcudart\.so\.(10\.\d)", library
    ):
        yield "library_cuda", found[1] or found[2]
    elif found := re.match(r"lib(cudart|cublas|cublaslt|nvrtc|nvjitlink)\.so\.(1[1-9])", library):
        yield "library_cuda", found[2]


def _remedies(values: Values, catalog: Catalog) -> Iterator[tuple[str, str]]:
    for cuda in reversed(catalog.cudas):
        if _within(cuda.version, values.get("cuda")):
            yield "needed_driver", cuda.driver
    if "capability" not in values:
        return
    gpu = Version(values["capability"])
    if cudas := [cuda.version for cuda in catalog.cudas if gpu in cuda.capability]:
        yield "first_cuda", str(cudas[0])
        if cudas[-1] != catalog.cudas[-1].version:
            yield "last_cuda", str(cudas[-1])
    if "framework" in values and (name := values["framework"].lower()) in ("torch", "tensorflow"):
        builds = [b for b in catalog.builds(name) if b.arch == "x86_64" and b.archs.runs_on(gpu)]
        if builds:
            yield "suitable_build", str(builds[0])


def _pythons(values: Values, catalog: Catalog) -> Iterator[tuple[str, str]]:
    if "package" in values:
        yield "package", (package := values["package"].lower())
        for build in reversed(catalog.builds(package)):
            if _within(build.version, values.get("release")):
                yield "pythons", str(build.pythons)


def _built_for(values: Values, catalog: Catalog) -> list[Version]:
    """Find the build's compute capabilities: in the log, else in the catalog."""
    if "built_for" in values:
        return [Version(_dotted(each)) for each in re.findall(r"\d[\d.]+", values["built_for"])]
    for name in ("torch", "tensorflow"):
        if name in values:
            builds = [
                build
                for build in catalog.builds(name)
                if build.version.release[:2] == Version(values[name]).release[:2]
                and values.get("variant", build.variant) == build.variant
            ]
            if builds:
                return [capability for build in builds for capability in build.archs.binary]
    spans = [cuda.capability for cuda in catalog.cudas if _within(cuda.version, values.get("cuda"))]
    return [end for span in spans for end in (span.low, span.high) if end]


def _within(release: Version, named: str | None) -> bool:
    return f"{release}.".startswith(f"{named}.")


def _dotted(text: str) -> str:
    """Write "86", "cu121" and "8 minor: 6" as "8.6", "12.1" and "8.6"."""
    digits = re.sub(r"\D", "", text)
    return f"{int(digits[:-1])}.{digits[-1]}"


def _major(version: str) -> int:
    return int(version.split(".")[0])
