"""The deploys, as the `pyinfra` command runs them.

Each host gets one operation, which runs its whole plan. Were each step an operation, every host
would wait for the slowest at every step, and no host could go first and be rolled back.
"""

import atexit
import sys
from collections.abc import Generator
from functools import cache
from typing import Any

import click
import gevent
from pyinfra import context
from pyinfra.api import FunctionCommand, Host, State, deploy, operation

from cudaup import catalog, settings
from cudaup.deploy import engine
from cudaup.deploy.connection import Connection
from cudaup.deploy.fleet import Fleet, outcomes
from cudaup.deploy.job import Job, Task
from cudaup.errors import BadInput
from cudaup.lines import wrap
from cudaup.report import plan as text

TITLES = {
    "install": "Carry out the plan, then verify",
    "verify": "Verify",
    "remove": "Remove what cudaup added",
    "rollback": "Roll back, then verify",
}


@deploy("cudaup")
def install(**given: Any) -> None:
    """Install the driver, CUDA, cuDNN and frameworks that the settings name, and verify them.

    Settings are read from host data; keyword arguments take precedence.
    """
    _declare("install", given)


@deploy("cudaup")
def verify(**given: Any) -> None:
    """Prove that the host's stack computes. Changes nothing."""
    _declare("verify", given)


@deploy("cudaup")
def remove(**given: Any) -> None:
    """Take away what cudaup added, and nothing else."""
    _declare("remove", given)


@deploy("cudaup")
def rollback(**given: Any) -> None:
    """Go back to the stack from before the last run that changed anything."""
    _declare("rollback", given)


class _Run:
    """What the hosts of one pyinfra run share. pyinfra has no hook for the end of a stage."""

    def __init__(self, state: State) -> None:
        self.fleet = Fleet()
        self._state = state
        self._preparing = 0
        self._unshown: list[Job] = []
        atexit.register(self._summarise)

    def prepare(self, job: Job) -> None:
        """The last host to be ready prints all their plans."""
        self.fleet.jobs.append(job)
        self._preparing += 1
        job.prepare()
        gevent.idle()
        self._preparing -= 1
        self._unshown.append(job)
        seen = (each.connection.name for each in self.fleet.jobs)
        if not (self._preparing or engine.has_queue(self._state, seen)):
            self.show_plans()

    def show_plans(self) -> None:
        _echo(text.fleet(outcomes(self._unshown)))
        self._unshown.clear()

    def _summarise(self) -> None:
        self.show_plans()  # The hosts in the queue may never have called cudaup.
        ran = any(job.ended for job in self.fleet.jobs)
        told = Fleet([job for job in self.fleet.jobs if ran or job.error])
        lines = told.summary()
        if names := sorted(engine.unreachable(self._state)):
            lines += [*text.heading(names), "Could not be reached, so nothing was done there."]
        _echo(lines)


_run_of = cache(_Run)


def _declare(task: Task, given: dict[str, Any]) -> None:
    try:
        connection = Connection(context.host)
        settings.check_keys(given, strict=True)
        request = settings.parse({**connection.data, **given}, catalog.load())
    except BadInput as error:
        # A mistake in the settings may be anyone's, so it stops every host.
        _echo(wrap("", f"Error: {error} No host was changed."))
        sys.exit(error.exit_status)
    run = _run_of(context.host.state)
    job = Job(task, connection, request, catalog.load())
    run.prepare(job)
    if job.error:
        engine.fail(context.host)
    elif job.plan and (job.plan.steps or job.disruptive):
        _carry_out(fleet=run.fleet, job=job, name=TITLES[task])
    elif task != "remove":
        _check(fleet=run.fleet, job=job, name=TITLES["verify"])


@operation()
def _carry_out(fleet: Fleet, job: Job) -> Generator[FunctionCommand]:
    yield FunctionCommand(_execute, (fleet, job), {})


@operation()
def _check(fleet: Fleet, job: Job) -> Generator[FunctionCommand]:
    """Yields a command only to fail, so that pyinfra counts a sound host as unchanged."""
    if context.state.is_executing and not _execute(context.state, context.host, fleet, job):
        yield FunctionCommand(lambda state, host: False, (), {})


def _execute(state: State, host: Host, fleet: Fleet, job: Job) -> bool:
    _run_of(state.inventory.get_host(host.name).state).show_plans()
    earlier = (each for each in fleet.jobs if each.ended and each.connection.name == host.name)
    if any(earlier):  # An earlier call in this deploy has changed what the survey found.
        job.prepare()
    if not job.error:
        fleet.run(job)
    if job.error:
        state.failed_hosts.add(state.inventory.get_host(host.name))  # `--no-wait` would not.
    return job.error is None


def _echo(lines: list[str]) -> None:
    if lines:
        click.echo("\n".join(["", *lines, ""]), err=True)
