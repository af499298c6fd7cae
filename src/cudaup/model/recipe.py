"""What the catalog says of one build of a component. See docs/reference/catalog.md."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from cudaup.model.notation import (
    ArchiveLines,
    ClosedSpanText,
    Regex,
    SpanText,
    VersionText,
    template,
)
from cudaup.schema import matching

_WORDS = "version abi cuda major v branch home conf dev lib title user port"
Template = Annotated[str, template(_WORDS.split())]


@dataclass(frozen=True)
class Recipe:
    """A component's fields, overlaid with its source's, and then with the build's own."""

    title: str = ""
    mb: int = 0
    warning: str = ""

    # Where it works.
    on: tuple[Literal["machine", "container", "wsl"], ...] = ("machine", "container", "wsl")
    root: bool = False
    gpus: str = ""
    capability: ClosedSpanText = ""
    glibc: VersionText = "2.17"
    arch: Literal["", "x86_64", "aarch64"] = ""
    platforms: tuple[str, ...] = ()
    cudnn: SpanText = ""
    exact: bool = False

    # The releases of each framework that are to load it.
    tensorflow: SpanText = ""
    torch: SpanText = ""
    jax: SpanText = ""

    # Its packages.
    packages: tuple[Template, ...] = ()
    deb: tuple[Template, ...] = ()
    rpm: tuple[Template, ...] = ()
    optional: tuple[Template, ...] = ()
    pin: Annotated[str, template(["version", "abi", "cuda", "major", "v"])] = "*"
    family: Regex = ""
    dkms: bool = False
    needs: dict[Annotated[str, matching("deb|rpm", "deb or rpm")], tuple[str, ...]] = field(
        default_factory=dict
    )

    # Its downloads.
    files: dict[str, ArchiveLines] = field(default_factory=dict)
    inside: dict[str, str] = field(default_factory=dict)
    spec: Template = ""
    repository: str = ""
    extra: tuple[Template, ...] = ()
    also: dict[str, str] = field(default_factory=dict)

    # How it is put to use.
    folders: tuple[Template, ...] = ()
    linker: bool | None = None
    variable: str = ""
    exports: dict[str, Template] = field(default_factory=dict)
    service: Template = ""
    before: str = ""
    user: str | None = None
    port: int | None = None
    engine: dict[str, tuple[str, ...]] = field(default_factory=dict)

    # What verify loads, starts and runs.
    loads: tuple[str, ...] = ()
    program: str = ""
    check: tuple[str, ...] = ()
    run: str | None = None
    device: str | None = None
    module: str | None = None

    def loaded_by(self, framework: str) -> str:
        """Return the range of a framework's releases that are to load it."""
        spans = {"tensorflow": self.tensorflow, "torch": self.torch, "jax": self.jax}
        return spans.get(framework, "")
