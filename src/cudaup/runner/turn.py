"""One host's turn in a rollout: drain, wait for its jobs, change it, and resume."""

import time
from collections.abc import Callable
from contextlib import suppress

import gevent

from cudaup.errors import CudaupError, Disconnected, RebootNeeded
from cudaup.runner.job import Job
from cudaup.runner.rollout import Rollout

HEAD_START_SECONDS = 2
LONGEST_PAUSE_SECONDS = 30


def take_turn(job: Job, rollout: Rollout, change: Callable[[Job], None]) -> None:
    """Carry out a disruptive job with `change`, and tell the rollout whether it may go on."""
    session = job.session
    if session.host.busy:  # Idle hosts go first, so that they do not wait for this one's jobs.
        gevent.sleep(HEAD_START_SECONDS)
    with rollout.turn(job.name, session.request.wave) as waited:
        if waited:  # Hours may have passed.
            job.prepare()
        if job.error or not job.disruptive:
            return change(job)
        job.require_approval()
        had_driver = bool(session.host.loaded)
        try:
            _change_while_drained(job, change)
        except CudaupError as error:
            # A refusal does not stop the rollout, nor does a first driver that awaits a reboot.
            if job.scheduler.drained and job.scheduler.was_in_service:
                rollout.failed(job.name)
            elif isinstance(error, RebootNeeded) and not had_driver:
                rollout.succeeded(job.name)
            elif session.changed:
                rollout.failed(job.name)
            raise
        except BaseException:  # A time limit, or Ctrl-C.
            rollout.failed(job.name)
            raise
        return rollout.succeeded(job.name)


def _change_while_drained(job: Job, change: Callable[[Job], None]) -> None:
    """Drain the host and change it. Resume it if the change passes, or never began."""
    scheduler = job.scheduler
    untouched = False
    try:
        scheduler.drain()
        untouched = True
        if job.session.request.awaits_jobs:
            _wait_for_jobs(job)
            job.prepare()
        untouched = False
        try:
            change(job)
        except CudaupError as error:
            untouched = not (job.session.changed or isinstance(error, Disconnected))
            raise
        scheduler.resume()
    except BaseException as error:
        if untouched and scheduler.was_in_service:
            with suppress(CudaupError):
                scheduler.resume()
        if scheduler.drained:
            scheduler.leave_drained(str(error) if isinstance(error, CudaupError) else "interrupted")
        raise


def _wait_for_jobs(job: Job) -> None:
    session, seconds = job.session, job.session.request.wait_seconds
    deadline, pause = time.monotonic() + seconds, 0
    while job.scheduler.has_jobs() or session.gather().busy:
        if (left := deadline - time.monotonic()) <= 0:
            raise CudaupError(
                f"Jobs were still running after {seconds} s, so nothing was changed. "
                "Run again, or raise cuda_wait."
            )
        if not pause:
            session.say("Waiting for its jobs to end")
        pause = min(pause + 1, LONGEST_PAUSE_SECONDS)
        gevent.sleep(min(pause, left))
