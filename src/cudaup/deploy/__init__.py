"""The pyinfra operations: `install`, `verify`, `rollback`, `remove` and `clean`."""

from cudaup.deploy.engine import carry_on_past_failed_hosts
from cudaup.deploy.operations import clean, install, remove, rollback, verify

__all__ = ["carry_on_past_failed_hosts", "clean", "install", "remove", "rollback", "verify"]
