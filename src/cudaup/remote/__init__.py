"""All that runs on a host: POSIX sh in `sh/`, and Python 3.6 or later in `py/`."""

from functools import cache
from importlib.resources import files


@cache
def source(path: str) -> str:
    """The text of one of these files, such as "sh/run.sh"."""
    return files(__name__).joinpath(path).read_text("utf-8")
