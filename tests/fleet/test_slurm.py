"""Rollouts through Debian's real Slurm. One cluster goes through these in order."""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

import driving
import pytest
from fleet.slurm import Cluster
from lab import Mirror
from stage import eventually, wait_for

pytestmark = pytest.mark.slow

OLD, FIXED, BROKEN = "580.178.04", "580.196.07", "580.200.01"
IN_SERVICE = ("idle", "none")


@pytest.fixture(scope="module")
def fleet(module_lab, tmp_path_factory):
    with Mirror() as mirror:
        cluster = Cluster(module_lab, 4)
        eventually(lambda: set(cluster.states().values()) == {IN_SERVICE})
        data = {"cuda_mirror": mirror.url, "cuda_drain": "slurm", "cuda_wave": 1, "cuda": "none"}
        inventory = module_lab.inventory(*cluster.hosts, data=data)
        env = driving.trusting(mirror, tmp_path_factory.mktemp("catalog"))
        first = ("--driver", "580", "--drain", "none", "--wave", "100%")
        ran = driving.cudaup("apply", inventory, "-y", *first, env=env)
        assert ran.status == 0, ran
        yield SimpleNamespace(cluster=cluster, mirror=mirror, inventory=inventory, env=env)


def loaded(cluster):
    return [host.run("cat /sys/module/nvidia/version").stdout.strip() for host in cluster.hosts]


@contextmanager
def watching(cluster):
    """Collects each set of nodes that Slurm has out of service at one time."""
    seen, stop = set(), threading.Event()

    def watch():
        while not stop.wait(2):
            states = cluster.states().items()
            seen.add(frozenset(name for name, (state, _) in states if state.startswith("drain")))

    (thread := threading.Thread(target=watch)).start()
    try:
        yield seen
    finally:
        stop.set()
        thread.join()


def test_an_update_goes_through_one_node_at_a_time_and_waits_for_a_job(fleet):
    cluster, busy = fleet.cluster, fleet.cluster.hosts[0]
    job = cluster.submit(busy)
    eventually(lambda: busy.run("cat /sys/module/nvidia_uvm/refcnt").stdout == "1\n")
    fleet.mirror.publish("ubuntu2404", driver=FIXED)

    assert f"update: {FIXED}" in driving.cudaup("status", fleet.inventory, env=fleet.env).stdout

    flags = ("-y", "--update")
    with (
        watching(cluster) as seen,
        driving.start("cudaup", "apply", fleet.inventory, *flags, env=fleet.env) as run,
    ):
        wait_for(run, f"[{busy.name}] Waiting for its jobs to end")
        assert cluster.states()[busy.name][0] == "draining"
        assert loaded(cluster) == [OLD, FIXED, FIXED, FIXED]
        busy.run("touch /run/end-job", "root")
        output = run.communicate()

    assert run.returncode == 0, output
    assert cluster.job_state(job) == "COMPLETED"
    assert loaded(cluster) == [FIXED] * 4
    assert seen - {frozenset()} == {frozenset([host.name]) for host in cluster.hosts}
    assert set(cluster.states().values()) == {IN_SERVICE}


def test_a_bad_driver_leaves_one_node_rolled_back_and_drained_with_the_reason(fleet):
    cluster = fleet.cluster
    logs = {host: (host.root / "var/log/dpkg.log").read_text() for host in cluster.hosts}
    drivers = loaded(cluster)
    fleet.mirror.publish("ubuntu2404", driver=BROKEN, broken=True)

    ran = driving.cudaup("apply", fleet.inventory, "-y", "--json", "--update", env=fleet.env)

    [touched] = [h for h in cluster.hosts if (h.root / "var/log/dpkg.log").read_text() != logs[h]]
    assert ran.status == 1 and ran.hosts[touched.name]["error"].endswith("Rolled back.")
    assert [name for name, host in ran.hosts.items() if host["drained"]] == [touched.name]
    states = cluster.states()
    state, reason = states.pop(touched.name)
    assert state == "drained" and f'{BROKEN}" failed' in reason
    assert set(states.values()) == {IN_SERVICE} and loaded(cluster) == drivers

    again = driving.cudaup("apply", fleet.inventory, "-y", "--limit", touched.name, env=fleet.env)
    assert again.status == 0, again
    assert set(cluster.states().values()) == {IN_SERVICE}


def test_a_rollback_under_pyinfra_leaves_an_administrators_drain(fleet, tmp_path):
    cluster, theirs = fleet.cluster, fleet.cluster.hosts[2]
    cluster.run(f"scontrol update NodeName={cluster.node(theirs)} State=DRAIN Reason='bad DIMM'")
    (tmp_path / "undo.py").write_text("import cudaup\ncudaup.rollback()\n")

    with watching(cluster) as seen:
        ran = driving.pyinfra("-y", fleet.inventory, tmp_path / "undo.py", env=fleet.env)

    assert ran.status == 0 and "out of service already, and stays so: bad DIMM" in ran.text, ran
    assert loaded(cluster) == [OLD] * 4
    assert {len(each - {theirs.name}) for each in seen} <= {0, 1} and len(seen) > 1
    states = cluster.states()
    assert states.pop(theirs.name) == ("drained", "bad DIMM")
    assert set(states.values()) == {IN_SERVICE}
