"""Each host's status in Prometheus's text format, for node_exporter's textfile collector."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

from cudaup.report.status import HostStatus

HELP = {
    "up": "Whether the host's facts could be read.",
    "gpus": "The GPUs of a model on the bus.",
    "driver_info": "The driver that is installed, and the one that is loaded.",
    "toolkit_info": "A CUDA toolkit that is installed.",
    "environment_info": "An environment that is installed.",
    "faults": "How many faults the host has.",
    "fault": "A kind of fault that the host has.",
    "reboot_required": "Whether a new driver awaits a reboot.",
    "driver_update_available": "Whether the branch has a newer release. Absent if not known.",
    "driver_end_of_life": "Whether the driver's branch gets no more security fixes.",
    "changing": "Whether a cudaup run is changing the host.",
    "last_run_timestamp_seconds": "When the last run that changed the host began.",
    "last_run_success": "Whether that run finished, with no failed check.",
}
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def lines(hosts: Sequence[HostStatus]) -> list[str]:
    samples = defaultdict(list)
    for host in hosts:
        for name, labels, value in _samples(host):
            pairs = ({"host": host.name} | labels).items()
            text = ",".join(f'{key}="{label.translate(_ESCAPES)}"' for key, label in pairs)
            samples[name].append(f"cudaup_{name}{{{text}}} {value:d}")
    return [
        line
        for name, found in samples.items()
        for line in (f"# HELP cudaup_{name} {HELP[name]}", f"# TYPE cudaup_{name} gauge", *found)
    ]


def _samples(host: HostStatus) -> Iterator[tuple[str, dict[str, str], int]]:
    yield "up", {}, not host.error
    if host.error:
        return
    for model, count in host.gpus.items():
        yield "gpus", {"model": model}, count
    if host.driver:
        yield "driver_info", {"version": host.driver, "loaded": host.loaded or ""}, 1
        yield "driver_end_of_life", {}, host.end_of_life
    if host.source_answered:
        yield "driver_update_available", {}, bool(host.update)
    for release in host.toolkits:
        yield "toolkit_info", {"version": release}, 1
    for name, frameworks in host.environments.items():
        yield "environment_info", {"name": name, "frameworks": frameworks}, 1
    yield "faults", {}, len(host.faults)
    for code in dict.fromkeys(fault.code for fault in host.faults):
        yield "fault", {"code": code}, 1
    yield "reboot_required", {}, host.reboot
    yield "changing", {}, host.changing
    if host.last_run:
        began = datetime.fromisoformat(host.last_run.time)
        yield "last_run_timestamp_seconds", {}, int(began.timestamp())
        yield "last_run_success", {}, host.last_result not in ("failed", "unfinished")
