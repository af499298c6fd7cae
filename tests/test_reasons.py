"""A conflict's sentences are made from its fields."""

import ast
import re
from string import Formatter

from driving import ROOT

from cudaup.errors import Reason


def test_fields_make_the_sentences_and_stay_data_in_json():
    limit = Reason("pinned", "It stays at {driver}.", driver="{470}")
    reason = Reason("too-old", "It needs {any}. {limit}", any=[535, 570, 580], limit=limit)
    reason = reason.within("{name} fails. {reason}", name="torch")
    assert str(reason) == "torch fails. It needs 535, 570 and 580. It stays at {470}."
    assert reason.as_json() == {
        "code": "too-old",
        "fields": {
            "name": "torch",
            "any": [535, 570, 580],
            "limit": {"code": "pinned", "fields": {"driver": "{470}"}},
        },
    }


def test_every_reason_in_the_source_has_a_code_and_the_fields_of_its_sentences():
    """Some are for machines so rare that no other test prints them."""
    trees = (ast.parse(path.read_text()) for path in ROOT.glob("src/**/*.py"))
    calls = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call)]
    reasons = [call for call in calls if getattr(call.func, "id", "") == "Reason"]
    assert len(reasons) > 50
    for call in reasons:
        code, template = call.args
        assert not isinstance(template, ast.JoinedStr), f"{ast.unparse(code)} is an f-string"
        if isinstance(template, ast.Constant):
            # The resolver adds the component's name to each of its rules' reasons.
            given = {keyword.arg for keyword in call.keywords} | {"component", None}
            assert re.fullmatch(r"[a-z0-9-]+", code.value)
            assert {name for _, name, _, _ in Formatter().parse(template.value)} <= given
