"""Planning under a lock: which of its entries a host gets, and how the host differs from it."""

from collections.abc import Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from cudaup import settings
from cudaup.catalog import Catalog
from cudaup.errors import BadInput, Conflict, Reason
from cudaup.model.host import Host
from cudaup.model.installed import named
from cudaup.model.lock import Entry, Pin
from cudaup.model.offers import Offers
from cudaup.model.request import FRAMEWORKS, NONE, Constraint, Request
from cudaup.plan.actions import call
from cudaup.plan.context import PlanContext
from cudaup.plan.steps import Step
from cudaup.resolve import offers

_HELD = {"cuda", "cudnn", "cuda_python", "cuda_components", "cuda_toolkits"}
_HELD |= {"cuda_driver", "cuda_module", "cuda_driver_source", "cuda_source"}
"""The settings that a lock holds, besides the frameworks."""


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
    file, command = ("bundle", "bundle") if request.bundle else ("lock file", "lock")
    if not entries:
        reason = Reason(
            "lock-other-host",
            "The {file} is for another kind of host. This is {kind}, and it has {locked}. Run "
            "`cudaup {command}` with this host among the others.",
            file=file,
            command=command,
            kind=kind,
            locked=list(dict.fromkeys(entry.kind for entry in request.lock.entries)),
        )
        raise Conflict(reason)
    choices = [(entry, pinned(request, entry, catalog)) for entry in entries]
    choices.sort(key=lambda choice: len(choice[1].frameworks) + len(choice[1].components))
    for entry, locked in choices:
        if not _disagreement(request, locked):
            return entry, locked
    reason = Reason(
        "lock-other-settings",
        "The {file} does not have {asked}. Drop that setting, or run `cudaup {command}` again.",
        file=file,
        command=command,
        asked=_disagreement(request, choices[0][1]),
    )
    raise Conflict(reason)


def offers_in(entry: Entry, host: Host, catalog: Catalog) -> tuple[Offers, ...]:
    """The sources, as if they carried only what a lock pins, which the catalog may not know."""
    parts = {source: list[tuple[Pin, ...]]() for source in ("packages", "conda")}
    for part, pins in entry.pins.items():
        parts.get(part.partition(" ")[0], []).append(pins)
    packages = [(pin.name, pin.version) for pins in parts["packages"] for pin in pins]
    conda = []
    for pins in parts["conda"]:
        versions = {pin.name: pin.version.partition("=")[0] for pin in pins}
        cuda = versions.get("cudatoolkit") or versions.get("cuda-version", "")
        conda += [(name, version, cuda) for name, version in versions.items() if cuda]
    found = [offers.read("conda", conda, None, catalog)] if conda else []
    if packages and (platform := catalog.platform(host.machine.os)):
        found.append(offers.read("nvidia", packages, platform, catalog))
    return tuple(found)


def pinned(request: Request, entry: Entry, catalog: Catalog) -> Request:
    try:
        locked = settings.parse({**entry.settings, "cuda_lock": None}, catalog, strict=True)
    except BadInput as error:
        path = request.lock.path if request.lock else ""
        raise BadInput(f"The lock file {path} is damaged: {error}") from None
    return replace(locked, **{name: getattr(request, name) for name in settings.UNLOCKED_FIELDS})


def _disagreement(asked: Request, locked: Request) -> str | None:
    """Find something that the request asks for and the lock does not have."""

    def constraints(request: Request) -> dict[str, Constraint | None]:
        others = {"cuda": request.cuda, "cudnn": request.cudnn, "cuda_python": request.python}
        return others | dict(request.frameworks)

    for key, wanted in constraints(asked).items():
        pin = constraints(locked).get(key)
        if not wanted or wanted == pin:
            continue
        if not (pin and pin != NONE and wanted.allows(pin.text.partition("+")[0])):
            return f"{key}={wanted}"
        if wanted.variant and wanted.variant != pin.variant:
            return f"{key}={wanted}"
    for name in ("driver", "module", "driver_source", "source"):
        choice = getattr(asked, name)
        if choice != "auto" and not f"{getattr(locked, name)}.".startswith(f"{choice}."):
            return f"cuda_{name}={choice}"
    for name in asked.components:
        if name not in locked.components:
            return name
    held = [each.text for each in (*locked.toolkits, *filter(None, [locked.cuda])) if each != NONE]
    for release in asked.toolkits:
        if not any(map(release.allows, held)):
            return f"cuda_toolkits={release}"
    return next(iter(unlockable(asked)), None)


def unlockable(request: Request) -> list[str]:
    """List the settings given that say what to install, and that a lock has no place for."""
    return [
        key
        for key, setting in settings.SETTINGS.items()
        if setting.locked and key not in (*FRAMEWORKS, *_HELD, "cuda_lock")
        if getattr(request, setting.field) != getattr(Request(), setting.field)
    ]


def enforce(context: PlanContext, step: Step) -> Step:
    """conda and uv check hashes as they install. The other sources are held to the lock here."""
    if not (context.entry and step.lock_request):
        return step
    pins = context.pins(step.lock_request.part)
    if step.lock_request.source == "archives" and set(step.lock_request.names) != set(
        map(str, pins)
    ):
        reason = Reason(
            "lock-other-hashes",
            'The files for "{step}" do not have the hashes in the lock file. Run `cudaup lock` '
            "again if that change is meant.",
            step=step.name,
        )
        raise Conflict(reason)
    if step.lock_request.source != "packages":
        return step
    hashes = call("require_hashes", *(f"{pin.name}={pin.hashes[0]}" for pin in pins))
    done = step.done and not _package_drift(context.host, pins)
    return replace(step, preflight=(*step.preflight, hashes), done=done)


def require_bundled_kernel(context: PlanContext, pending: Sequence[Step]) -> None:
    """A bundle has headers only for the kernels of the hosts that it was made from."""
    bundle, kernel = context.request.bundle, context.host.kernels[-1]
    if not (bundle and context.entry) or not {"driver", "module"} & {step.id for step in pending}:
        return
    kernels = bundle.kernels.get(context.entry.kind, ())
    if kernel.release not in kernels and not kernel.has_headers:
        reason = Reason(
            "bundle-other-kernel",
            "This host boots kernel {kernel}, and the bundle's driver is for {kernels}. Run "
            "`cudaup bundle` with a host like this one among the others.",
            kernel=kernel.release,
            kernels=kernels,
        )
        raise Conflict(reason)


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
