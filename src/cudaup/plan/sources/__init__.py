"""One module for each source of the toolkit and cuDNN."""

from dataclasses import dataclass

from cudaup.plan.steps import Step


@dataclass(frozen=True)
class Location:
    """Where software will be once its steps are done."""

    home: str
    libraries: tuple[str, ...] = ()
    steps: tuple[Step, ...] = ()
    cudnn: str | None = None
    """cuDNN's own folder, where it is neither in the home nor in the system's."""
    packages: tuple[str, ...] = ()

    def __add__(self, other: "Location") -> "Location":
        libraries = tuple(dict.fromkeys(other.libraries + self.libraries))
        steps, packages = self.steps + other.steps, self.packages + other.packages
        return Location(self.home, libraries, steps, self.cudnn or other.cudnn, packages)
