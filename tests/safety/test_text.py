"""Nothing that a host answers can become a command, or lead outside cudaup's folders."""

import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cudaup import catalog, facts, plan
from cudaup.errors import CudaupError
from cudaup.plan import script, undo
from cudaup.plan.steps import File, Link
from cudaup.settings import parse

CATALOG = catalog.load()
# The answer of a host that release 0.1 set up. Its record is of format 1: never edit it.
INSTALLED = Path(__file__).parents[1].joinpath("facts/recorded/record-1.txt").read_text()
LINES = INSTALLED.splitlines()[:-1]
REQUEST = parse({"tensorflow": "2.18", "cuda_driver": "595"}, CATALOG)
ATTACKS = (
    *("; EVIL", "$(EVIL)", "`EVIL`", "' ; EVIL ; '", '" ; EVIL ; "', " | EVIL", "&& EVIL"),
    *("/../../../EVIL", "\rEVIL", "\\"),
)


def plans(host):
    makers = (lambda *given: plan.install(REQUEST, *given), undo.removal, undo.rollback)
    for make in makers:
        try:
            made = make(host, CATALOG)
        except CudaupError:
            continue
        if made.steps:
            yield made


def unquoted(command):
    """What a shell would interpret. Single quotes are cudaup's only way to pass a host's text."""
    return re.sub(r"'[^']*'(\"'\"'[^']*')*", "", command)


def test_the_record_of_format_1_opens_whole():
    host = facts.parse(INSTALLED, CATALOG)
    removal = "\n".join(str(a) for step in undo.removal(host, CATALOG).steps for a in step.actions)
    paths = [line.split()[2] for line in LINES if re.match("record (file|folder|line) ", line)]
    assert len(paths) > 10 and all(path in removal for path in paths)
    assert len(list(plans(host))) == 3


@settings(derandomize=True, max_examples=600, deadline=None)
@given(st.data())
def test_text_from_a_host_stays_text(data):
    kinds = {" ".join(line.split()[: 1 + line.startswith("record")]) for line in LINES}
    kind = data.draw(st.sampled_from(sorted(kinds)))
    line = data.draw(st.sampled_from([line for line in LINES if line.startswith(f"{kind} ")]))
    at = data.draw(st.sampled_from([m.end() for m in re.finditer(r"\w+", line)]))
    attacked = line[:at] + data.draw(st.sampled_from(ATTACKS)) + line[at:]
    try:
        host = facts.parse(INSTALLED.replace(f"{line}\n", f"{attacked}\n"), CATALOG)
    except CudaupError:
        return
    for made in plans(host):
        for action in (action for step in made.steps for action in (*step.actions, *step.checks)):
            if isinstance(action, File | Link):
                assert "EVIL" not in repr(action)
            elif action.startswith("remove_line"):  # Its last word is only ever compared.
                assert "EVIL" not in unquoted(" ".join(action.split()[:2]))
                assert not re.search(r"[;|&`$].*EVIL", unquoted(action))
            else:
                assert "EVIL" not in action


@pytest.mark.parametrize("path", ["/home/ana/thesis.tex", "/opt/cudaup/../../etc/passwd", "/"])
def test_a_record_that_names_someone_elses_file_is_refused(path):
    host = facts.parse(INSTALLED.replace("end of", f"record file {path}\nend of"), CATALOG)
    with pytest.raises(CudaupError, match="not cudaup's"):
        undo.removal(host, CATALOG)


def test_half_a_script_runs_nothing(tmp_path):
    host = facts.parse(f"is writable\nprefix {tmp_path}/stack\n{INSTALLED}", CATALOG)
    made = plan.install(parse({"torch": "2.7", "cuda_prefix": host.prefix}, CATALOG), host, CATALOG)
    text = script.script(made, made.steps, this_run="1", surveyed_run="")
    for length in range(0, len(text) - 2, 997):
        subprocess.run(["sh"], input=text[:length], text=True, capture_output=True)
        assert not list(tmp_path.iterdir())
