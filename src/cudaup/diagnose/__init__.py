"""From a log or a failed check to its root cause, the line that shows it, and the fix.

`scan` finds the rules' patterns in a log, `reason` works out what follows from the versions and
names that they captured, and `rank` weighs the causes.
"""

from cudaup.diagnose.findings import Diagnosis, Finding
from cudaup.diagnose.rank import from_report, from_stream, from_text

__all__ = ["Diagnosis", "Finding", "from_report", "from_stream", "from_text"]
