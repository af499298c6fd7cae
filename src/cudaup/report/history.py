"""A host's generations, as people and programs read them."""

from collections.abc import Sequence
from dataclasses import asdict

from cudaup.lines import wrap
from cudaup.model.generation import Generation, undone
from cudaup.model.host import Host
from cudaup.report.plan import change_rows
from cudaup.report.table import by_host
from cudaup.runner import Job


def fleet(jobs: Sequence[Job], run: str = "") -> list[str]:
    """Write each host's generations, oldest first, or those of one run."""
    return by_host(
        (job.name, wrap("", str(job.error)) if job.error else _lines(job.session.host, run))
        for job in sorted(jobs, key=lambda job: (bool(job.error), job.name))
    )


def as_json(job: Job, run: str = "") -> dict[str, object]:
    generations = [] if job.error else job.session.host.generations
    return {
        "name": job.name,
        "ok": not job.error,
        "error": job.error and str(job.error),
        "generations": [
            {
                **asdict(each),
                "request": dict(each.request),
                "changes": [asdict(change) for change in each.changes],
                "undone": each.run.id in undone(generations),
            }
            for each in generations
            if each.run.id.startswith(run)
        ],
    }


def _lines(host: Host, run: str) -> list[str]:
    lines, rolled_back = [], undone(host.generations)
    for each in host.generations:
        if each.run.id.startswith(run):
            lines += wrap(f"{each.number:>3}. ", _title(each, each.run.id in rolled_back))
            lead = "       found: " if each.verification == "failed" else "       repaired: "
            repairs = [line for fault in each.faults for line in wrap(lead, fault)]
            lines += [*change_rows(each.changes, indent=7), *repairs] or ["       a repair"]
    for number in () if run else host.damaged_generations:
        lines += wrap("     ", f"Generation {number} is damaged, and is passed over.")
    if host.pending and host.pending.run.id.startswith(run):
        lines += wrap("     ", f"{host.pending.run}: {host.pending.command}, not finished")
    return lines or [
        f"No such run changed {host.prefix}." if run else f"{host.prefix} has no history."
    ]


def _title(generation: Generation, rolled_back: bool) -> str:
    settings = (f"{key}={value}" for key, value in generation.request)
    words = [generation.command, *([generation.undoes] if generation.undoes else settings)]
    marks = ["verification failed"] if generation.verification == "failed" else []
    marks += ["rolled back"] if rolled_back else []
    title = f"{generation.run}, by {generation.run.user}: {' '.join(words)}"
    return f"{title} ({', '.join(marks)})" if marks else title
