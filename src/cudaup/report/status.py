"""What each host has and what is wrong with it: a row for each kind of host, problems first."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from cudaup import facts
from cudaup.facts import Fault
from cudaup.lines import terminal_width, wrap
from cudaup.model.generation import Run
from cudaup.plan import integrity
from cudaup.report.hostlist import hostlist
from cudaup.resolve import needing_cuda
from cudaup.runner import Job

HEADER = ("HOSTS", "GPUS", "DRIVER", "CUDA", "LAST RUN")
LAST_COLUMN = "ENVIRONMENTS"
HOSTS_WIDTH = 18
REPAIR = "`cudaup apply` repairs it."


@dataclass(frozen=True)
class HostStatus:
    name: str
    error: str | None = None
    """Why nothing is known of it."""
    gpus: dict[str, int] = field(default_factory=dict)
    driver: str | None = None
    loaded: str | None = None
    toolkits: tuple[str, ...] = ()
    environments: dict[str, str] = field(default_factory=dict)
    """The frameworks of each, by its name."""
    faults: tuple[Fault, ...] = ()
    reboot: bool = False
    update: str | None = None
    source_answered: bool | None = None
    """Whether the driver's package source did. None if it has none to ask."""
    end_of_life: bool = False
    changing: bool = False
    last_run: Run | None = None
    last_result: str | None = None
    """Its verification's, or "unfinished"."""

    @property
    def ok(self) -> bool:
        return not (self.error or self.faults or self.reboot)

    @classmethod
    def of(cls, job: Job) -> "HostStatus":
        if job.error:
            return cls(job.name, str(job.error))
        host = job.session.host
        driver, installed, offers = host.machine.driver, host.installed, host.driver_state.offers
        last = host.pending or next(reversed(host.generations), None)
        releases = {each.name for each in installed.toolkits}
        releases |= {each.version for each in host.machine.toolkits}
        damage = [Fault("damaged", text, fix=REPAIR) for text in integrity.faults(host)]
        return cls(
            host.hostname if host.is_local else job.name,
            gpus=dict(Counter(gpu.name for gpu in host.machine.gpus)),
            driver=driver.version if driver else None,
            loaded=host.loaded,
            toolkits=tuple(sorted(releases, key=lambda name: [*map(int, name.split("."))])),
            environments={
                each.name: " ".join(f"{one.name} {one.version}" for one in each.frameworks)
                for each in installed.environments
            },
            # Half-way through a change, any host looks broken.
            faults=() if host.changing else (*facts.faults(host), *damage),
            reboot=host.reboot_pending and not host.changing,
            update=driver.update if driver else None,
            source_answered=None if offers is None else bool(offers),
            end_of_life=facts.end_of_life(host, job.session.catalog),
            changing=host.changing,
            last_run=last.run if last else None,
            last_result="unfinished" if host.pending else last.verification if last else None,
        )


def lines(hosts: Sequence[HostStatus]) -> list[str]:
    kinds = defaultdict(list)
    for host in hosts:
        kinds[_cells(host), _environments(host), tuple(_remarks(host))].append(host)
    groups = sorted(kinds.values(), key=_urgency)
    rows = [(_hosts(group), *_cells(group[0]), _last_run(group)) for group in groups]
    widths = [max(map(len, column)) + 2 for column in zip(HEADER, *rows, strict=True)]
    header, *leads = ("".join(map(str.ljust, cells, widths)) for cells in (HEADER, *rows))
    fits = len(header) + len(LAST_COLUMN) <= terminal_width()
    found = [header + LAST_COLUMN if fits else header.rstrip()]
    for group, lead in zip(groups, leads, strict=True):
        host, names = group[0], hostlist(each.name for each in group)
        remarks, environments = list(_remarks(host)), _environments(host)
        found += wrap(lead, environments or "-") if fits else [lead.rstrip()]
        if environments and not fits:
            remarks.append(("environments", environments))
        if names not in lead and not host.ok:
            found.append(_shortened(f"  hosts: {names}", terminal_width()))
        found += [line for kind, text in remarks for line in wrap(f"  {kind}: ", text)]
    return [*found, *_totals(hosts)]


def commands(jobs: Sequence[Job], inventory: Sequence[str], prefix: str | None) -> list[str]:
    """Write the commands that repair and update the hosts, which `inventory`'s arguments name."""
    hosts = [HostStatus.of(job) for job in jobs]
    names_stack = any(_names_stack(job) for job in jobs if not job.error)
    faults = [fault for host in hosts for fault in host.faults if fault.repair]
    adopted = hostlist(host.name for host in hosts if any(each.adopt for each in host.faults))
    driver_only = [] if names_stack else ["--cuda", "none"]
    todo = {}
    if any(each.code == "damaged" for each in faults):
        todo["To repair what cudaup installed"] = ["--prefix", prefix] if prefix else driver_only
    if any(each.code != "damaged" for each in faults):
        todo["To repair the driver"] = [*driver_only, "--reboot", *(["--adopt"] if adopted else [])]
    if any(host.update for host in hosts):
        todo["To update the driver"] = ["--update"]
    found = [f"{aim}: cudaup {shlex.join(['apply', *inventory, *todo[aim]])}" for aim in todo]
    if adopted:
        found += wrap("", f"--adopt replaces the runfile's or held driver of {adopted}.")
    return found


def _names_stack(job: Job) -> bool:
    """Whether its inventory asks for more than a driver, and so conflicts with `--cuda none`."""
    request = replace(job.session.request, prefix=None)
    return bool(request.lock or request.cuda or needing_cuda(request, job.session.catalog))


def _urgency(group: list[HostStatus]) -> tuple[bool, bool, str]:
    return group[0].ok, not any(_remarks(group[0])), min(host.name for host in group)


def _hosts(group: list[HostStatus]) -> str:
    names = hostlist(host.name for host in group)
    if len(group) == 1:
        return names
    count = f" ({len(group)})"
    room = HOSTS_WIDTH - len(count) + max(terminal_width() - 100, 0)
    return _shortened(names, room) + count


def _shortened(names: str, width: int) -> str:
    """Cut after a whole name, where there is room for one."""
    if len(names) <= width:
        return names
    start = names[: width - 2]
    return start[: start.rfind(",") + 1 or None] + ".."


def _cells(host: HostStatus) -> tuple[str, str, str]:
    models = (
        f"{count} {re.sub('^(Tesla|GeForce) ', '', name)}" for name, count in host.gpus.items()
    )
    return ", ".join(models) or "-", host.driver or "-", ",".join(host.toolkits) or "-"


def _environments(host: HostStatus) -> str:
    described = (
        f"{name} ({frameworks})" if frameworks.split()[:1] != [name] else frameworks
        for name, frameworks in host.environments.items()
    )
    return ", ".join(described).replace(" ()", "")


def _last_run(group: list[HostStatus]) -> str:
    """Give the date of the group's latest run."""
    return max((host.last_run.time[:10] for host in group if host.last_run), default="-")


def _remarks(host: HostStatus) -> Iterator[tuple[str, str]]:
    if host.error:
        yield "error", host.error
    for fault in host.faults:
        yield "fault", fault.text if fault.repair else f"{fault.text}. {fault.fix}"
    if host.reboot:
        yield "reboot", f"needed, to load driver {host.driver}"
    if host.update:
        yield "update", host.update
    elif host.source_answered is False:
        yield "update", "not known, since the driver's package source did not answer"
    if host.end_of_life and host.driver:
        yield "end of life", f"branch {host.driver.partition('.')[0]} gets no more security fixes"
    if host.changing:
        yield "changing", "a cudaup run is at work there, so faults are not shown"
    elif host.last_run and host.last_result in ("failed", "unfinished"):
        how = "did not finish" if host.last_result == "unfinished" else "failed verification"
        yield "last run", f"{host.last_run.id} {how}"


def _totals(hosts: Sequence[HostStatus]) -> list[str]:
    counts = {
        "with faults": sum(bool(host.faults) for host in hosts),
        "to reboot": sum(host.reboot for host in hosts),
        "not read": sum(bool(host.error) for host in hosts),
        "with an update": sum(bool(host.update) for host in hosts),
    }
    parts = [f"{count} {words}" for words, count in counts.items() if count]
    return ["", f"{len(hosts)} hosts: {', '.join(parts) or 'no fault'}."] if len(hosts) > 1 else []
