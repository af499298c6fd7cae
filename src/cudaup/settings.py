"""The table of settings, and the parser that turns host data or flags into a Request.

To add a setting, add its row here and a field of the same name, without `cuda_`, to Request.
Its flag, help, completion, suggestions, and whether a lock leaves it open, follow from the row.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import cache
from typing import Any

from cudaup import valuetypes as types
from cudaup.catalog import Catalog
from cudaup.errors import BadInput
from cudaup.model.request import FRAMEWORKS, SLURM, Request
from cudaup.spelling import is_typo, nearest

MAX_LENGTH = 1000


@dataclass(frozen=True)
class Setting:
    key: str
    type: types.ValueType
    help: str
    aliases: tuple[str, ...] = ()
    """Other names, which work on the command line and count as misspellings in host data."""
    loosest: str | None = None
    """The value that constrains nothing. After a conflict, it is tried as a suggestion."""
    locked: bool = True
    """False if it says where or how to install, and not what: a lock leaves it open."""
    not_for: tuple[str, ...] = ()
    """The commands that have no flag for it."""

    @property
    def field(self) -> str:
        return self.key.removeprefix("cuda_")

    @property
    def flag(self) -> str:
        return "--" + self.field.replace("_", "-")


_NO_LIVE_HOST = ("resolve", "lock", "cloud-init")
"""The commands that change no running host."""

_TABLE = (
    Setting(
        "tensorflow",
        types.Framework("tensorflow", "2.15"),
        "latest, a version such as 2.15, or a specifier.",
        aliases=("tf", "tensorflow_gpu"),
        loosest="latest",
    ),
    Setting(
        "torch",
        types.Framework("torch", "2.7"),
        "The same, or a build such as 2.7.0+cu128.",
        aliases=("pytorch",),
        loosest="latest",
    ),
    Setting("jax", types.Framework("jax", "0.6"), "The same, for JAX.", loosest="latest"),
    Setting(
        "julia",
        types.Framework("julia", "1.10"),
        "The same, for Julia with CUDA.jl.",
        loosest="latest",
    ),
    Setting(
        "cuda",
        types.Cuda("cuda", "12.4"),
        "A version, or none for only a driver.",
        loosest="auto",
    ),
    Setting(
        "cudnn",
        types.Version("cudnn", "8.9"),
        "Default: matched to the frameworks.",
        loosest="auto",
    ),
    Setting(
        "cuda_toolkits",
        types.Releases("cuda", "11.8,12.4"),
        "Further CUDA releases, such as 11.8,12.4.",
        loosest="none",
    ),
    Setting(
        "cuda_python",
        types.Version("python", "3.11"),
        "Default: the host's own, if it fits.",
        loosest="auto",
    ),
    Setting(
        "cuda_env",
        # Jupyter takes only these characters in a kernel's name, and folds it to lower case.
        types.Text(
            "NAME",
            r"[a-z0-9][a-z0-9._-]{0,63}",
            "a name of at most 64 lower-case letters, digits and . _ - that starts with a letter "
            "or digit",
        ),
        "One environment for all the frameworks.",
        locked=False,
        not_for=("resolve",),
    ),
    Setting(
        "cuda_project",
        types.Project(),
        "A folder, or its requirements file.",
        locked=False,
        not_for=("cloud-init",),
    ),
    Setting(
        "cuda_packages",
        types.Requirements(),
        "More for the environment: 'timm scipy<1.12'.",
        locked=False,
    ),
    Setting("cuda_as_of", types.Date(), "Take unpinned packages of this date.", locked=False),
    Setting("cuda_driver", types.Driver(), "auto, keep, a branch or a version.", loosest="auto"),
    Setting(
        "cuda_module",
        types.Choice("KIND", "auto", "open", "proprietary"),
        "auto, open or proprietary.",
        loosest="auto",
    ),
    Setting(
        "cuda_driver_source",
        types.Choice("SOURCE", "auto", "nvidia", "distro"),
        "auto, nvidia or distro.",
        loosest="auto",
    ),
    Setting(
        "cuda_update",
        types.Boolean(),
        "Take the newest release of the driver's branch.",
        loosest="false",
        not_for=_NO_LIVE_HOST,
    ),
    Setting(
        "cuda_adopt",
        types.Boolean(),
        "Allow replacing a runfile's or a held driver.",
        loosest="true",
        locked=False,
        not_for=("resolve",),
    ),
    Setting(
        "cuda_source",
        types.Choice("SOURCE", "auto", "nvidia", "archive", "conda", "wheels"),
        "auto, nvidia, archive, conda or wheels.",
        loosest="auto",
    ),
    Setting("cuda_components", types.Components(), "Such as nccl,tensorrt,containers."),
    Setting(
        "cuda_container_image",
        types.Text("IMAGE", r"[a-z0-9][\w.:/@-]*", "the name of an image"),
        "Run this to check GPU containers.",
        locked=False,
        not_for=("resolve", "lock"),
    ),
    Setting(
        "cuda_prefix",
        types.Prefix(),
        "The folder for an install with no root.",
        loosest="",
        locked=False,
    ),
    Setting("cuda_gpu", types.GpuName(), "The GPU to plan for where there is none.", locked=False),
    Setting(
        "cuda_reboot",
        types.Boolean(),
        "Reboot if the driver needs it.",
        locked=False,
        not_for=_NO_LIVE_HOST,
    ),
    Setting(
        "cuda_reboot_timeout",
        types.Seconds(),
        "How long a reboot may take. Default: 1200.",
        locked=False,
        not_for=_NO_LIVE_HOST,
    ),
    Setting(
        "cuda_drain",
        types.DrainCommand(),
        "slurm, or a command to drain {host}.",
        locked=False,
        not_for=_NO_LIVE_HOST,
    ),
    Setting(
        "cuda_resume",
        types.DrainCommand(),
        "The command to put {host} back in service.",
        locked=False,
        not_for=_NO_LIVE_HOST,
    ),
    Setting(
        "cuda_wave",
        types.WaveSize(),
        "Hosts to change at once. Default: 25%.",
        locked=False,
        not_for=_NO_LIVE_HOST,
    ),
    Setting(
        "cuda_wait",
        types.Seconds(minimum=0),
        "For jobs to end. Default: 1h with --drain.",
        locked=False,
        not_for=_NO_LIVE_HOST,
    ),
    Setting(
        "cuda_mirror",
        types.Mirror(),
        "A base URL in place of NVIDIA's.",
        locked=False,
        not_for=("resolve",),
    ),
    Setting(
        "cuda_relay",
        types.Boolean(),
        "Hosts download through this machine.",
        locked=False,
        not_for=_NO_LIVE_HOST,
    ),
    Setting(
        "cuda_bundle",
        types.BundleFolder(),
        "Install from this bundle alone.",
        locked=False,
        not_for=_NO_LIVE_HOST,
    ),
    Setting(
        "cuda_lock",
        types.LockFile(),
        "Install just what this lock file holds.",
        not_for=("resolve", "lock"),
    ),
)
SETTINGS = {setting.key: setting for setting in _TABLE}
KEYS = tuple(SETTINGS)
UNLOCKED_FIELDS = tuple(setting.field for setting in _TABLE if not setting.locked)
"""The fields of a Request that a lock leaves open."""


def keys_for(command: str) -> list[str]:
    """List the settings that a command takes."""
    return [key for key, setting in SETTINGS.items() if command not in setting.not_for]


def parse(data: Mapping[str, object], catalog: Catalog, *, strict: bool = False) -> Request:
    """Read the settings out of `data`. Host data holds other keys too; `strict` allows none."""
    check_keys(data, strict=strict)
    return override(Request(), {key: data[key] for key in KEYS if key in data}, catalog)


def for_host(data: Mapping[str, object], catalog: Catalog, *, installs: bool = True) -> Request:
    """Parse all of one host's data, in which settings that need each other must both be.

    Only a task that `installs` needs the bundle, whose disk may since have been taken away.
    """
    request = parse(data if installs else {**data, "cuda_bundle": None}, catalog)
    if request.drain == SLURM and request.resume not in (None, SLURM):
        raise BadInput("cuda_drain=slurm also resumes the node. Leave cuda_resume out.")
    if request.drain not in (None, SLURM) and request.resume in (None, SLURM):
        raise BadInput(
            "cuda_drain is not slurm, so it is a command, and cuda_resume needs one too."
        )
    if request.resume and not data.get("cuda_drain"):
        raise BadInput("cuda_resume needs cuda_drain.")
    if not request.bundle:
        return request
    if request.lock and request.lock.entries != request.bundle.lock.entries:
        raise BadInput("cuda_lock is not the lock of cuda_bundle. Leave it out.")
    return replace(request, lock=request.bundle.lock, mirror=request.bundle.mirror)


def as_given(data: Mapping[str, object]) -> dict[str, str]:
    """Pick the settings out of `data`, as text to show. A command may hold a secret."""
    return {
        key: ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        for key in KEYS
        if (value := data.get(key)) not in (None, "")
        and not isinstance(SETTINGS[key].type, types.DrainCommand)
    }


def override(request: Request, data: Mapping[str, object], catalog: Catalog) -> Request:
    """Return `request` with some settings changed. None or "" restores a setting's default."""
    fields: dict[str, Any] = dict(request.frameworks)
    for key, value in data.items():
        setting = SETTINGS[key]
        if value is None or value == "":
            fields[setting.field] = getattr(Request(), setting.field, None)
        else:
            fields[setting.field] = setting.type.parse(key, _text(setting, value, catalog), catalog)
    frameworks = tuple((name, value) for name in FRAMEWORKS if (value := fields.pop(name, None)))
    return replace(request, frameworks=frameworks, **fields)


def check_keys(keys: Iterable[str], *, strict: bool) -> None:
    """Refuse a misspelt setting, and if `strict` any key that is no setting.

    Host data is shared with other deploys. A key beside the setting that it resembles is theirs.
    """
    keys = [str(key) for key in keys]
    for key in keys:
        if key in SETTINGS:
            continue
        meant = meant_by(key)
        if meant and (strict or meant not in keys):
            raise BadInput(f"Unknown setting {key!r}. Did you mean {meant}?")
        if strict:
            raise BadInput(f"Unknown setting {key!r}. The nearest is {nearest(key, KEYS)}.")


@cache  # A fleet's hosts all have the same keys.
def meant_by(word: str) -> str | None:
    """Find the setting that `word` is another name for, or a misspelling of."""
    word = word.lower().replace("-", "_").removesuffix("_version")
    bare = word.removeprefix("cuda_")
    for key, setting in SETTINGS.items():
        if {word, bare} & {key, *setting.aliases}:
            return key
    # A shared "cuda_" would make any two words look alike.
    typos = [
        key
        for key, setting in SETTINGS.items()
        if (is_typo(bare, setting.field) if bare != word else is_typo(word, key))
    ]
    return nearest(word, typos)


def _text(setting: Setting, value: object, catalog: Catalog) -> str:
    """Recover the value as it was typed, before pyinfra or Python read it as a number or list."""
    if setting.type.metavar == "LIST" and isinstance(value, list | tuple | set | frozenset):
        value = ",".join(_text(setting, item, catalog) for item in value)
    if isinstance(value, float):
        value = _only_spelling(setting, value, catalog)
    if not isinstance(value, str | int | date) and not hasattr(value, "__fspath__"):
        raise BadInput(f"{setting.key} takes one value, not {type(value).__name__}.")
    text = str(value).strip()
    if len(text) > MAX_LENGTH:
        raise BadInput(f"{setting.key} is longer than {MAX_LENGTH} characters.")
    return text[1:-1] if re.fullmatch(r"'[^']*'|\"[^\"]*\"", text) else text


def _only_spelling(setting: Setting, number: float, catalog: Catalog) -> str:
    short, *others = setting.type.spellings(number, catalog)
    if others:
        key, long = setting.key, others[0]
        raise BadInput(
            f"{key}={short} was read as a number, so it could mean {short} or {long}. Quote it: "
            f'--data \'{key}="{long}"\' on the command line, or "{long}" in a Python file.'
        )
    return short
