"""The log of a run, kept on the controller: plans, every step's output, checks and verdicts."""

import logging
import os
from pathlib import Path

from cudaup.model.generation import Run

KEPT = 200

logger = logging.getLogger("cudaup")


def start(run: Run, *, verbose: bool = False, keep: bool = True) -> Path | None:
    """Open the run's log and give its path, or None where the home folder cannot hold one."""
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    logger.handlers = [logging.NullHandler()]
    if verbose:
        logger.addHandler(handler := logging.StreamHandler())
        handler.addFilter(lambda record: record.levelno == logging.DEBUG)  # Steps are shown anyway.
    if not keep:  # `status`, run by a timer, would soon push every other log out.
        return None
    try:
        state_home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
        folder = state_home / "cudaup/logs"
        folder.mkdir(0o700, parents=True, exist_ok=True)
        for old in sorted(folder.glob("????-??-??T*.log"))[: 1 - KEPT]:
            old.unlink(missing_ok=True)
        path = folder / f"{run.time[:19].replace(':', '')}-{run.id}.log"
        file = logging.FileHandler(path, encoding="utf-8", errors="replace")
    except (OSError, RuntimeError):
        return None
    file.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logger.addHandler(file)
    return path


def record(lines: list[str]) -> None:
    """Put what was shown into the log as well."""
    if lines:
        logger.info("\n%s", "\n".join(lines))
