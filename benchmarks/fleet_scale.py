"""Parsing, planning and printing for recorded hosts of five kinds, at two sizes.

python benchmarks/fleet_scale.py
"""

import resource
import subprocess
import sys
import time
import uuid
from pathlib import Path

from cudaup import catalog, facts, plan, settings
from cudaup.plan.install import _resolve
from cudaup.report import plan as text

RECORDED = Path(__file__).parents[1] / "tests/facts/recorded/record-1.txt"
GPUS = ("1eb8", "20b0", "2330", "2684", "1db4")


def run(count):
    known, recorded = catalog.load(), RECORDED.read_text()
    resting = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    start, hosts, plans = time.process_time(), [], {}
    for number in range(count):
        answer = f"boot {uuid.uuid4()}\n" + recorded.replace("0x1eb8", f"0x{GPUS[number % 5]}")
        hosts.append(facts.parse(answer, known))
        request = settings.parse({"tensorflow": "2.18"}, known)
        plans[f"gpu{number}"] = plan.install(request, hosts[-1], known)
    shown = sum(line.startswith("== ") for line in text.fleet(plans))
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - resting) / 1024
    print(
        f"{count} hosts: {time.process_time() - start:.2f} s, {grown:.0f} MB more memory, "
        f"solved {_resolve.cache_info().misses} times, shown as {shown} groups"
    )


if len(sys.argv) > 1:
    run(int(sys.argv[1]))
else:
    for count in ("200", "2000"):
        subprocess.run([sys.executable, __file__, count], check=True)
