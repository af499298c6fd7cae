"""The sh libraries share one namespace, in which a later function silently replaces an earlier."""

import re
from collections import Counter

import pytest

from cudaup.plan import script
from cudaup.remote import source


@pytest.mark.parametrize("manager", script._MANAGERS)
def test_no_function_is_defined_twice(manager):
    names = (*script._COMMON, *script._MANAGERS[manager])
    text = "".join(source(f"sh/{name}.sh") for name in names)
    counts = Counter(re.findall(r"(?m)^(\w+)\(\)", text))
    assert counts and [name for name, count in counts.items() if count > 1] == []
