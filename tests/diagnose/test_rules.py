"""The rules hang together."""

import re
from pathlib import Path
from string import Formatter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cudaup.cli import COMMANDS
from cudaup.diagnose import reason, rulebook, scan
from cudaup.settings import KEYS

BOOK = rulebook.load()
ALPHABET = "".join(map(chr, range(32, 127))).lower() + "\n"
ROOT = Path(__file__).parents[2]


def fields(wording):
    return {name for _, name, _, _ in Formatter().parse(wording) if name}


def test_patterns_compile_in_lower_case():
    for pattern in BOOK.patterns:
        assert pattern.regex.search("") is None
        assert not re.search(r"[A-Z]", re.sub(r"\\.|\(\?P", "", pattern.source)), pattern.source


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.sampled_from([each for each in BOOK.patterns if "\\b" not in each.source]), st.data())
def test_the_shortcut_never_hides_a_match(pattern, data):
    text = data.draw(st.from_regex(pattern.regex, fullmatch=True, alphabet=ALPHABET))
    assert pattern.may_match(scan._phrase_test(text))


def test_a_fact_refers_only_to_earlier_facts_and_error_numbers():
    known = set()
    for fact, sources in BOOK.facts.items():
        named = {source for source in sources if source.startswith("@")}
        assert all(re.fullmatch(r"@error-\d+", name) for name in named - known)
        known.add(fact)


def test_alternatives_outside_brackets_are_refused():
    with pytest.raises(ValueError, match="brackets"):
        _ = rulebook.Pattern("this|that").needs


@pytest.mark.parametrize("rule", BOOK.rules.values(), ids=BOOK.rules)
def test_a_rule_names_only_what_exists(rule):
    deduced = {f"@{fact}" for fact in reason.FACTS}
    for sign in rule.signs:
        assert sign.terms[0] not in deduced and sign.terms[0][0] != "!", "the first is the evidence"
        named = {term.lstrip("!") for term in sign.terms if term.lstrip("!").startswith("@")}
        assert all(re.fullmatch(r"@error-\d+", n) for n in named - {*BOOK.facts, *deduced})
    assert set(rule.explains) <= set(BOOK.rules)
    assert not any(rule.id in BOOK.rules[other].explains for other in rule.explains)
    assert not fields(rule.cause[-1]) and not fields(rule.fix[-1])
    assert not any(re.search(r"\. [A-Z]", cause) for cause in rule.cause), "one sentence"


def test_fixes_use_real_commands_and_flags():
    flags = {"--" + key.removeprefix("cuda_").replace("_", "-") for key in KEYS}
    fixes = "\n".join(fix for rule in BOOK.rules.values() for fix in rule.fix)
    for command, rest in re.findall(r"cudaup (\w+)([^`]*)`", fixes):
        assert command in COMMANDS
        assert set(re.findall(r"--[a-z-]+", rest)) <= flags | {"--json", "--python"}


def test_every_cause_that_a_check_names_has_a_rule():
    checks = "".join(
        path.read_text() for path in (ROOT / "src/cudaup/remote/py/checks").glob("*.py")
    )
    starts = (
        "gpu|driver|wrong|no|container|cuda|cudnn|cpu|out|fabric|forward|wsl|mig|packages?|numpy"
    )
    named = set(re.findall(rf'"((?:{starts})(?:-[a-z]+)+)"', checks))
    assert len(named) > 15 and named <= set(BOOK.rules)
