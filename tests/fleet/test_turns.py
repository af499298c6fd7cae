"""Draining, waiting and waves. The commands are real; the hosts are pretended, but for the last."""

import random
import signal
from dataclasses import replace

import gevent
import pytest
from safety.test_safeguards import CATALOG, FACTS, NEW, OLD, Pretended, run
from stage import wait_for

from cudaup import settings
from cudaup.deploy import direct
from cudaup.errors import BadInput, CudaupError, Disconnected
from cudaup.model.request import Wave
from cudaup.model.task import Apply
from cudaup.runner import Job, Rollout, turn

SMALL = ("--cuda", "12.6", "--cudnn", "9.3")


class Journal:
    """A file that the commands and the hosts both write to."""

    def __init__(self, folder):
        self.path = folder / "journal"
        self.path.touch()
        self.commands = {
            f"cuda_{verb}": f"echo {verb} {{host}} >>{self.path}" for verb in ("drain", "resume")
        }

    def add(self, line):
        with self.path.open("a") as file:
            print(line, file=file)

    @property
    def lines(self):
        return self.path.read_text().splitlines()

    def of(self, name):
        return [line.split()[0] for line in self.lines if line.split()[1] == name]


class Node(Pretended):
    """Its job ends after it has been looked at `job` times. `refuses` fails its preflight."""

    def __init__(self, name, journal, *, job=0, refuses=None, **more):
        super().__init__(
            name, answer=f"is busy\n{FACTS}" if job else FACTS, **journal.commands | more
        )
        self.journal, self.job, self.refuses = journal, job, refuses

    def gather(self, **_):
        self.job -= 1
        self.host = self.host if self.job > 0 else self.host.once_idle
        return self.host

    def execute(self, plan, steps, pending=None):
        if self.refuses:
            raise self.refuses
        if any(step.id == "driver" for step in steps):
            self.journal.add(f"{'disturb' if self.host.busy else 'change'} {self.name}")
        super().execute(plan, steps, pending)

    def verify(self, target):
        self.journal.add(f"verify {self.name}")
        return super().verify(target)


@pytest.fixture
def journal(tmp_path, monkeypatch):
    monkeypatch.setattr(turn, "HEAD_START_SECONDS", 0.01)
    monkeypatch.setattr(turn, "LONGEST_PAUSE_SECONDS", 0.01)
    return Journal(tmp_path)


@pytest.mark.parametrize("seed", range(5))
def test_whatever_the_hosts_do_no_more_than_a_wave_is_out_of_service(journal, seed):
    rng = random.Random(seed)
    size, wave = rng.randint(5, 9), rng.choice(["1", "3", "30%"])
    kinds = [{}, {}, {"job": 4}, {"refuses": CudaupError("No.")}, {"works": bool(seed % 2)}]
    nodes = [Node(f"n{n}", journal, cuda_wave=wave, **rng.choice(kinds)) for n in range(size)]

    errors = run(*nodes)

    out, limit = set(), 1
    for verb, name in map(str.split, journal.lines):
        out = out - {name} if verb == "resume" else out | {name}
        assert len(out) <= limit
        if verb == "resume" and "verify" in journal.of(name):
            limit = nodes[0].request.wave.of(size)
    for node, error in zip(nodes, errors, strict=True):
        if "rollout stopped" in str(error):
            assert out and journal.of(node.name) == []
        elif node.refuses:
            assert journal.of(node.name) == ["drain", "resume"]
        else:
            assert journal.of(node.name) == ["drain", "change", "verify", *["resume"] * node.works]
            assert node.drivers[-1] == (NEW if node.works else OLD) and bool(error) != node.works


@pytest.mark.parametrize(("wave", "most"), [("3", 3), ("40%", 4), ("100%", 9)])
def test_a_wave_is_filled(journal, wave, most):
    # Each drain lasts until the wave is full, however busy this machine is, and a little longer.
    is_full = f"[ {{host}} = n0 ] || [ $(grep -c drain {journal.path}) -gt {most} ]"
    wait = f"for _ in $(seq 200); do {is_full} && break; sleep 0.05; done; sleep 0.2"
    slow = {"cuda_drain": f"{journal.commands['cuda_drain']}; {wait}"}
    assert run(*(Node(f"n{n}", journal, cuda_wave=wave, **slow) for n in range(10))) == [None] * 10
    assert journal.lines[:4] == ["drain n0", "change n0", "verify n0", "resume n0"]
    assert [line.split()[0] for line in journal.lines[4:]].index("change") == most


def test_a_job_that_outlasts_the_wait_holds_up_only_its_own_host(journal):
    busy, idle = Node("busy", journal, job=10**6, cuda_wait=0), Node("idle", journal)
    errors = run(busy, idle)
    assert "raise cuda_wait" in str(errors[0]) and errors[1] is None
    assert journal.lines[-2:] == ["drain busy", "resume busy"] and busy.drivers == [OLD]


def test_jobs_are_waited_for_with_no_scheduler(journal):
    node = Node("n", journal, job=4, cuda_drain=None, cuda_resume=None, cuda_wait="1m")
    assert run(node) == [None] and journal.of("n") == ["change", "verify"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"cuda_drain": "echo no such node >&2; exit 4"}, "status 4: no such node."),
        ({"cuda_resume": "exit 1"}, "cuda_resume ended with status 1"),
        ({"loads": False}, "Reboot needed"),
        ({"refuses": Disconnected("Cut off.")}, "Cut off."),
    ],
)
def test_a_host_that_is_left_drained_stops_the_rollout(journal, fault, words):
    first, second = Node("first", journal, **fault), Node("second", journal)
    errors = run(first, second)
    assert words in str(errors[0]) and "stays drained" in first.notes[0]
    assert "stopped at first" in str(errors[1]) and "resume first" not in journal.lines


def test_a_driver_that_awaited_a_reboot_is_verified_before_its_host_is_resumed(journal):
    node = Node("n", journal, loads=False)
    run(node)
    node.host = replace(node.host, loaded=NEW)
    assert run(node) == [None] and journal.of("n")[-3:] == ["drain", "verify", "resume"]


def test_a_repair_that_reloads_the_module_is_drained_and_waits_for_jobs(journal):
    mismatched = FACTS.replace(f"loaded {OLD}", "loaded 570.211.01").replace("activation tried", "")
    job = Job(
        Apply(),
        Pretended("n", answer=f"is busy\n{mismatched}", cuda_driver="auto", **journal.commands),
    )
    job.prepare()
    assert job.plan.drains and job.plan.changes_driver


def test_a_host_that_needs_no_disruption_is_not_drained(journal):
    assert run(Node("n", journal, cuda_driver=OLD)) == [None] and journal.of("n") == ["verify"]


@pytest.mark.parametrize("written", ["{host}", "'{host}'", '"{host}"'])
@pytest.mark.parametrize("name", ["gpu-1.example", "it's a $(echo b); `echo c` \\1"])
def test_a_hosts_name_is_one_word_of_the_command(journal, written, name):
    drain = f"'printf' '%s|' {written} '{{x}}' >'{journal.path}.name'"
    assert run(Node(name, journal, cuda_drain=drain)) == [None]
    assert journal.path.with_suffix(".name").read_text() == f"{name}|{{x}}|"


def test_a_time_limit_during_the_wait_resumes_the_host(journal):
    node = Node("n", journal, job=10**6)
    job = Job(Apply(), node)
    job.prepare()
    with gevent.Timeout(0.5, False):
        turn.take_turn(job, Rollout(), lambda job: None)
    assert journal.of("n") == ["drain", "resume"]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"cuda_drain": "slrum"}, "cuda_resume needs one too"),
        ({"cuda_resume": "slurm"}, "cuda_resume needs cuda_drain"),
        ({"cuda_drain": "slurm", "cuda_resume": "true"}, "Leave cuda_resume out"),
        ({"cuda_drain": "a\0b", "cuda_resume": "true"}, "control character"),
        *(({"cuda_wave": text}, "number of hosts") for text in (0, "0%", "101%", 0.25, "-1")),
        ({"cuda_wait": "soon"}, "number of seconds"),
    ],
)
def test_bad_settings(data, words):
    with pytest.raises(BadInput, match=words):
        settings.for_host(data, CATALOG)


def test_settings_as_people_type_them():
    data = {"cuda_drain": " Slurm", "cuda_resume": "slurm", "cuda_wave": "10 %", "cuda_wait": "2H"}
    request = settings.for_host(data, CATALOG)
    assert (request.drain, request.wave, request.wait_seconds) == ("slurm", Wave(10), 7200)
    assert "s3cret" not in str(settings.as_given({"cuda_drain": "kubectl --token s3cret drain"}))


@pytest.mark.slow
def test_on_a_real_host_a_job_keeps_its_driver_whenever_it_starts(stage, journal):
    on = stage(data=journal.commands)
    on.succeeds("apply", "--driver", "570", *SMALL)
    update = ("--driver", "595", *SMALL)

    on.host.use_module("nvidia_uvm")
    with on.start(*update) as process:
        wait_for(process, "Waiting for its jobs")
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=120)[1]
    assert journal.of(on.host.name) == ["drain", "resume"] * 2
    on.host.use_module("nvidia_uvm", -1)

    # dpkg starts the job, once, when it next changes a package.
    on.host.put("/usr/lib/lab/job", ". /usr/lib/lab/modules.sh; add_users nvidia_uvm 1\n")
    hook = "pre-invoke=! rm /run/job-due 2>/dev/null || sh /usr/lib/lab/job\n"
    on.host.put("/etc/dpkg/dpkg.cfg.d/job", hook)
    for command, present in ((("apply", *update), "570.211.01"), (("rollback",), "595.91.07")):
        on.host.run("touch /run/job-due", "root")
        assert "A GPU job started during the change" in on.error(*command, "--reboot")
        assert on.driver_versions() == {on.loaded} == {present} and on.driver_computes()
        on.host.use_module("nvidia_uvm", -1)
        assert not on.succeeds(*command)["drained"]
        assert on.driver_versions() == {on.loaded} != {present}


def test_ctrl_c_inside_a_hosts_work_ends_the_run_with_no_traceback(capfd):
    def interrupted(job):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        direct.each(interrupted, [None])
    assert capfd.readouterr().err == ""
