"""Kill the deploy before, during and after each step. One more run gives the same host."""

import pytest
from lab import Mirror
from stage import SETTINGS, Stage, changes, difference

REQUEST = ("--torch", "2.7", "--driver", "570")
STATE = "/opt/cudaup/.cudaup"

# Something that happens half-way through each step: a line of dpkg's status, or a command.
HALF_WAY = {
    "driver": "*nvidia-dkms*half-configured*",
    "load": "modprobe nvidia-uvm",
    "cuda-12.6": "*cuda-nvcc*half-installed*",
    "cudnn": "*libcudnn9-dev*unpacked*",
    "build-torch": "mv *torch*/.manifest",
    "shell": "mv */profile.d/cudaup.sh",
    "activate-torch": "mv */kernel.json",
    "modulefiles": "mv */modulefiles/env/torch",
    "commit": "mv */generations/1.json",
}

# Every process of the deploy is in sudo's session, and dies with no chance to clean up.
TRIP = """#!/bin/sh
case "$*" in $(cat /srv/trip 2>/dev/null))
    rm /srv/trip
    kill -KILL $(cat /proc/[0-9]*/stat 2>/dev/null | awk -v me=$$ '
        { session[$1] = $6 }
        END { for (p in session) if (session[p] == session[me] && p != me) print p }')
esac
"""
# cudaup ends a step by replacing its list of unfinished ones.
MV = f"""#!/bin/sh
for last; do :; done
next() {{ [ "$last" != {STATE}/unfinished ] || trip $1 "$(head -n 1 "$last" 2>/dev/null)"; }}
trip mv "$@"; next after
/usr/bin/mv "$@" || exit
next before
"""
TRAPS = {
    "/usr/bin/trip": TRIP,
    "/usr/local/bin/mv": MV,
    "/usr/local/sbin/modprobe": '#!/bin/sh\ntrip modprobe "$@"\nexec /usr/sbin/modprobe "$@"\n',
    "/etc/dpkg/dpkg.cfg.d/trip": 'status-logger=while read -r line; do trip "$line"; done\n',
}
QUICK = {("during", "driver")}


def moments():
    for step in HALF_WAY:
        for when in ("before", "during", "after", "power cut during"):
            yield pytest.param(when, step, marks=() if (when, step) in QUICK else pytest.mark.slow)


@pytest.fixture(scope="module")
def mirror():
    with Mirror() as server:
        yield server


def outcome(on, before):
    """Bytecode and uv's notes hold times; the record's lines have no order."""
    changed = difference(before, on.host.snapshot(("/boot", "/etc", "/opt", "/usr")))
    varies = (".pyc", "/RECORD", "/uv_cache.json", "/.manifest", "/record", "/last-run", "/paths")
    varies += (".log", "/1.json")
    [generation] = on.succeeds("history")["generations"]
    record = (on.host.root / STATE[1:] / "record").read_text().splitlines()
    files = {path: entry for path, entry in changed.items() if not path.endswith(varies)}
    automatic = on.host.run("apt-mark showauto").stdout
    return files, sorted(record), on.host.packages(), automatic, on.loaded, generation["changes"]


def trapped(on):
    for path, content in TRAPS.items():
        on.host.put(path, content, 0o755)
    return on.host.snapshot(("/boot", "/etc", "/opt", "/usr"))


@pytest.fixture(scope="module")
def clean(module_lab, mirror, tmp_path_factory):
    on = Stage.of(module_lab, mirror, tmp_path_factory.mktemp("catalog"))
    before = trapped(on)
    assert len(on.succeeds("apply", *REQUEST)["steps"]) == len(HALF_WAY) - 1
    return outcome(on, before)


@pytest.mark.parametrize(("when", "step"), list(moments()))
def test_a_killed_run_is_finished_by_the_next(stage, clean, when, step):
    on = stage()
    before = trapped(on)
    on.host.put("/srv/trip", HALF_WAY[step] if "during" in when else f"{when} {step}")
    assert on.cudaup("apply", *REQUEST).status == 1
    assert not (on.host.root / "srv/trip").exists(), "the trap was never reached"
    if when == "power cut during":
        on.host.reboot(power_cut=True)
    on.succeeds("apply", *REQUEST)
    (files, *rest), (clean_files, *clean_rest) = outcome(on, before), clean
    assert difference(clean_files, files) == {}
    assert rest == clean_rest


@pytest.mark.slow
def test_what_someone_installs_after_a_kill_is_not_taken_for_ours(stage):
    on = stage()
    trapped(on)
    on.host.put("/srv/trip", "*libcudnn9-dev*unpacked*")
    assert on.cudaup("apply", *REQUEST).status == 1
    theirs = "dpkg --configure -a; apt-get update; apt-get install -y libcutensor2-cuda-12"
    on.host.run(theirs, user="root")
    on.succeeds("apply", *REQUEST)
    record = on.host.run(f"cat {STATE}/record").stdout
    assert "package libcudnn9-cuda-12" in record and "cutensor" not in record


# Where a rollback of the driver, and then a removal, is killed.
GOING_BACK = {
    "before": ("before driver", "before delete"),
    "early": ("*nvidia-dkms*half-installed*", "*cuda-nvcc*half-installed*"),
    "late": ("*nvidia-dkms*half-configured*", "*nvidia-dkms*half-installed*"),
    "loading": ("modprobe nvidia-uvm", "after remove"),
    "after": ("after driver", "mv */.cudaup/record"),
    "unrecorded": ("before commit", "mv */etc/environment"),
}


@pytest.mark.slow
@pytest.mark.parametrize("power_cut", [False, True], ids=["kill", "power cut"])
@pytest.mark.parametrize("when", GOING_BACK)
def test_a_killed_rollback_or_removal_is_finished_by_the_next(stage, when, power_cut):
    on = stage()
    trapped(on)
    bare = on.host.snapshot(SETTINGS), on.host.packages()
    on.succeeds("apply", *REQUEST)
    installed = on.host.packages()
    on.succeeds("apply", "--driver", "595")

    def killed_and_finished(command, trip):
        on.host.put("/srv/trip", trip)
        assert on.cudaup(command).status == 1
        assert not (on.host.root / "srv/trip").exists(), "the trap was never reached"
        if power_cut:
            on.host.reboot(power_cut=True)
        on.succeeds(command)

    killed_and_finished("rollback", GOING_BACK[when][0])
    assert (on.host.packages(), on.loaded) == (installed, "570.211.01")
    assert on.steps() == [] and len(on.succeeds("history")["generations"]) == 3
    killed_and_finished("remove", GOING_BACK[when][1])
    assert (changes(bare[0], on.host.snapshot(SETTINGS)), on.host.packages()) == ([], bare[1])
