"""Planning under a lock: which of its entries a host gets, and how the host differs from it."""

from collections.abc import Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from cudaup import settings
from cudaup.catalog import Catalog
from cudaup.errors import BadInput, Conflict
from cudaup.model.host import Host
from cudaup.model.installed import named
from cudaup.model.lock import Entry, Pin
from cudaup.model.request import Constraint, Request
from cudaup.plan.actions import call
from cudaup.plan.context import PlanContext
from cudaup.plan.steps import Step

CIRCUMSTANCES = ("prefix", "env", "gpu", "reboot", "reboot_timeout", "mirror", "container_image")
"""The settings that say where and how to install, and not what. A lock leaves them open."""


def kind_of(request: Request, host: Host, catalog: Catalog) -> str:
    """All that makes one host need other files than another."""
    machine, platform = host.machine, catalog.platform(host.machine.os)
    gpus = machine.gpus or ((request.gpu,) if request.gpu else ())
    capabilities = sorted({gpu.capability for gpu in gpus})
    traits = {
        machine.kind: machine.kind != "machine",
        "nvswitch": machine.nvswitch,
        "secure-boot": machine.secure_boot,
        "desktop": host.desktop,
    }
    return " ".join(
        [
            platform.key if platform else str(machine.os),
            machine.arch,
            *([f"sm_{each.major}{each.minor}" for each in capabilities] or ["no-gpu"]),
            *(["prefix"] if request.prefix else [name for name, has in traits.items() if has]),
        ]
    )


def without_own_software(host: Host) -> Host:
    """Hide the host's own Pythons and toolkits. They have no hash, and the next host's differ."""
    machine = replace(host.machine, toolkits=(), cudnns=(), libraries=(), pythons=())
    return replace(host, machine=machine)


def entry_for(request: Request, host: Host, catalog: Catalog) -> tuple[Entry, Request]:
    """The lock's entry for this host, and the request that it stands for."""
    assert request.lock
    kind = kind_of(request, host, catalog)
    entries = [entry for entry in request.lock.entries if entry.kind == kind]
    if not entries:
        kinds = "; ".join(dict.fromkeys(entry.kind for entry in request.lock.entries))
        raise Conflict(
            f"The lock file is for another kind of host. This is {kind}, and it has "
            f"{kinds or 'none'}. Run `cudaup lock` with this host among the others."
        )
    choices = [(entry, pinned(request, entry, catalog)) for entry in entries]
    choices.sort(key=lambda choice: len(choice[1].frameworks) + len(choice[1].components))
    for entry, locked in choices:
        if not _disagreement(request, locked):
            return entry, locked
    raise Conflict(
        f"The lock file does not have {_disagreement(request, choices[0][1])}. Drop that setting, "
        "or run `cudaup lock` again."
    )


def pinned(request: Request, entry: Entry, catalog: Catalog) -> Request:
    try:
        locked = settings.parse({**entry.settings, "cuda_lock": None}, catalog, strict=True)
    except BadInput as error:
        raise BadInput(f"The lock file is damaged: {error}") from None
    return replace(locked, **{name: getattr(request, name) for name in CIRCUMSTANCES})


def _disagreement(asked: Request, locked: Request) -> str | None:
    def wishes(request: Request) -> dict[str, Constraint | None]:
        others = {"cuda": request.cuda, "cudnn": request.cudnn, "cuda_python": request.python}
        return others | dict(request.frameworks)

    for key, wanted in wishes(asked).items():
        pin = wishes(locked).get(key)
        if not wanted or wanted == pin:
            continue
        if not (pin and wanted.allows(pin.text.partition("+")[0])):
            return f"{key}={wanted}"
        if wanted.variant and wanted.variant != pin.variant:
            return f"{key}={wanted}"
    for name in ("driver", "module", "driver_source", "source"):
        choice = getattr(asked, name)
        if choice != "auto" and not f"{getattr(locked, name)}.".startswith(f"{choice}."):
            return f"cuda_{name}={choice}"
    return next((name for name in asked.components if name not in locked.components), None)


def enforce(context: PlanContext, step: Step) -> Step:
    """conda and uv check hashes as they install. The other sources are held to the lock here."""
    if not (context.entry and step.lock_request):
        return step
    pins = context.pins(step.lock_request.part)
    if step.lock_request.source == "archives" and set(step.lock_request.names) != set(
        map(str, pins)
    ):
        raise Conflict(
            f'The files for "{step.name}" do not have the hashes in the lock file. '
            "Run `cudaup lock` again if that change is meant."
        )
    if step.lock_request.source != "packages":
        return step
    hashes = call("require_hashes", *(f"{pin.name}={pin.hashes[0]}" for pin in pins))
    done = step.done and not _package_drift(context.host, pins)
    return replace(step, preflight=(*step.preflight, hashes), done=done)


def drift(context: PlanContext, pending: Sequence[Step]) -> tuple[str, ...]:
    """How the host differs from its lock. One that cudaup has never changed has not drifted."""
    host = context.host
    if not (context.entry and host.record.lines):
        return ()
    found = []
    for part, pins in context.entry.pins.items():
        if part.startswith("packages "):
            found += _package_drift(host, pins)
        elif part.startswith("wheels "):
            name = context.request.env or part.split()[1].partition("-")[0]
            if current := named(host.installed.environments, name):
                found += [f"in {name}, {each}" for each in wheel_drift(host, current.folder, pins)]
    to_do = [f"still to do: {step.name}" for step in pending if not step.housekeeping]
    return tuple(dict.fromkeys(found or to_do))


def _package_drift(host: Host, pins: tuple[Pin, ...]) -> list[str]:
    return [
        f"{pin.name} is {package.version}, not {version}"
        for pin in pins
        if (package := host.packages.get(pin.name))
        and package.version != (version := pin.version.rpartition(":")[2])
    ]


def wheel_drift(host: Host, folder: str, pins: tuple[Pin, ...]) -> list[str]:
    """The pins that an environment does not meet. Packages that someone added are no drift."""
    wheels = host.builds[folder].contents.wheels if folder in host.builds else {}
    versions = ((pin, wheels.get(canonicalize_name(pin.name), "missing")) for pin in pins)
    return [
        f"{pin.name} is {has}, not {pin.version}" for pin, has in versions if has != pin.version
    ]
