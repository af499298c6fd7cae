"""From a log or a host to the root cause of its failure, the evidence, and the fix.

For a log, `logfile` reads it, `scan` finds the rules' patterns, `reason` works out what follows
from the versions and names that they captured, and `rank` weighs the causes. For a host, `machine`
joins the driver's faults, the failed checks and what `remedies` makes of an environment's problems.
"""

from cudaup.diagnose.findings import Diagnosis, Finding
from cudaup.diagnose.machine import examine, explain, from_report
from cudaup.diagnose.rank import Clues, from_text

__all__ = [
    "Clues",
    "Diagnosis",
    "Finding",
    "examine",
    "explain",
    "from_report",
    "from_text",
]
