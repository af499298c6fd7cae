"""What the commands that reach hosts have in common."""

import json
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, NoReturn

import click

from cudaup.cli.options import Command, given, json_flag
from cudaup.errors import BadInput, CudaupError
from cudaup.model.task import Apply, Status, Task

HERE = "@local"

yes_flag = click.option("-y", "--yes", is_flag=True, help="Do not ask.")


def fleet_flags(command: Command) -> Command:
    """The flags that go with an inventory."""
    verbose = click.option("-v", "--verbose", is_flag=True, help="Show every command's output.")
    limit = click.option(
        "--limit", metavar="HOSTS", multiple=True, help="Only these: a group or glob."
    )
    return limit(verbose(command))


def inventory_flags(command: Command) -> Command:
    """The inventory argument, with the flags that go with one."""
    return click.argument("inventory", default=HERE, metavar="[INVENTORY]")(fleet_flags(command))


def change_flags(command: Command) -> Command:
    """The argument and flags of a command that changes hosts."""
    return inventory_flags(yes_flag(json_flag(command)))


class Fleet:
    """The hosts that a command's flags name, with their facts gathered and their plans made."""

    def __init__(self, task: Task | None, flags: Mapping[str, Any]) -> None:
        from gevent import monkey

        monkey.patch_all()  # Before anything imports ssl, as in the `pyinfra` command.
        from cudaup.deploy import direct
        from cudaup.report import log, progress
        from cudaup.runner import new_run

        self.as_json, self.run = flags.get("as_json"), new_run()
        self._log = log.start(self.run, verbose=flags["verbose"], keep=task != Status())
        is_live = sys.stderr.isatty() and not flags["verbose"]
        self._listener = progress.LiveProgress() if is_live else progress.PlainProgress()
        data = given(flags, local=flags["inventory"] == HERE)
        limit = [pattern for each in flags["limit"] for pattern in each.split(",")]
        self.jobs = direct.prepare(task, flags["inventory"], data, limit, self.run, self._listener)

    def converge(self, *, asked: bool = False) -> None:
        from cudaup.deploy import direct
        from cudaup.report.progress import LiveProgress

        live = self._listener.live if isinstance(self._listener, LiveProgress) else None
        if live:
            direct.each(direct.log_in_as_root, self.jobs)
        try:
            with live or nullcontext():
                direct.run(self.jobs, asked=asked)
        except KeyboardInterrupt:
            raise CudaupError(
                "Interrupted. Each host ends its present step, and stops. Run again to resume."
            ) from None

    def show(self, lines: list[str]) -> None:
        from cudaup.report import log

        log.record(lines)
        if lines:
            click.echo("\n".join(lines), err=bool(self.as_json))

    def finish(
        self, lines: list[str], document: dict[str, object], *, at_least: int = 0
    ) -> NoReturn:
        """Print the result as text or as JSON, and exit with the hosts' status."""
        from cudaup.report import log, result

        status = result.exit_status(self.jobs)
        if self.as_json:
            log.record(lines)
            path = self._log and str(self._log)
            click.echo(json.dumps({**document, "run": self.run.id, "log": path}, indent=2))
        else:
            self.show([*lines, "", f"Log: {self._log}"] if status and self._log else lines)
        sys.exit(status or at_least)


def change(task: Task, flags: Mapping[str, Any], then: Callable[[], list[str]] = list) -> NoReturn:
    """Show the plan, ask, carry it out, and exit. `then` runs last, and gives more lines."""
    fleet = Fleet(task, flags)
    from cudaup.deploy import direct
    from cudaup.report import plan, result
    from cudaup.runner import Job

    jobs = fleet.jobs
    direct.each(Job.ask_source, jobs)
    fleet.show(plan.fleet(result.planned(jobs), commands=flags["verbose"]))
    # A host that needs nothing is still verified by `apply`.
    if not any(job.changes_host or (task == Apply() and not job.error) for job in jobs):
        fleet.finish(then(), result.as_json(jobs))
    click.echo(err=True)
    asks = not flags["yes"] and any(job.changes_host for job in jobs)
    if asks and not sys.stdin.isatty():
        raise BadInput("There is no terminal to ask on. Add -y to go ahead.")
    if asks:
        click.confirm("Go ahead?", abort=True, err=True)
    fleet.converge(asked=asks)
    # A plan that was not the approved one is shown, as the reason why its host stopped.
    unapproved = {
        job.name: job.plan for job in jobs if job.error and job.plan and job.plan != job.approved
    }
    lines = [*plan.fleet(unapproved), "", *result.summary(jobs), *then()]
    fleet.finish(lines, result.as_json(jobs))
