"""The jobs of the `cudaup` command, which has its own flags, question and exit status."""

from collections.abc import Callable, Mapping, Sequence

from gevent import get_hub, spawn_later
from gevent.pool import Pool

from cudaup import catalog, schema, settings
from cudaup.deploy.inventory import load_inventory
from cudaup.errors import BadInput, CudaupError
from cudaup.model.generation import Generation, Run
from cudaup.model.task import Apply, Rollback, Task
from cudaup.runner import Job, Listener, Rollout, Session, converge, rollback_of

PARALLEL = 64
CLEAN_UP_SECONDS = 30
SENDING_SECONDS = 0.03


def prepare(
    task: Task | None,
    inventory: str,
    data: Mapping[str, object],
    limit: Sequence[str],
    run: Run,
    listener: Listener,
) -> list[Job]:
    """Plan for every host. All their settings are read before any is contacted."""
    known, jobs = catalog.load(), []
    settings.parse(data, known, strict=True)
    for connection in load_inventory(inventory, data, limit):
        try:
            request = settings.for_host(connection.data, known, installs=task == Apply())
        except BadInput as error:
            raise BadInput(f"{connection.name}: {error}") from None
        session = Session(connection, request, known, run, listener)
        jobs.append(Job(task, session, settings.as_given(connection.data)))
    spawn_later(SENDING_SECONDS, schema.warm_up, Generation)  # While the hosts are at work.
    each(Job.gather, jobs)
    if isinstance(task, Rollback) and not all(job.error for job in jobs):
        try:
            task = rollback_of(jobs, task.run)
        except CudaupError as error:
            for job in jobs:
                job.error = job.error or error
    for job in jobs:
        job.make_plan(task)
    return jobs


def log_in_as_root(job: Job) -> None:
    """Ask for sudo's password now, before a live table takes the terminal over."""
    try:
        if not job.error and job.changes_host and job.session.needs_root:
            job.session.transport.run("true", escalate=True)
    except CudaupError as error:
        job.error = error


def run(jobs: Sequence[Job], *, asked: bool) -> None:
    """Converge every host. If someone was `asked`, time has passed, so each is planned again."""
    rollout = Rollout(len(jobs))

    def one(job: Job) -> None:
        job.approved = job.plan
        if asked:
            job.prepare()
        converge(job, rollout)

    # Those that wait for their turn must not keep the others out of the pool.
    each(one, sorted((job for job in jobs if not job.error), key=lambda job: job.disruptive))
    each(lambda job: job.session.transport.close(), jobs)


def each(function: Callable[[Job], None], jobs: Sequence[Job]) -> None:
    """Call `function` for all the jobs, in parallel."""
    # Ctrl-C can land in any greenlet. gevent passes it on to this one, but would print it first.
    get_hub().NOT_ERROR = tuple({*get_hub().NOT_ERROR, KeyboardInterrupt})
    pool = Pool(PARALLEL)
    try:
        pool.map(function, jobs)
    finally:  # After Ctrl-C, a host that was only waiting for its jobs goes back into service.
        pool.kill(timeout=CLEAN_UP_SECONDS)
