"""What cudaup has installed on a host. Each part holds enough to be built again."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeVar

from packaging.version import Version

from cudaup.model.machine import Gpu, Module
from cudaup.model.packages import PackageSet
from cudaup.model.stack import ComponentSource, Framework, Library

TITLES = {"tensorflow": "TensorFlow", "torch": "PyTorch", "jax": "JAX", "julia": "Julia"}


@dataclass(frozen=True)
class InstalledDriver:
    version: str
    module: Module | None = None
    runfile: bool = False

    @property
    def key(self) -> str:
        """The name that it is saved under."""
        return "-".join([self.version, *self._kind])

    @property
    def _kind(self) -> list[str]:
        return [*([self.module] if self.module else []), *(["runfile"] if self.runfile else [])]

    def __str__(self) -> str:
        return f"{self.version} ({', '.join(self._kind)})" if self._kind else self.version


@dataclass(frozen=True)
class AssumedGpu:
    """What `cuda_gpu` named on a machine with no GPU, so that later commands there need not.

    On any other machine, such as one started from an image of it, a missing GPU is still a fault.
    """

    hostname: str
    model: str
    capability: str
    known: bool = True

    def __post_init__(self) -> None:
        Version(self.capability)

    @property
    def gpu(self) -> Gpu:
        return Gpu(self.model, Version(self.capability), known=self.known)


@dataclass(frozen=True)
class Toolkit:
    cuda: Library
    cudnn: Library | None
    home: str
    libraries: tuple[str, ...] = ()
    """The folders of its shared libraries, cuDNN's first."""
    cudnn_home: str | None = None
    """cuDNN's own folder, where it is neither in the home nor in the system's."""
    gcc: int | None = None
    packages: tuple[str, ...] = ()
    substitute: bool = field(default=False, compare=False)
    """Whether it was chosen from what the source carried, which was not what the catalog says."""

    @property
    def name(self) -> str:
        return self.cuda.version

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.home, *self.libraries)

    def __str__(self) -> str:
        cudnn = f" with cuDNN {self.cudnn.version}" if self.cudnn else ""
        return f"CUDA {self.cuda.patch or self.name}{cudnn}"


@dataclass(frozen=True)
class Environment:
    name: str
    frameworks: tuple[Framework, ...]
    folder: str
    """Its build, which `envs/NAME` links to."""
    toolkit: Toolkit | None = None
    """The toolkit that it was installed with."""
    packages: PackageSet | None = None
    """A project's, where it has more than frameworks."""

    def has(self, framework: str) -> bool:
        return any(each.name == framework for each in self.frameworks)

    @property
    def python(self) -> str | None:
        """Major and minor; None for Julia."""
        return self.packages.python if self.packages else self.frameworks[0].python

    @property
    def program(self) -> str:
        """Its interpreter, from its folder."""
        return "bin/python" if self.python else "bin/julia"

    @property
    def site_packages(self) -> str:
        return f"{self.folder}/lib/python{self.python}/site-packages"

    @property
    def requirements(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(line for each in self.frameworks for line in each.requirements))

    @property
    def loaded_toolkit(self) -> Toolkit | None:
        """Its toolkit, if it loads that one's libraries, having none of its own."""
        only_libraries = self.packages and self.packages.cuda
        uses_toolkit = only_libraries or any(each.uses_toolkit for each in self.frameworks)
        return self.toolkit if uses_toolkit else None

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.folder,)

    @property
    def title(self) -> str:
        names = [f"{TITLES[each.name]} {each.version}" for each in self.frameworks]
        if self.packages:
            whose = f" of {self.packages.project}" if self.packages.project else ""
            names.append(f"{len(self.packages.requirements)} packages{whose}")
        return " and ".join(names)

    def __str__(self) -> str:
        details = [each.variant for each in self.frameworks if each.variant]
        details += [f"CUDA {self.loaded_toolkit.name}"] if self.loaded_toolkit else []
        details += [f"Python {self.python}"] if self.python else []
        return f"{self.title} ({', '.join(details)})" if details else self.title


@dataclass(frozen=True)
class InstalledComponent:
    name: str
    version: str | None = None
    cuda: str | None = None
    source: ComponentSource | None = None
    """None for one that release 0.1 set up, which did not record it."""
    active: bool = True
    folder: str | None = None
    """Its build, unless it is packaged."""
    packages: tuple[str, ...] = ()

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.folder,) if self.folder else ()

    def __str__(self) -> str:
        return (self.version or "installed") + (f" for CUDA {self.cuda}" if self.cuda else "")


Part = Toolkit | Environment | InstalledComponent
P = TypeVar("P", bound=Part)


@dataclass(frozen=True)
class Change:
    """One line of "from what to what". None stands for not installed."""

    part: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Installed:
    driver: InstalledDriver | None = None
    toolkits: tuple[Toolkit, ...] = ()
    default_toolkit: str | None = None
    """The name of the one that CUDA_HOME leads to."""
    environments: tuple[Environment, ...] = ()
    components: tuple[InstalledComponent, ...] = ()
    gpu: AssumedGpu | None = None

    @property
    def parts(self) -> tuple[Part, ...]:
        return (*self.toolkits, *self.environments, *self.components)

    @property
    def default(self) -> Toolkit | None:
        return named(self.toolkits, self.default_toolkit)

    def with_parts(self, *parts: Part) -> "Installed":
        """Add these parts, each in the place of one of its kind and name."""
        return replace(
            self,
            toolkits=_merged(self.toolkits, (p for p in parts if isinstance(p, Toolkit))),
            environments=_merged(
                self.environments, (p for p in parts if isinstance(p, Environment))
            ),
            components=_merged(
                self.components, (p for p in parts if isinstance(p, InstalledComponent))
            ),
        )

    def without(self, *parts: Part) -> "Installed":
        """Drop the parts of these kinds and names. The newest toolkit replaces a lost default."""
        gone = set(map(label, parts))
        toolkits = tuple(each for each in self.toolkits if label(each) not in gone)
        names = [each.name for each in toolkits]
        newest = max(names, key=lambda name: [*map(int, name.split("."))], default=None)
        return replace(
            self,
            toolkits=toolkits,
            default_toolkit=self.default_toolkit if self.default_toolkit in names else newest,
            environments=tuple(each for each in self.environments if label(each) not in gone),
            components=tuple(each for each in self.components if label(each) not in gone),
        )

    def environments_not_in(self, other: "Installed") -> list[Environment]:
        return [each for each in self.environments if each not in other.environments]

    def changes_to(self, after: "Installed") -> tuple[Change, ...]:
        """What differs. A part that was only built again is the same part."""
        old, new = dict(self._described()), dict(after._described())
        changes = []
        for part in {**old, **new}:
            (was, recipe), (now, new_recipe) = (each.get(part, (None, ())) for each in (old, new))
            if (was, recipe) != (now, new_recipe):
                changes.append(Change(part, was, now))
        return tuple(changes)

    def _described(self) -> Iterator[tuple[str, tuple[str, object]]]:
        if self.driver:
            yield "driver", (str(self.driver), ())
        if self.default_toolkit:
            yield "CUDA_HOME", (f"CUDA {self.default_toolkit}", ())
        for part in self.parts:
            yield label(part), (str(part), _recipe(part))


def label(part: Part) -> str:
    """Its kind and name, as plans and errors spell them: "environment torch"."""
    kinds = {Toolkit: "toolkit", Environment: "environment", InstalledComponent: "component"}
    return f"{kinds[type(part)]} {part.name}"


def named(parts: Iterable[P], name: str | None) -> P | None:
    return next((part for part in parts if part.name == name), None)


def _merged(old: Iterable[P], new: Iterable[P]) -> tuple[P, ...]:
    parts: list[P] = [*old, *new]
    return tuple({part.name: part for part in parts}.values())


def _recipe(part: Part) -> object:
    """What can differ between two parts that are described alike."""
    if isinstance(part, Environment):
        return part.requirements, part.packages
    return part.cuda.source if isinstance(part, Toolkit) else (part.source, part.active)
