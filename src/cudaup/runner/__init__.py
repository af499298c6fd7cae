"""Carries plans out on hosts, over any transport. Nothing here knows pyinfra."""

from cudaup.runner.converge import converge
from cudaup.runner.job import Job, new_run, rollback_of
from cudaup.runner.rollout import Rollout
from cudaup.runner.session import Listener, Session, Transport

__all__ = [
    "Job",
    "Listener",
    "Rollout",
    "Session",
    "Transport",
    "converge",
    "new_run",
    "rollback_of",
]
