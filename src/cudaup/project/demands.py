"""What a project and the settings ask for together, sorted into frameworks and all the rest."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from cudaup.catalog import Catalog
from cudaup.catalog.ecosystem import Ecosystem
from cudaup.model.request import Constraint, Request
from cudaup.project.files.project import Dependency, Origin, Project, Source, applies

# The frameworks, in the order in which they decide NVIDIA's libraries: torch pins those, and JAX
# sets lower bounds. The first that a project has is its lead.
LEAD_ORDER = ("torch", "jax", "tensorflow")
# What is released with torch, in step with it.
COMPANIONS = ("torchvision", "torchaudio", "xformers", "triton")

FRAMEWORK_INDEX = re.compile(
    r"://(download\.pytorch\.org/whl|storage\.googleapis\.com/jax-releases)"
)
_WHEEL = re.compile(
    r".*/(torch|torchvision|torchaudio|jaxlib|tensorflow(?:_gpu)?)-(\d[^-/]*)-.*whl"
)


@dataclass(frozen=True)
class Demand:
    """What is asked of one framework."""

    lines: tuple[Dependency, ...] = ()
    variant: str | None = None
    """The build that a line names, as in 2.0.1+cu118."""
    preferred: str | None = None
    """The build whose index the project names."""

    @property
    def specifier(self) -> SpecifierSet:
        return SpecifierSet(",".join(str(line.specifier) for line in self.lines))

    @property
    def constraint(self) -> Constraint:
        text = str(self.specifier).removeprefix("==") or "latest"
        return Constraint(
            f"{text}+{self.variant}" if self.variant else text, self.specifier, self.variant
        )


@dataclass(frozen=True)
class Demands:
    """For one Python on one kind of host."""

    project: Project
    """With each framework under its own name, and with no choice of build."""
    frameworks: dict[str, Demand]
    notes: tuple[str, ...]

    @property
    def named(self) -> list[str]:
        """The frameworks that it names itself, or that its lock does."""
        names = {line.name for line in self.project.dependencies + self.project.locked}
        return [name for name in LEAD_ORDER if name in names]


def demands(
    project: Project, request: Request, catalog: Catalog, python: str, arch: str
) -> Demands:
    """Apply the markers, take the builds off the lines, and let the settings override the files."""
    ecosystem = catalog.ecosystem
    project = _without_framework_urls(_for_host(project, python, arch).without(*ecosystem.ignored))
    named = _torch_build(str(line.specifier) for line in project.lines_of("torch"))
    variants = {"torch": None if request.cuda else named}
    project, notes = _without_variants(project, ecosystem), list(project.notes)
    for name, constraint in request.frameworks:
        allowed = [each for each in catalog.versions(name) if constraint.allows(each)]
        overridden = [
            line for line in project.lines_of(name) if not any(line.specifier.filter(allowed))
        ]
        if overridden:
            notes.append(f"{name}={constraint} overrides {overridden[0].origin}.")
            project = project.without(name)
        if overridden and name == "torch":
            project = _unpinned(project, *COMPANIONS)
        if overridden or constraint.variant:
            variants[name] = constraint.variant
        origin = Origin("a setting", text=f"{name}={constraint}")
        setting = Dependency(Requirement(f"{name}{constraint.specifier}"), origin)
        project += Project(dependencies=(setting,))
    theirs = [each for each in project.indexes if FRAMEWORK_INDEX.search(each.url)]
    preferred = {"torch": _torch_build(index.url for index in theirs)}
    return Demands(
        replace(project, indexes=tuple(each for each in project.indexes if each not in theirs)),
        {n: Demand(project.lines_of(n), variants.get(n), preferred.get(n)) for n in LEAD_ORDER},
        tuple(notes),
    )


def without_nvidia_pins(project: Project, ecosystem: Ecosystem) -> Project:
    """Drop pins of NVIDIA's wheels: a freeze has one build's, which may not be this host's."""
    wheels = [*ecosystem.wheels.all, "cuda-bindings"]
    pinned = [name for name in wheels if any(line.is_pin for line in project.lines_of(name))]
    return project.without(*pinned)


def _for_host(project: Project, python: str, arch: str) -> Project:
    """Keep the lines whose markers hold, and drop the markers."""

    def kept(lines: tuple[Dependency, ...]) -> tuple[Dependency, ...]:
        applying = (each for each in lines if applies(each.requirement.marker, python, arch))
        return tuple(each.with_specifier(each.specifier) for each in applying)

    return replace(
        project,
        dependencies=kept(project.dependencies),
        constraints=kept(project.constraints),
        locked=kept(project.locked),
        overrides=kept(project.overrides),
        sources=tuple(
            replace(s, marker=None) for s in project.sources if applies(s.marker, python, arch)
        ),
    )


def _without_framework_urls(project: Project) -> Project:
    """Replace the URL of a framework's wheel, which suits one Python only, with its release."""

    def release(source: Source) -> Dependency | None:
        found = _WHEEL.match(source.location) if FRAMEWORK_INDEX.search(source.location) else None
        text = found and f"{found[1]}=={found[2].replace('%2B', '+')}"
        return Dependency(Requirement(text), source.origin) if text else None

    releases = tuple(filter(None, map(release, project.sources)))
    others = tuple(source for source in project.sources if not release(source))
    return replace(project, sources=others) + Project(dependencies=releases)


def _torch_build(texts: Iterable[str]) -> str | None:
    """The build in the first version or URL that names one."""
    return next((found[1] for text in texts if (found := re.search(r"[+/](cu\d+)", text))), None)


def _without_variants(project: Project, ecosystem: Ecosystem) -> Project:
    """Name each framework by its own name, and leave its build to the resolver."""
    has_jax = any(line.specifier for line in project.lines_of("jax"))

    def normalised(line: Dependency) -> Dependency:
        name = ecosystem.aliases.get(line.name, line.name)
        specifier = re.sub(r"\+[\w.]+", "", str(line.specifier)).replace("===", "==")
        if name == "jax" and line.name != name and has_jax:
            specifier = ""  # jaxlib follows jax, and is often a release behind it.
        if name in LEAD_ORDER:
            same = line.name == name and specifier == str(line.specifier)
            return Dependency(
                Requirement(name + specifier), line.origin, line.hashes if same else ()
            )
        if name in COMPANIONS and specifier != str(line.specifier):
            return replace(line.with_specifier(specifier), hashes=())
        return line

    return replace(
        project,
        dependencies=tuple(map(normalised, project.dependencies)),
        constraints=tuple(map(normalised, project.constraints)),
        locked=tuple(map(normalised, project.locked)),
    )


def _unpinned(project: Project, *names: str) -> Project:
    wanted = [each for each in project.dependencies if each.name in names]
    free = tuple(replace(each.with_specifier(""), hashes=()) for each in wanted)
    return project.without(*names) + Project(dependencies=free)
