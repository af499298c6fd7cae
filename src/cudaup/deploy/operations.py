"""The operations, for pyinfra deploys. Each takes the settings and pyinfra's global arguments.

A host gets one operation, which runs its whole plan. Were each step an operation, every host
would wait for the slowest at every step, and no host could go first and be rolled back.
"""

from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import gevent
from pyinfra import context
from pyinfra.api import FunctionCommand, Host, State, operation
from pyinfra.api.arguments import all_argument_meta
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
from cudaup.spelling import nearest


def install(**arguments: Any) -> OperationMeta:
    """Install the driver, CUDA, cuDNN and frameworks that the settings name, and verify them.

    Settings are read from host data, and keywords outrank it. pyinfra's own arguments work too:

        stack = cudaup.install(torch="2.7", cuda_env="model", cuda_reboot=True)
        systemd.service("model", restarted=True, _if=stack.did_change, _sudo=True)

    The environment's Python is then /opt/cudaup/envs/model/bin/python.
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
    """Add one operation for this host, with its settings checked."""
    options = {key: value for key, value in arguments.items() if key in all_argument_meta}
    keywords = {key: value for key, value in arguments.items() if key not in options}
    data = {**context.host.data.dict(), **keywords}
    with _bad_input_stops_the_run():
        _check_keywords(keywords)
        request = settings.for_host(data, catalog.load(), installs=task == Apply())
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
            job = Job(task, session, settings.as_given(data))
            shared.add(options.get("name") or f"cudaup.{name}", job)
        yield from (_execute if executing else _detect)(job, shared, host)

    commands.__name__, commands.__module__ = name, "cudaup"
    # pyinfra shows one title for all the hosts, so no host's own data may be in it.
    title = settings.as_given({**context.host.state.inventory.get_override_data(), **keywords})
    with _bad_input_stops_the_run():
        return operation()(commands)(**{**title, **options})


def _check_keywords(keywords: Mapping[str, object]) -> None:
    for key in keywords:
        if key.startswith("_") or f"_{key}" in all_argument_meta:
            meant = nearest(f"_{key.lstrip('_')}", all_argument_meta)
            raise BadInput(f"Unknown argument {key!r}. The nearest of pyinfra's is {meant}.")
    settings.check_keys(keywords, strict=True)


def _detect(job: Job, shared: SharedRun, host: Host) -> Generator[FunctionCommand]:
    """Show the plan. A refusal is not final: an earlier operation may yet remove its cause."""
    with shared.planning(job):
        _prepare(job, shared, host)
    job.approved = job.plan or Plan(Layout())  # A refusal approves of nothing.
    # It counts only if nothing is executed, as under --dry. `_if` may skip the operation.
    is_certain = not isinstance(job.task, Verify) and not engine.argument(host, "_if")
    if job.error and is_certain and not engine.argument(host, "_ignore_errors"):
        engine.count_as_failed(host, True)
    if job.error and engine.has_pending_changes(host):
        shared.planned_early.add(job.name)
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

    def run_job(state: State, host: Host) -> bool:
        # Just ahead of pyinfra's own limit, whose error would read as a lost connection.
        with gevent.Timeout(seconds * 0.99 if seconds else None, False):
            converge(job, rollout)
        if not job.ended:
            job.error = CudaupError(f"It was stopped after {seconds} s. Run again to resume.")
            job.ended = True
        if job.error:  # pyinfra's own line gives no cause, and the summary may be far off.
            shared.listener.echo(job.name, str(job.error))
        engine.count_as_failed(host, bool(job.error) and not ignored)
        return not job.error

    if job.changes_host:
        yield FunctionCommand(run_job, (), {})
    elif not run_job(context.state, host):
        yield FunctionCommand(_fail, (), {})


def _prepare(job: Job, shared: SharedRun, host: Host) -> None:
    job.gather()
    if isinstance(job.task, Rollback) and not job.error:
        key = (str(host.current_op_hash), context.state.is_executing)
        try:
            chosen = shared.once(key, partial(_choose_rollback, job, host, job.task.run))
        except CudaupError as error:
            job.error = error
            return
        job.make_plan(chosen)
    else:
        job.make_plan()


def _choose_rollback(job: Job, host: Host, wanted: str | None) -> Rollback:
    """Choose the run to undo. That needs every host's history, so gather the others' too."""
    session, others = job.session, []
    for other in host.state.inventory.get_active_hosts():
        if other.name != host.name:
            prefix = other.data.get("cuda_prefix", job.settings.get("cuda_prefix"))
            request = settings.override(session.request, {"cuda_prefix": prefix}, session.catalog)
            connection = Connection(other, host.current_op_global_arguments)
            others.append(Job(None, Session(connection, request, session.catalog, session.run)))
    gevent.joinall([gevent.spawn(each.gather) for each in others], raise_error=True)
    return rollback_of([job, *others], wanted, engine.unreachable(host.state))


def _fail(state: State, host: Host) -> bool:
    return False


@contextmanager
def _bad_input_stops_the_run() -> Iterator[None]:
    """Stop all the hosts, since they may share the setting that is wrong."""
    try:
        yield
    except BadInput as error:
        raise engine.bad_input(f"{context.host.name}: {error} No host was changed.") from None
