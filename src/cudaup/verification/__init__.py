"""Prove that a host's CUDA stack computes: `parse(<sh's answer to script(target)>)`."""

from cudaup.verification.report import Check, Report, parse
from cudaup.verification.target import Target, script

__all__ = ["Check", "Report", "Target", "parse", "script"]
