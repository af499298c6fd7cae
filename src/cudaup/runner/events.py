"""The events that a host prints while it runs a script: the tagged lines of remote/sh/run.sh."""

from dataclasses import dataclass, field

TAG = "::cudaup "


@dataclass(frozen=True)
class Event:
    kind: str
    text: str


def parse(line: str) -> Event:
    """Read one line. One with no tag, such as an error of the shell's, is part of the log."""
    if not line.startswith(TAG):
        return Event("log", line)
    kind, _, text = line.removeprefix(TAG).partition(" ")
    return Event(kind, text)


@dataclass
class Transcript:
    """What a script's events add up to."""

    begun: bool = False
    """Whether it got past the preflight, and so may have changed the host."""
    step: str | None = None
    """The id of the last step that it started."""
    log: list[str] = field(default_factory=list)
    """That step's output."""
    causes: list[str] = field(default_factory=list)
    offers: dict[str, list[list[str]]] = field(default_factory=dict)
    """For each source that it listed, the words of each line."""
    recovering: bool = False
    recovered: bool | None = None
    finished: bool = False

    def add(self, event: Event) -> None:
        match event.kind:
            case "step":
                self.step, self.log = event.text, []
            case "next":  # The preflight's next check.
                self.log = []
            case "log" if not self.recovering:
                self.log.append(event.text)
            case "cause" if not self.recovering:
                self.causes.append(event.text)
            case "offer" if len(words := event.text.split()) > 2:
                self.offers.setdefault(words[0], []).append(words[1:])
            case "begun":
                self.begun = True
            case "recovering":
                self.recovering = True
            case "recovered":
                self.recovered = event.text == "0"
            case "finished":
                self.finished = True
