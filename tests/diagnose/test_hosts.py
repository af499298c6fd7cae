"""`cudaup diagnose INVENTORY`, on hosts that cudaup never touched."""

import shlex

from driving import cudaup
from repair.inherited import NEW, Inherited


def test_each_host_gets_its_own_answer_and_the_command_repairs_it(lab, stage, mirror):
    machine = Inherited.of(stage, mirror, "ubuntu-24.04")
    machine.install()
    machine.load()
    machine.install(NEW)  # Under the loaded module, as an unattended upgrade does.
    before = machine.host.snapshot()

    ran = cudaup("diagnose", lab.inventory(machine.host, lab.unreachable()), "--json")
    answers = ran.hosts
    found, (gone,) = answers.pop(machine.host.name), answers.values()
    assert (ran.status, bool(gone["error"]), gone["verdict"]) == (1, True, "unknown")
    (finding,) = found["findings"]
    assert (finding["id"], NEW in finding["cause"]) == ("driver-library-mismatch", True)
    assert machine.host.snapshot() == before

    machine.on.succeeds(*shlex.split(finding["command"])[1:])
    assert "No fault found." in cudaup("diagnose", lab.inventory(machine.host)).text
