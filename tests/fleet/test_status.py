"""`cudaup status`: its table and metrics on recorded facts, and the command on a lab host."""

import random
import re
import shutil
import subprocess
from dataclasses import replace

import driving
import pytest
from safety.test_safeguards import FACTS, OLD, Pretended

from cudaup import settings
from cudaup.errors import Disconnected
from cudaup.model.request import Request
from cudaup.model.task import Status
from cudaup.report import metrics, status
from cudaup.report.hostlist import hostlist
from cudaup.runner import Job

FIXED = "580.196.07"
MISMATCHED = FACTS.replace(f"loaded {OLD}", "loaded 570.211.01").replace("activation tried", "")
KINDS = (
    FACTS,
    FACTS.replace("0x1eb8", "0x2330"),
    f"is asked-for-offers\noffer nvidia {FIXED}\n{FACTS}",
    MISMATCHED,
    FACTS.replace("link /opt/cudaup/envs/torch", "gone"),
)


def read(name, answer=FACTS, error=None):
    return status.HostStatus.of(Job(Status(), Pretended(name, answer=answer), error=error))


@pytest.fixture(scope="module")
def fleet():
    kinds = [read("", answer) for answer in KINDS]
    hosts = [replace(kinds[number // 40], name=f"gpu{number:03}") for number in range(200)]
    return [*hosts, read('odd "name"\\', error=Disconnected("Could not be reached."))]


def test_two_hundred_hosts_of_five_kinds_fit_one_screen_with_problems_first(fleet):
    lines = status.lines(fleet)
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    rows = [line.split("  ")[0] for line in lines[1:-2] if not line.startswith(" ")]
    assert rows == [
        *("gpu[120-159] (40)", "gpu[160-199] (40)", 'odd "name"\\'),
        *("gpu[080-119] (40)", "gpu[000-039] (40)", "gpu[040-079] (40)"),
    ]
    text = driving.unwrapped("\n".join(lines))
    assert "fault: the loaded module is 570.211.01" in text and f"update: {FIXED}" in text
    assert text.endswith("201 hosts: 80 with faults, 1 not read, 40 with an update.")


def test_the_commands_name_the_inventory_and_add_nothing():
    jobs = [Job(Status(), Pretended("n", answer=answer)) for answer in KINDS[2:4]]
    for job in jobs:
        job.session.request = Request()
    assert status.commands(jobs, ["my fleet.py"], None) == [
        "To repair the driver: cudaup apply 'my fleet.py' --cuda none --reboot",
        "To update the driver: cudaup apply 'my fleet.py' --update",
    ]
    jobs[0].session.request = settings.parse({"torch": "2.7"}, jobs[0].session.catalog)
    assert status.commands(jobs, ["fleet.py"], None)[0].endswith("apply fleet.py --reboot")


def test_a_host_that_is_being_changed_is_not_called_faulty():
    assert not read("n", MISMATCHED).ok and read("n", f"is changing\n{MISMATCHED}").ok


def test_metrics(fleet):
    lines = metrics.lines(fleet)
    assert 'cudaup_fault{host="gpu120",code="module-mismatch"} 1' in lines
    assert 'cudaup_faults{host="gpu000"} 0' in lines
    assert r'cudaup_up{host="odd \"name\"\\"} 0' in lines
    # A source that was not asked is not taken to have no update.
    assert sum(line.startswith("cudaup_driver_update_available") for line in lines) == 40


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")
def test_promtool_accepts_the_metrics(fleet):
    text = "\n".join([*metrics.lines(fleet), ""])
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)


@pytest.mark.parametrize("seed", range(20))
def test_a_hostlist_names_just_its_hosts(seed):
    rng = random.Random(seed)
    forms = ("gpu{}", "gpu{:02}", "r1n{:03}.lab", "10.0.0.{}", "gpu", "login")
    names = {rng.choice(forms).format(rng.randint(0, 12)) for _ in range(40)}

    expanded = []
    for before, inside, after in re.findall(r"([^,\[]+)(?:\[(.*?)\]([^,]*))?", hostlist(names)):
        for low, _, high in (each.partition("-") for each in inside.split(",")):
            numbers = range(int(low), int(high or low) + 1) if low else [""]
            expanded += [before + str(number).zfill(len(low)) + after for number in numbers]
    assert sorted(expanded) == sorted(names)


@pytest.mark.slow
def test_a_login_with_no_root_sees_an_update_and_then_a_fault_in_one_command(stage, lab, mirror):
    on = stage()
    on.succeeds("apply", "--driver", "580", "--torch", "2.7")
    guest = lab.inventory(on.host, user="guest")
    on.host.put("/etc/ssh/sshrc", 'printf "$USER " >>/var/tmp/commands-$USER\n')
    mirror.publish("ubuntu2404", driver=FIXED)
    before = on.host.snapshot()

    ran = driving.cudaup("status", guest, "--json")

    host = ran.hosts[on.host.name]
    assert (ran.status, host["driver"], host["update"], host["faults"]) == (0, OLD, FIXED, [])
    assert host["environments"] == {"torch": "torch 2.7.1"} and host["gpus"] == {"Tesla T4": 1}
    assert (on.host.root / "var/tmp/commands-guest").read_text() == "guest "
    assert on.host.snapshot() == before

    with subprocess.Popen(
        [*on.host.ssh("root"), "flock /opt/cudaup/.cudaup/lock -c 'echo; cat'"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as other_run:
        other_run.stdout.readline()
        assert "changing:" in driving.cudaup("status", guest).stdout

    on.host.run("rm /opt/cudaup/envs/torch", "root")
    ran = driving.cudaup("status", lab.inventory(on.host, lab.unreachable(), user="guest"))
    assert ran.status == 1 and "fault: /opt/cudaup/envs/torch no longer leads" in ran.text
    assert "Could not be reached" in ran.text
