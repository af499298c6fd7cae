"""The record on a host of what cudaup added. docs/safety.md gives the format."""

from dataclasses import dataclass

from cudaup.errors import CudaupError

HEADER = "cudaup-record 1"


@dataclass(frozen=True)
class Record:
    lines: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.lines and self.lines[0] != HEADER:
            raise CudaupError(
                f"The record on this host starts with {self.lines[0][:40]!r}, not {HEADER!r}: "
                "a newer cudaup wrote it, or it is damaged. Upgrade cudaup."
            )

    def entries(self, kind: str) -> list[str]:
        """Oldest first."""
        return [line.partition(" ")[2] for line in self.lines if line.startswith(f"{kind} ")]
