"""Nothing that a host answers can become a command, or lead outside cudaup's folders."""

import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cudaup import catalog, facts, plan
from cudaup.errors import CudaupError
from cudaup.model.task import Remove
from cudaup.plan import script
from cudaup.settings import parse

CATALOG = catalog.load()
# The facts of a host that was set up and upgraded: by release 0.1, and by this one.
RECORDED = Path(__file__).parents[1] / "facts/recorded"
ANSWERS = [RECORDED.joinpath(f"record-{number}.txt").read_text() for number in (1, 2)]
INSTALLED = ANSWERS[0]
BARE = INSTALLED.partition("\nrecord ")[0] + "\nend of facts"
REQUEST = parse({"tensorflow": "2.18", "cuda_driver": "595"}, CATALOG)
ATTACKS = (
    *("; EVIL", "$(EVIL)", "`EVIL`", "' ; EVIL ; '", '" ; EVIL ; "', " | EVIL", "&& EVIL"),
    *("/../../../EVIL", "\rEVIL", "\\"),
)


def plans(host):
    makers = (
        lambda: plan.install(REQUEST, host, CATALOG),
        lambda: plan.remove(Remove(), host, CATALOG),
        lambda: plan.remove(Remove(("torch",), ("12.6",)), host, CATALOG),
        lambda: plan.rollback(plan.choose_run([host], None), REQUEST, host, CATALOG),
    )
    for make in makers:
        try:
            made = make()
        except CudaupError:
            continue
        if made.steps:
            yield made


def unquoted(command):
    """What a shell would interpret. Single quotes are cudaup's only way to pass a host's text."""
    return re.sub(r"'[^']*'(\"'\"'[^']*')*", "", command)


@pytest.mark.parametrize("answer", ANSWERS, ids=["record 1", "record 2"])
def test_each_format_of_the_record_opens_whole(answer):
    host = facts.parse(answer, CATALOG)
    removal = plan.remove(Remove(), host, CATALOG)
    text = "\n".join(action.shell for step in removal.steps for action in step.actions)
    paths = re.findall(r"(?m)^record (?:file|line) (\S+)", answer)
    assert len(paths) > 10 and all(path in text for path in paths)
    assert len(list(plans(host))) == 4


@settings(derandomize=True, max_examples=600, deadline=None)
@given(st.sampled_from([0, 1]), st.data())
@pytest.mark.thorough
def test_text_from_a_host_stays_text(which, data):
    answer = ANSWERS[which]
    lines = answer.splitlines()[:-1]
    kinds = {" ".join(line.split()[: 1 + line.startswith("record")]) for line in lines}
    kind = data.draw(
        st.sampled_from(sorted(kinds) + ["generations"] * 20 * ("generations" in kinds))
    )
    line = data.draw(st.sampled_from([line for line in lines if f"{line} ".startswith(f"{kind} ")]))
    at = data.draw(st.sampled_from([m.end() for m in re.finditer(r"\w+", line)]))
    attacked = line[:at] + data.draw(st.sampled_from(ATTACKS)) + line[at:]
    try:
        host = facts.parse(answer.replace(f"{line}\n", f"{attacked}\n"), CATALOG)
    except CudaupError:
        return
    for made in plans(host):
        for action in (each for step in made.steps for each in (*step.actions, *step.preflight)):
            # A line of a shared file is only ever compared, so it may look like a path.
            shell = re.sub(r"^(remove_line \S+) [\w/.=]+$", r"\1", action.shell)
            assert "EVIL" not in unquoted(shell)
            assert "EVIL" not in getattr(action, "path", "") + getattr(action, "content", "")


@pytest.mark.parametrize("path", ["/home/ana/thesis.tex", "/opt/cudaup/../../etc/passwd", "/"])
def test_a_record_that_names_someone_elses_file_is_refused(path):
    host = facts.parse(INSTALLED.replace("end of", f"record file {path}\nend of"), CATALOG)
    with pytest.raises(CudaupError, match="not cudaup's"):
        plan.remove(Remove(), host, CATALOG)


def test_half_a_script_runs_nothing(tmp_path):
    host = facts.parse(f"is writable\nprefix {tmp_path}/stack\n{BARE}", CATALOG)
    made = plan.install(parse({"torch": "2.7", "cuda_prefix": host.prefix}, CATALOG), host, CATALOG)
    text = script.script(made, made.steps, host, run="1", token="1")
    for length in range(0, len(text) - 2, 997):
        subprocess.run(["sh"], input=text[:length], text=True, capture_output=True)
        assert not list(tmp_path.iterdir())
