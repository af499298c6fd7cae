"""From a request and a host's real state to the steps still needed. Pure."""

from cudaup.plan.clean import clean
from cudaup.plan.install import install
from cudaup.plan.remove import remove
from cudaup.plan.rollback import choose_run, rollback
from cudaup.plan.steps import Plan, Step

__all__ = ["Plan", "Step", "choose_run", "clean", "install", "remove", "rollback"]
