"""A Dockerfile's framework and `pip install` lines, for a project that has nothing better."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from packaging.specifiers import SpecifierSet

from cudaup.project.files import requirements
from cudaup.project.files.project import Origin, Project, read_text

# The packages of the frameworks' own images. The tag gives the first one's version.
_IMAGES = {
    "tensorflow/tensorflow": ("tensorflow",),
    "pytorch/pytorch": ("torch", "torchvision"),
}
_OPTIONS = (*requirements.LONG_OPTIONS, *requirements.LONG_OPTIONS.values(), "--extra-index-url")
# They take a value, and change nothing about what is installed.
_IGNORED = (
    *("--timeout", "--default-timeout", "--retries", "--trusted-host", "--cache-dir"),
    *("--no-binary", "--only-binary", "--upgrade-strategy", "--progress-bar"),
)


def read(path: Path) -> Project:
    note = f"Of {path.name}, only a framework's own image and the pip install lines count."
    project = Project(notes=(note,))
    for origin in requirements.lines(read_text(path), str(path)):
        instruction, _, rest = origin.text.partition(" ")
        if instruction.upper() == "FROM":
            project += _image(rest.lower(), origin, path.parent)
        elif instruction.upper() == "RUN" and re.search(r"\bpip[\d.]* ", rest):
            for line in _installed(rest, origin):
                added = requirements.parse(replace(origin, text=line), path.parent)
                pinned = (each.name for each in added.dependencies if each.specifier)
                project = project.without(*pinned) + added
    return project


def _image(text: str, origin: Origin, folder: Path) -> Project:
    found = re.match(r"(?:--\S+ )*(?:docker\.io/)?([^\s:@]*)(?::(\d+\.\d+)(\.\d+)?)?", text)
    assert found
    image, minor, patch = found.groups()
    if image == "python" and minor:
        return Project(pythons=((SpecifierSet(f"=={minor}.*"), origin),))
    if image.startswith("nvcr.io/nvidia/") and image.endswith(("pytorch", "tensorflow", "jax")):
        raise origin.error(
            f"cudaup does not know what {image} holds. Name the packages with cuda_packages."
        )
    lines = list(_IMAGES.get(image, ()))
    if lines and minor:
        lines[0] += f"=={minor}{patch or '.*'}"
    return sum((requirements.parse(replace(origin, text=e), folder) for e in lines), Project())


def _installed(script: str, origin: Origin) -> Iterator[str]:
    """The arguments of each `pip install` in a script, as lines of a requirements file."""
    lexer = shlex.shlex(script, posix=True, punctuation_chars=";&|")
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        commands = [list(words) for _, words in groupby(lexer, lambda word: not word.strip(";&|"))]
    except ValueError:
        raise origin.error("a quotation mark is not closed.") from None
    for command in commands:
        start = command.index("install") if "install" in command else 0
        is_pip = any(re.fullmatch(r"(.*/)?pip[\d.]*", word) for word in command[:start])
        words = iter(command[start + 1 :] if is_pip else ())
        for word in words:
            if word in _IGNORED:
                next(words, "")
            elif word in _OPTIONS:
                yield f"{word} {next(words, '')}"
            elif word == "--pre" or word.partition("=")[0] in _OPTIONS or word[:1] not in "->":
                yield word
