"""Prove that a host's CUDA stack computes: `parse(<sh's answer to script(target)>)`."""

from cudaup.verification.binaries import Binaries
from cudaup.verification.report import Check, Report, parse
from cudaup.verification.target import Target, script

__all__ = ["Binaries", "Check", "Report", "Target", "parse", "script"]
