"""The operations, for pyinfra deploys. Each takes the settings and pyinfra's global arguments.

A host gets one operation, which runs its whole plan. Were each step an operation, every host
would wait for the slowest at every step, and no host could go first and be rolled back.
"""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gevent
from pyinfra import context
from pyinfra.api import FunctionCommand, Host, State, operation
from pyinfra.api.operation import OperationMeta

from cudaup import catalog, settings
from cudaup.deploy import engine
from cudaup.deploy.connection import Connection
from cudaup.deploy.shared import SharedRun
from cudaup.errors import BadInput, CudaupError
from cudaup.model.layout import Layout
from cudaup.model.task import Apply, Clean, Remove, Rollback, Task, Verify
from cudaup.plan import Plan
from cudaup.runner import Job, Session, converge, rollback_of


def install(**arguments: Any) -> OperationMeta:
    """Install the driver, CUDA, cuDNN and frameworks that the settings name, and verify them.

    Settings are read from host data; keyword arguments take precedence.
    """
    return _add("install", Apply(), arguments)


def verify(**arguments: Any) -> OperationMeta:
    """Prove that the host's stack computes. Changes nothing."""
    return _add("verify", Verify(), arguments)


def rollback(run: str | None = None, **arguments: Any) -> OperationMeta:
    """Undo the fleet's latest run, or the one with this id, on the hosts that it changed."""
    return _add("rollback", Rollback(str(run) if run else None), arguments)


def remove(**arguments: Any) -> OperationMeta:
    """Take away all that cudaup added, or just `cuda_env`, `cuda_toolkits` or `cuda_components`.

    Those count as keywords or with `--data`. In an inventory they say what to install.
    """
    given = {**context.host.state.inventory.get_override_data(), **arguments}
    parts = {key: given[key] for key in Remove.SETTINGS if key in given}
    with _bad_input_stops_the_run():
        task = Remove.of(settings.parse(parts, catalog.load()), parts)
    return _add("remove", task, arguments)


def clean(keep: int = 0, older_than: int | None = None, **arguments: Any) -> OperationMeta:
    """Delete the builds that only previous generations need, beyond the last `keep`."""
    return _add("clean", Clean(keep, older_than), arguments)


def _add(name: str, task: Task, arguments: Mapping[str, Any]) -> OperationMeta:
    options = {key: value for key, value in arguments.items() if key == "name" or key[0] == "_"}
    given = {key: value for key, value in arguments.items() if key not in options}
    data = {**context.host.data.dict(), **given}
    with _bad_input_stops_the_run():
        settings.check_keys(given, strict=True)
        request = settings.for_host(data, catalog.load(), installs=task == Apply())
        shown = settings.as_given(data)
    shared = SharedRun.of(context.host.state)
    job: Job | None = None

    def commands(**_: str) -> Generator[FunctionCommand]:
        """pyinfra runs this to detect changes, again to execute, and again for each retry."""
        nonlocal job
        host, executing = context.host, context.state.is_executing
        if not job:
            may_escalate = options.get("_sudo") is not False
            connection = Connection(
                host, host.current_op_global_arguments, may_escalate=may_escalate
            )
            session = Session(connection, request, catalog.load(), shared.run, shared.listener)
            job = Job(task, session, shown)
        yield from (_execute if executing else _detect)(job, shared, host)

    commands.__name__, commands.__module__ = name, "cudaup"
    with _bad_input_stops_the_run():
        return operation()(commands)(**{**shown, **options})


def _detect(job: Job, shared: SharedRun, host: Host) -> Generator[FunctionCommand]:
    """Show the plan. A refusal is not final: an earlier operation may yet remove its cause."""
    with shared.planning(job):
        _prepare(job, shared, host)
    job.approved = job.plan or Plan(Layout())  # A refusal approves of nothing.
    # It counts only if nothing is executed, as under --dry. `_if` may skip the operation.
    is_certain = not isinstance(job.task, Verify) and not engine.argument(host, "_if")
    if job.error and is_certain and not engine.argument(host, "_ignore_errors"):
        engine.count_as_failed(host, True)
    if job.error or job.changes_host:
        yield FunctionCommand(_fail, (), {})


def _execute(job: Job, shared: SharedRun, host: Host) -> Generator[FunctionCommand]:
    """Plan from what the host is now. One that needs nothing yields nothing, and is unchanged."""
    engine.count_as_failed(host, False)
    job.ended = False
    with shared.planning(job):
        _prepare(job, shared, host)
        job.ask_source()
    rollout = shared.rollout(str(host.current_op_hash))

    ignored, seconds = engine.argument(host, "_ignore_errors"), engine.argument(host, "_timeout")

    def carry_out(state: State, host: Host) -> bool:
        # Just ahead of pyinfra's own limit, whose error would read as a lost connection.
        with gevent.Timeout(seconds * 0.99 if seconds else None, False):
            converge(job, rollout)
        if not job.ended:
            job.error = CudaupError(f"It was stopped after {seconds} s. Run again to resume.")
            job.ended = True
        engine.count_as_failed(host, bool(job.error) and not ignored)
        return not job.error

    if job.changes_host:
        yield FunctionCommand(carry_out, (), {})
    elif not carry_out(context.state, host):
        yield FunctionCommand(_fail, (), {})


def _prepare(job: Job, shared: SharedRun, host: Host) -> None:
    job.gather()
    if isinstance(job.task, Rollback) and not job.error:
        wanted, key = job.task.run, (str(host.current_op_hash), context.state.is_executing)
        try:
            chosen = shared.once(key, _fleets_rollback(job, host, wanted))
        except CudaupError as error:
            job.error = error
            return
        job.make_plan(chosen)
    else:
        job.make_plan()


def _fleets_rollback(job: Job, host: Host, wanted: str | None) -> Callable[[], Rollback]:
    """The first host to get here looks at all the others, since the latest run is the fleet's."""
    arguments, session = host.current_op_global_arguments, job.session
    others = [each for each in host.state.inventory.get_active_hosts() if each.name != host.name]

    def choose() -> Rollback:
        jobs = [job]
        for other in others:
            prefix = other.data.get("cuda_prefix", job.settings.get("cuda_prefix"))
            request = settings.override(session.request, {"cuda_prefix": prefix}, session.catalog)
            connection = Connection(other, arguments)
            jobs.append(Job(None, Session(connection, request, session.catalog, session.run)))
        gevent.joinall([gevent.spawn(each.gather) for each in jobs[1:]], raise_error=True)
        return rollback_of(jobs, wanted, engine.unreachable(host.state))

    return choose


def _fail(state: State, host: Host) -> bool:
    return False


@contextmanager
def _bad_input_stops_the_run() -> Iterator[None]:
    """A mistake in the settings may be anyone's, so it stops every host."""
    try:
        yield
    except BadInput as error:
        raise engine.bad_input(f"{context.host.name}: {error} No host was changed.") from None
