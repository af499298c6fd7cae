"""Failures that a person can act on. Each prints as a sentence, never as a traceback."""


class CudaupError(Exception):
    exit_status = 1


class BadInput(CudaupError):
    """A setting, flag or file that cannot be understood."""

    exit_status = 2


class Disconnected(CudaupError):
    """The connection to a host could not be made, or was lost."""


class RebootNeeded(CudaupError):
    exit_status = 3


class Conflict(CudaupError):
    """A request that this machine cannot meet, and the changes that would work."""

    def __init__(self, reason: str, ways_out: tuple[str, ...] = ()) -> None:
        super().__init__(reason)
        self.ways_out = ways_out

    def as_json(self) -> dict[str, object]:
        return {"ok": False, "conflict": str(self), "ways_out": list(self.ways_out)}
