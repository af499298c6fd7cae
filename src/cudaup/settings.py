"""Host data or flags in, a validated Request out. Nothing else reads a setting."""

import difflib
import posixpath
import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from cudaup import lockfile
from cudaup.catalog import Catalog
from cudaup.errors import BadInput
from cudaup.model.request import FRAMEWORKS, Constraint, Request

CHOICES = {
    "cuda_module": ("auto", "open", "proprietary"),
    "cuda_driver_source": ("auto", "nvidia", "distro"),
    "cuda_source": ("auto", "nvidia", "archive", "conda", "wheels"),
}
KEYS = (
    *FRAMEWORKS,
    "cuda",
    "cudnn",
    "cuda_toolkits",
    "cuda_python",
    "cuda_env",
    "cuda_driver",
    *CHOICES,
    "cuda_components",
    "cuda_container_image",
    "cuda_prefix",
    "cuda_gpu",
    "cuda_reboot",
    "cuda_reboot_timeout",
    "cuda_mirror",
    "cuda_lock",
)
MAX_LENGTH = 1000

_LISTS = ("cuda_components", "cuda_toolkits")
_NICKNAMES = {"tf": "tensorflow", "tensorflow_gpu": "tensorflow", "pytorch": "torch"}
_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}
_SYSTEM_FOLDERS = re.compile(r"/|/usr|/(bin|boot|dev|etc|lib|lib64|proc|run|sbin|sys)(/.*)?")


def parse(data: Mapping[str, object], catalog: Catalog, *, strict: bool = False) -> Request:
    """Read the settings out of `data`. Host data holds other keys too; `strict` allows none."""
    check_keys(data, strict=strict)
    given = {key: _text(key, data[key], catalog) for key in KEYS if data.get(key) not in (None, "")}
    fields: dict[str, Any] = {
        key.removeprefix("cuda_"): _value(key, text, catalog)
        for key, text in given.items()
        if key not in FRAMEWORKS
    }
    frameworks = tuple(
        (name, wish(name, given[name]))
        for name in FRAMEWORKS
        if given.get(name, "none").lower() not in ("none", "false")
    )
    return Request(frameworks, **fields)


def wish(key: str, text: str) -> Constraint:
    """ "latest", a version (2.15 means any 2.15.x), a version with a variant, or a specifier."""
    body, _, variant = text.lower().replace(" ", "").partition("+")
    body = re.sub(r"\.x$", ".*", body.removeprefix("v"))
    if body in ("latest", "auto", "true"):
        specifier = ""
    elif re.fullmatch(r"\d+(\.\d+){0,3}", body, re.ASCII):
        specifier = f"=={body}.*"
    else:
        specifier = f"=={body}" if body[:1].isdigit() else body
    try:
        parsed = SpecifierSet(specifier)
    except InvalidSpecifier:
        parsed = None
    if parsed is None or not body.strip(",") or not re.fullmatch(r"[a-z0-9.*,<>=!~]+", body):
        raise BadInput(
            f"{key}={text!r} is not a version. Give latest, a version such as 2.15, "
            "or a specifier such as '>=2.15,<2.18'."
        )
    if "+" in text and (key not in ("torch", "jax") or not re.fullmatch(r"cu(da)?\d+", variant)):
        raise BadInput(f"{key}={text!r} names no CUDA build. One is written as torch=2.7.0+cu128.")
    shown = (body if specifier else "latest") + (f"+{variant}" if variant else "")
    return Constraint(shown, parsed, variant or None)


def truth(key: str, text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise BadInput(f"{key}={text!r} is neither true nor false.")
    return _TRUTH[text.lower()]


def check_keys(keys: Iterable[str], *, strict: bool) -> None:
    """Refuse a misspelt setting, and if `strict` any key that is no setting.

    Host data is shared with other deploys. A key beside the setting that it resembles is theirs.
    """
    keys = list(keys)
    for key in keys:
        if key in KEYS:
            continue
        meant = meant_by(key)
        if meant and (strict or meant not in keys):
            raise BadInput(f"Unknown setting {key!r}. Did you mean {meant}?")
        if strict:
            raise BadInput(f"Unknown setting {key!r}. The nearest is {_nearest(key, KEYS, 0)}.")


@cache  # A fleet's hosts all have the same keys.
def meant_by(word: str) -> str | None:
    """The setting that `word` is another name for, or a misspelling of."""
    word = word.lower().replace("-", "_").removesuffix("_version")
    for name in (word, word.removeprefix("cuda_")):
        if name in KEYS or name in _NICKNAMES:
            return _NICKNAMES.get(name, name)
    return _nearest(word, [key for key in KEYS if _is_typo(word, key)], 0)


def _is_typo(word: str, key: str) -> bool:
    """Whether `word` is one slip from `key`.

    A short name with a foreign letter is another word: `touch` is not `torch`, but `troch` is.
    """
    if abs(len(word) - len(key)) > 1 or len(word) < 3 or word[0] != key[0]:
        return False
    word, key = word.removeprefix("cuda_"), key.removeprefix("cuda_")
    if len(key) < 6 and not set(word) <= set(key):
        return False
    return sorted(word) == sorted(key) or bool(_nearest(word, [key], 0.8))


def _nearest(word: str, options: Iterable[str], cutoff: float) -> str | None:
    return next(iter(difflib.get_close_matches(word[:100], options, 1, cutoff)), None)


def _text(key: str, value: object, catalog: Catalog) -> str:
    """The value as it was typed, before pyinfra or Python read it as a number."""
    if isinstance(value, float):
        return _unfloat(key, value, catalog)
    if key in _LISTS and isinstance(value, list | tuple | set | frozenset):
        value = ",".join(_text(key, item, catalog) for item in value)
    if not isinstance(value, str | int) and not hasattr(value, "__fspath__"):
        raise BadInput(f"{key} takes one value, not {type(value).__name__}.")
    text = str(value).strip()
    if len(text) > MAX_LENGTH:
        raise BadInput(f"{key} is longer than {MAX_LENGTH} characters.")
    return text[1:-1] if re.fullmatch(r"(['\"]).*\1", text) else text


def _unfloat(key: str, value: float, catalog: Catalog) -> str:
    spellings = [repr(value), f"{value!r}0"]
    if key not in ("cuda_driver", "cuda_env"):  # The catalog cannot list their values.
        versions = catalog.versions("cuda" if key == "cuda_toolkits" else key)
        known = {".".join(version.split(".")[:2]) for version in versions}
        spellings = [text for text in spellings if text in known] or spellings[:1]
    if len(spellings) > 1:
        short, long = spellings
        raise BadInput(
            f"{key}={short} was read as a number, so it could mean {short} or {long}. Quote it: "
            f'--data \'{key}="{long}"\' on the command line, or "{long}" in a Python file.'
        )
    return spellings[0]


def _value(key: str, text: str, catalog: Catalog) -> object:
    if key in CHOICES:
        if text.lower() not in CHOICES[key]:
            raise BadInput(f"{key}={text!r} is not one of {', '.join(CHOICES[key])}.")
        return text.lower()
    match key:
        case "cuda_driver":
            return _driver(text)
        case "cuda_components":
            return _components(text, list(catalog.table("components")["component"]))
        case "cuda_toolkits":
            return _toolkits(text)
        case "cuda_env":
            return _env(text)
        case "cuda_container_image":
            if not re.fullmatch(r"[a-z0-9][\w.:/@-]*", text, re.ASCII):
                raise BadInput(f"cuda_container_image={text!r} is not the name of an image.")
            return text
        case "cuda_prefix":
            return _prefix(text)
        case "cuda_gpu":
            return catalog.gpu(text)
        case "cuda_mirror":
            return _mirror(text)
        case "cuda_lock":
            return lockfile.read(text)
        case "cuda_reboot":
            return truth(key, text)
        case "cuda_reboot_timeout":
            if not re.fullmatch(r"[1-9][0-9]{0,5}", text):
                raise BadInput(f"cuda_reboot_timeout={text!r} is not a number of seconds.")
            return int(text)
        case _:
            return None if text.lower() == "auto" else wish(key, text)


def _driver(text: str) -> str:
    driver = text.lower().removeprefix("r")
    if not re.fullmatch(r"auto|keep|\d{3}(\.\d{1,3}){0,2}", driver, re.ASCII):
        raise BadInput(
            f"cuda_driver={text!r} is not auto, keep, a branch such as 580 "
            "or a version such as 580.95.05."
        )
    return driver


def _components(text: str, known: list[str]) -> tuple[str, ...]:
    """In the catalog's order, however the list was punctuated."""
    names = set(re.findall(r"[^\s,;'\"\[\]()]+", text.lower())) - {"none"}
    if unknown := sorted(names - set(known)):
        raise BadInput(
            f"cuda_components has no {unknown[0]!r}. The nearest is "
            f"{_nearest(unknown[0], known, cutoff=0)}; they are {', '.join(known)}."
        )
    return tuple(name for name in known if name in names)


def _toolkits(text: str) -> tuple[Constraint, ...]:
    """Parse a list of CUDA releases, and sort it oldest first."""
    names = set(re.findall(r"[^\s,;'\"\[\]()]+", text.lower())) - {"none"}
    if not all(re.fullmatch(r"\d+(\.\d+){0,2}", name, re.ASCII) for name in names):
        raise BadInput(f"cuda_toolkits={text!r} is not a list of CUDA releases such as 11.8,12.4.")
    return tuple(wish("cuda_toolkits", name) for name in sorted(names, key=Version))


def _env(text: str) -> str:
    # Jupyter takes only these characters in a kernel's name, and folds it to lower case.
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", text):
        raise BadInput(
            f"cuda_env={text!r} must start with a letter or digit, and have at most 64 "
            "lower-case letters, digits and . _ -"
        )
    return text


def _prefix(text: str) -> str:
    # nvcc, conda packages and #! lines all break on spaces and shell characters.
    if not re.fullmatch(r"(~(?=/|$)|/)[\w./+@-]*", text) or ".." in text.split("/"):
        raise BadInput(
            f"cuda_prefix={text!r} must be a folder that starts with / or ~/ and has only "
            "letters, digits and . _ + @ - in its names."
        )
    prefix = posixpath.normpath(re.sub("/+", "/", text))
    if _SYSTEM_FOLDERS.fullmatch(prefix):
        raise BadInput(f"cuda_prefix={text!r} belongs to the system. Name a folder of your own.")
    return prefix


def _mirror(text: str) -> str:
    # The value is left out of the message, since a mistyped URL may hold a password.
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~%+-]*)?", text, re.ASCII):
        raise BadInput(
            "cuda_mirror must be an http or https URL with no password or query, "
            "such as https://mirror.example/nvidia. Keep its login in the host's ~/.netrc."
        )
    return text.rstrip("/")
