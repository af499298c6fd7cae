"""One quick test for each safeguard. None needs root, and each fails without its safeguard."""

import base64
import hashlib
import subprocess
from dataclasses import replace
from pathlib import Path

import gevent
import pytest

from cudaup import catalog, facts, plan, settings
from cudaup.errors import Conflict, CudaupError, RebootNeeded
from cudaup.model.task import Apply, Remove, Rollback
from cudaup.plan import Plan, Step
from cudaup.plan.actions import Call, Download, Restore, call, command
from cudaup.plan.managers import get_key
from cudaup.runner import Job, Rollout, Session, converge, new_run, rollback_of
from cudaup.verification import Check, Report

CATALOG = catalog.load()
# Ubuntu with driver 580 and PyTorch 2.7, to which it was upgraded from 570 and 2.6.
FACTS = Path(__file__).parents[1].joinpath("facts/recorded/record-2.txt").read_text()
OLD, NEW = "580.178.04", "595.91.07"


def take(prefix, step):
    """Run one step in the prefix, and give the error if there is one."""
    session = prefix.job(None).session
    try:
        session.execute(Plan(session.host.layout, (step,)), [step])
    except CudaupError as error:
        return str(error)
    return None


def test_a_download_must_have_its_hash(prefix, mirror):
    mirror.add_file("cuda.tar.xz", b"as published")
    download = Download(hashlib.sha256(b"as published").hexdigest(), 1, f"{mirror.url}/cuda.tar.xz")
    step = Step("cuda", "Install", (command("touch", prefix.home / "used"),), preflight=(download,))
    mirror.corrupt("*.xz")
    assert "does not have the expected hash" in take(prefix, step)
    assert not prefix.path.exists() and not (prefix.home / "used").exists()
    mirror.clear_faults()
    assert take(prefix, step) is None and (prefix.home / "used").exists()


def test_a_signing_key_must_have_its_fingerprint(prefix, mirror):
    def serve(seed):
        body = b"\x04" + bytes(4) + b"\x01" + seed * 32
        packet = b"\x99" + len(body).to_bytes(2, "big") + body
        lines = base64.encodebytes(packet).decode()
        armour = "-----{} PGP PUBLIC KEY BLOCK-----\n"
        mirror.add_file("key.pub", f"{armour.format('BEGIN')}\n{lines}{armour.format('END')}")
        return hashlib.sha1(packet).hexdigest().upper()

    step = Step("key", "Trust", (), preflight=(get_key(f"{mirror.url}/key.pub", serve(b"N")),))
    assert take(prefix, step) is None
    serve(b"X")
    assert "wrong fingerprint" in take(prefix, step)


def test_a_file_that_someone_has_edited_stays(installed):
    prefix = installed("2.7.1")
    with (prefix.path / "env.sh").open("a") as file:
        file.write("export MINE=1\n")
    assert "env.sh, which has changed" in " ".join(prefix.do(Remove()).session.notes)
    assert "MINE" in (prefix.path / "env.sh").read_text()


def test_what_someone_adds_to_a_shared_file_between_runs_is_restored_too(prefix):
    shared = prefix.home / "shared.repo"
    shared.write_text("theirs\n")
    edit = Step("edit", "Edit", (call("edit", shared, "sed", "s/theirs/ours/"),))
    assert take(prefix, edit) is None
    shared.write_text("ours\ntheirs, later\n")
    assert take(prefix, edit) is None
    assert take(prefix, Step("restore", "Restore", (Restore(str(shared)),))) is None
    assert "theirs, later" in shared.read_text()


def test_a_failure_inside_a_transaction_stops_it_and_is_recovered_from(prefix):
    went_on = prefix.home / "went-on"
    transaction = Call(f"swap() {{ false; touch {went_on}; }}; without_starting_services swap")
    # Stands for a host with systemd, whose services are held back meanwhile.
    systemd = Call(
        "has_systemd() { :; }; systemctl() { :; }; write() { :; }; allow_services() { :; }"
    )
    step = Step("driver", "Install", (systemd, transaction), recovery="revert_driver")
    assert take(prefix, step).endswith("Rolled back.") and not went_on.exists()


def test_the_disk_must_have_room():
    request = settings.parse({"jax": "latest"}, CATALOG)
    host = facts.parse(FACTS, CATALOG)
    assert plan.install(request, host, CATALOG).download_mb > 1000
    small = {name: replace(disk, free_mb=1000) for name, disk in host.disks.items()}
    with pytest.raises(Conflict, match=r"has 1\.0 GB free"):
        plan.install(request, replace(host, disks=small), CATALOG)


@pytest.mark.parametrize(
    ("mark", "words"), [("/usr/bin/nvidia-uninstall", "runfile"), ("/etc/dgx-release", "DGX OS")]
)
def test_a_driver_that_is_not_from_packages_is_detected_and_left_alone(tmp_path, mark, words):
    (tmp_path / "mark").touch()
    script = facts.script(str(tmp_path)).replace(mark, str(tmp_path / "mark"))
    seen = subprocess.run(["sh"], input=script, capture_output=True, text=True).stdout.splitlines()
    flags = [line for line in seen if line in ("is runfile", "is dgx")]
    host = facts.parse("\n".join([*flags, FACTS]), CATALOG)
    with pytest.raises(Conflict, match=words):
        plan.install(settings.parse({"cuda_driver": "595"}, CATALOG), host, CATALOG)


class Pretended(Session):
    """A host on which the steps have their effects, and nothing else happens."""

    def __init__(self, name, *, answer=FACTS, works=True, loads=True, **given):
        request = settings.parse({"cuda_driver": NEW, **given}, CATALOG)
        super().__init__(self, request, CATALOG, new_run())
        self._name, self.works, self.loads = name, works, loads
        self.host, self.drivers = facts.parse(answer, CATALOG), [OLD]
        self.transport = type("Transport", (), {"name": name, "run": self._reboot})()

    def gather(self, **_):
        return self.host

    def execute(self, plan, steps, pending=None):
        self.changed = True
        for step in steps:
            gevent.sleep(0.01)
            if step.id in ("driver", "revert"):
                self._install(NEW if step.id == "driver" else OLD)

    def conclude(self, plan):
        self.execute(plan, plan.steps)

    def verify(self, target):
        status = "passed" if self.works or self.drivers[-1] == OLD else "failed"
        return Report((Check("kernel", status, "a kernel ran, or did not"),))

    def _install(self, version):
        self.drivers.append(version)
        machine = replace(
            self.host.machine, driver=replace(self.host.machine.driver, version=version)
        )
        loaded = version if self.loads else self.host.loaded
        self.host = replace(
            self.host, machine=machine, loaded=loaded, driver_unverified=version == NEW
        )

    def _reboot(self, *_, **__):
        self.host = replace(self.host, loaded=self.drivers[-1])

    def _boot_id(self):
        return "another"


def run(*sessions, approved=None):
    jobs = [Job(Apply(), session, approved=approved) for session in sessions]
    rollout = Rollout(len(jobs))
    for job in jobs:
        job.prepare()
    gevent.joinall([gevent.spawn(converge, job, rollout) for job in jobs], raise_error=True)
    return [job.error for job in jobs]


def test_a_driver_that_fails_verification_is_taken_back():
    host = Pretended("gpu", works=False)
    assert str(run(host)[0]).endswith("The previous driver is back.")
    assert host.drivers == [OLD, NEW, OLD]


def test_every_step_that_changes_the_driver_has_a_way_back():
    made = plan.install(Pretended("gpu").request, facts.parse(FACTS, CATALOG), CATALOG)
    assert [step.recovery for step in made.steps[:2]] == ["revert_driver"] * 2


def test_a_rollout_stops_at_the_first_host_that_fails():
    hosts = [Pretended(f"gpu{number}", works=False) for number in range(8)]
    errors = run(*hosts)
    assert [len(host.drivers) for host in hosts] == [3] + [1] * 7
    assert {str(error) for error in errors[1:]} == {"Not changed: the rollout stopped at gpu0."}


def test_a_rollout_goes_to_one_host_and_then_to_a_quarter_at_a_time(monkeypatch):
    busy, seen, execute = set(), [], Pretended.execute

    def watched(self, *arguments):
        busy.add(self.name)
        seen.append(frozenset(busy))
        execute(self, *arguments)
        busy.discard(self.name)

    monkeypatch.setattr(Pretended, "execute", watched)
    assert run(*(Pretended(f"gpu{number}") for number in range(8))) == [None] * 8
    assert max(map(len, seen)) == 2 and all(len(each) == 1 for each in seen if "gpu0" in each)


def test_a_host_is_rebooted_only_if_allowed_idle_and_not_the_controller():
    def rebooted(change=lambda host: host, **given):
        session = Pretended("gpu", loads=False, **given)
        session._install(NEW)
        session.host = change(session.host)
        session.reboot_if_needed()
        return session.host.loaded == NEW

    def with_jobs(host):
        busy = replace(host.machine.driver, busy=True)
        return replace(host, machine=replace(host.machine, driver=busy))

    ours = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    assert rebooted(cuda_reboot=True)
    assert not rebooted()
    assert not rebooted(with_jobs, cuda_reboot=True)
    assert not rebooted(lambda host: replace(host, boot_id=ours), cuda_reboot=True)
    assert isinstance(run(Pretended("gpu", loads=False))[0], RebootNeeded)


def test_a_driver_is_not_changed_under_running_jobs():
    host = Pretended("gpu", answer=f"is busy\n{FACTS}")
    assert "jobs are running" in str(run(host)[0]) and host.drivers == [OLD]
    with pytest.raises(Conflict, match="jobs are running"):
        plan.rollback(plan.choose_run([host.host], None), host.request, host.host, CATALOG)


def test_a_change_of_driver_that_nobody_approved_stops_the_host():
    host = Pretended("gpu")
    [error] = run(host, approved=Plan(host.host.layout))
    assert "the plan that you approved did not have" in str(error) and host.drivers == [OLD]


def test_a_fleets_rollback_leaves_alone_the_hosts_that_the_run_skipped():
    updated, skipped = Pretended("updated"), Pretended("skipped")
    skipped.host = replace(skipped.host, generations=skipped.host.generations[:1])
    jobs = [Job(Rollback(), session) for session in (updated, skipped)]
    for job in jobs:
        job.make_plan(rollback_of(jobs, None))
    assert jobs[0].disruptive and jobs[0].plan.after.driver.version == "570.211.01"
    assert not jobs[1].plan.steps

    jobs[0].error = CudaupError("Could not be reached.")
    with pytest.raises(Conflict, match="latest run is not known"):
        rollback_of(jobs, None)


def test_a_rollback_never_takes_a_hosts_only_driver():
    host = facts.parse(FACTS, CATALOG)
    host = replace(host, generations=host.generations[:1])
    made = plan.rollback(host.generations[0].run.id, settings.Request(), host, CATALOG)
    assert not made.changes_driver and made.after.driver == host.driver
    assert "`cudaup remove` takes it away" in made.kept[0]
    assert "leaves this host with no driver" in plan.remove(Remove(), host, CATALOG).steps[1].name
