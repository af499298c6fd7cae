"""Adds the nvidia runtime to Docker's daemon.json.

    docker_settings.py PATH    prints the new settings, or nothing if they lack nothing

`nvidia-ctk runtime configure` would drop the file's other "features".
"""

import json
import sys
from pathlib import Path

NEEDED = (
    ("runtimes", "nvidia", {"path": "nvidia-container-runtime", "args": []}),
    ("features", "cdi", True),
)


def with_nvidia_runtime(text: str) -> str:
    """Return the settings with what they lack, or "" if that is nothing."""
    settings = json.loads(text if text.strip() else "{}", parse_constant=_refuse)
    before = json.dumps(settings)
    for section, key, value in NEEDED:
        if not (isinstance(settings, dict) and isinstance(settings.get(section) or {}, dict)):
            raise ValueError(f"it, or its {section}, is not an object")
        settings[section] = settings.get(section) or {}
        settings[section].setdefault(key, value)
    return "" if json.dumps(settings) == before else json.dumps(settings, indent=4) + "\n"


def _refuse(word: str) -> None:
    raise ValueError(f"{word} is not JSON")


def main(path: Path) -> None:
    try:
        sys.stdout.write(with_nvidia_runtime(path.read_text("utf-8-sig") if path.exists() else ""))
    except (OSError, ValueError, RecursionError) as error:
        sys.exit(
            f"cudaup: {path} is malformed ({error}), and was left alone. Fix it, then run again."
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
