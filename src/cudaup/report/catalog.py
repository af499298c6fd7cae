"""The catalog as tables."""

from collections.abc import Iterator
from itertools import groupby

from cudaup.catalog import Catalog
from cudaup.catalog.instances import Instance
from cudaup.catalog.rows import FrameworkBuild, series, version
from cudaup.model.machine import Gpu
from cudaup.model.request import FRAMEWORKS
from cudaup.report.table import table

Row = dict[str, str]
TOPICS = (*FRAMEWORKS, "cuda", "cudnn", "drivers", "gpus", "platforms", "instances")


def rows(catalog: Catalog, topic: str | None) -> list[Row]:
    if topic is None:
        return list(_overview(catalog))
    if topic in FRAMEWORKS:
        return list(_framework(catalog, topic))
    views = {
        "cuda": _cuda,
        "cudnn": _cudnn,
        "drivers": _drivers,
        "gpus": _gpus,
        "platforms": _platforms,
        "instances": _instances,
    }
    return list(views[topic](catalog))


def catalog_lines(rows: list[Row]) -> list[str]:
    header = list(dict.fromkeys(key for row in rows for key in row))
    return table(([row.get(key) or "-" for key in header] for row in rows), header)


def _overview(catalog: Catalog) -> Iterator[Row]:
    for topic in TOPICS:
        known = sorted(catalog.versions(topic), key=version)
        provenance = catalog.provenance(topic)
        yield {
            "topic": topic,
            "covers": f"{known[0]} to {known[-1]}" if known else "-",
            "date": provenance.date,
            "source": provenance.source,
        }


def _framework(catalog: Catalog, name: str) -> Iterator[Row]:
    """List the newest patch of each minor release on x86-64. TensorFlow's variants are alike."""
    builds = [b for b in catalog.builds(name) if b.arch == "x86_64"]
    for _, group in groupby(builds, lambda build: build.version.release[:2]):
        patches = list(group)
        newest = [build for build in patches if build.version == patches[0].version]
        yield from map(_build, newest[:1] if name == "tensorflow" else newest)


def _build(build: FrameworkBuild) -> Row:
    row = {
        name: text
        for name, text in {
            "release": f"{build.version}{'?' if build.assumed else ''}",
            "build": build.variant or "",
            "Python": str(build.pythons),
            "CUDA": str(build.cuda.low),
            "cuDNN": series(str(build.cudnn.low or "")),
        }.items()
        if text
    }
    return row | {"compute capability (+: also PTX)": str(build.archs)}


def _cuda(catalog: Catalog) -> Iterator[Row]:
    for cuda in reversed(catalog.cudas):
        yield {
            "CUDA": str(cuda.version),
            "runs from driver": cuda.floor,
            "PTX from branch": str(cuda.branch),
            "GCC up to": str(cuda.gcc),
            "compute capability": str(cuda.capability),
        }


def _cudnn(catalog: Catalog) -> Iterator[Row]:
    sources: dict[str, dict[str, set[int]]] = {}
    for source in ("archive", "wheels", "conda"):
        for cuda in catalog.cudas:
            for build in catalog.cudnn_builds(source, cuda.version, "x86_64"):
                majors = sources.setdefault(series(str(build)), {}).setdefault(source, set())
                majors.add(cuda.version.major)
    for name in sorted(sources, key=version, reverse=True):
        yield {
            "cuDNN": name,
            "compute capability": str(catalog.cudnn(version(name)).capability),
            "CUDA": " ".join(map(str, sorted(set().union(*sources[name].values())))),
            "sources": ", ".join(sources[name]),
        }


def _drivers(catalog: Catalog) -> Iterator[Row]:
    for branch in reversed(catalog.branches):
        yield {
            "branch": str(branch.number),
            "kind": branch.kind,
            "newest": branch.newest,
            "support ends": branch.until or "-",
            "kernel modules": ", ".join(branch.modules),
        }


def _gpus(catalog: Catalog) -> Iterator[Row]:
    for capability, models in groupby(catalog.gpus.models, lambda gpu: gpu.capability):
        yield {
            "capability": str(capability),
            "architecture": catalog.gpus.architecture(Gpu("", capability)).name,
            "models": ", ".join(gpu.name.removeprefix("GeForce ") for gpu in models),
        }


def _platforms(catalog: Catalog) -> Iterator[Row]:
    for platform in catalog.platforms:
        repository = platform.nvidia("x86_64")
        yield {
            "platform": platform.key,
            "Arm": "yes" if "aarch64" in platform.arches else "no",
            "NVIDIA's CUDA": str(repository.cuda),
            "NVIDIA's drivers": str(repository.drivers),
            "distro's drivers": " ".join(map(str, platform.distro_drivers)),
        }


def _instances(catalog: Catalog) -> Iterator[Row]:
    """Give one row to each run of instance types that are alike."""
    runs = groupby(catalog.instances.all, lambda each: (each.cloud, _instance_gpus(each)))
    for (cloud, gpus), run in runs:
        yield {"cloud": cloud, "GPUs": gpus, "types": ", ".join(each.type for each in run)}


def _instance_gpus(instance: Instance) -> str:
    if instance.attached:
        return f"--gpu {instance.attached.replace(' ', '|')}"
    notes = {
        "Arm": instance.arch == "aarch64",
        "NVSwitch": instance.nvswitch,
        "vGPU": instance.vgpu,
        "AMD": bool(instance.amd),
    }
    gpus = f"{instance.count} x {instance.gpu or instance.amd}"
    return ", ".join([gpus, *(note for note in notes if notes[note])])
