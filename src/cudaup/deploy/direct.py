"""The same jobs for the `cudaup` command, which has its own flags, question and exit status."""

from collections.abc import Callable, Mapping

from gevent.pool import Pool

from cudaup import catalog, settings
from cudaup.deploy.fleet import Fleet
from cudaup.deploy.inventory import load_inventory
from cudaup.deploy.job import Job, Task
from cudaup.errors import BadInput
from cudaup.verification import Target

PARALLEL = 64


def prepare(task: Task, inventory: str, data: Mapping[str, object], target: Target) -> Fleet:
    """Every host's settings are read before any host is contacted."""
    settings.parse(data, catalog.load(), strict=True)
    fleet = Fleet()
    for connection in load_inventory(inventory, data):
        try:
            request = settings.parse(connection.data, catalog.load())
        except BadInput as error:
            raise BadInput(f"{connection.name}: {error}") from None
        fleet.jobs.append(Job(task, connection, request, catalog.load(), target))
    _each(Job.prepare, fleet.jobs)
    return fleet


def run(fleet: Fleet) -> None:
    _each(fleet.run, [job for job in fleet.jobs if not job.error])
    _each(lambda job: job.connection.close(), fleet.jobs)


def _each(function: Callable[[Job], None], jobs: list[Job]) -> None:
    Pool(PARALLEL).map(function, jobs)
