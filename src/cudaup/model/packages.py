"""A project's packages, solved for one kind of host. With its frameworks, they rebuild it."""

from dataclasses import dataclass

from cudaup.model.notation import VersionText


@dataclass(frozen=True)
class LocalSource:
    """A folder or file on the controller that is installed as a package."""

    number: int
    """Its place among the project's local packages, by which it is found after a move."""
    location: str
    digest: str = ""
    """Of the files that a host is sent. Empty for one that is used where it is."""
    extras: tuple[str, ...] = ()
    editable: bool = False
    extension: bool = False
    """It compiles CUDA code, or needs torch in order to be built."""
    solved: bool = True
    """Whether its dependencies are among the pins."""
    dated: bool = True
    """Whether it gets the build tools of the project's time, as it names none of its own."""
    optional: bool = False
    """Whether the environment stands even if this does not build."""


@dataclass(frozen=True)
class PackageSet:
    project: str
    """Its name; empty where there is none."""
    settings: tuple[tuple[str, str], ...]
    """Those that it was solved under, which a later run need not repeat."""
    inputs: str
    """A digest of the lines that were solved. While it and the settings hold, so do the pins."""
    hardware: str
    """The CPU architecture and compute capabilities that it was solved for."""
    python: VersionText
    needs_headers: bool = False
    """Whether something is built from source, and may need Python.h."""
    as_of: str | None = None
    indexes: tuple[str, ...] = ()
    """Option lines of a requirements file."""
    pinned: tuple[str, ...] = ()
    """Every package but those below, as a line of a requirements file with its hashes."""
    unsolved: tuple[str, ...] = ()
    """Repositories and URLs whose dependencies only a build on the host can tell."""
    extensions: tuple[str, ...] = ()
    """Requirements that are built last, against the environment's own torch."""
    unsolved_extensions: tuple[str, ...] = ()
    editable: tuple[str, ...] = ()
    """Those of the lines above that are repositories, to be checked out and used in place."""
    sources: tuple[LocalSource, ...] = ()
    build_constraints: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    """What conda-forge supplies beside the Python."""
    provided: tuple[str, ...] = ()
    """Those of them that pip is to take for installed, as name==version."""
    architectures: tuple[str, ...] = ()
    """The compute capabilities to compile for. Empty unless something needs nvcc."""
    cuda: int | None = None
    cudnn: int | None = None
    """Where there is no framework, the major releases that its GPU libraries load."""
    preload: tuple[str, ...] = ()
    """The modules that expect to find NVIDIA's libraries by name."""
    imports: tuple[str, ...] = ()
    """The GPU packages' modules, which verification imports."""
    download_mb: int = 0

    @property
    def pins(self) -> list[str]:
        """The solved requirements, without their hashes."""
        lines = (*self.pinned, *self.extensions, *self.provided)
        return sorted(line.partition(" --hash")[0] for line in lines)

    @property
    def requirements(self) -> list[str]:
        local = (each.location for each in self.sources)
        return [*self.pins, *self.unsolved, *self.unsolved_extensions, *local]

    def as_json(self) -> dict[str, object]:
        return {
            "project": self.project,
            "python": self.python,
            "as_of": self.as_of,
            "requirements": self.requirements,
            "conda": list(self.conda),
        }
