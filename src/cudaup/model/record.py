"""The record on a host of what cudaup added outside its store. See docs/reference/formats.md."""

from dataclasses import dataclass

from cudaup.errors import CudaupError

HEADERS = ("cudaup-record 1", "cudaup-record 2")


@dataclass(frozen=True)
class Record:
    lines: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.lines and self.lines[0] not in HEADERS:
            raise CudaupError(
                f"The record on this host starts with {self.lines[0][:40]!r}, not {HEADERS[-1]!r}: "
                "a newer cudaup wrote it, or it is damaged. Upgrade cudaup."
            )

    @property
    def format(self) -> int | None:
        return HEADERS.index(self.lines[0]) + 1 if self.lines else None

    def entries(self, kind: str) -> list[str]:
        """The values of one kind of line, oldest first."""
        return [line.partition(" ")[2] for line in self.lines if line.startswith(f"{kind} ")]

    @property
    def package_names(self) -> list[str]:
        """The packages that cudaup added, without the architecture that dpkg gives some."""
        return [name.partition(":")[0] for name in self.entries("package")]
