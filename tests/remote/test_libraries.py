"""The sh libraries share one namespace, in which a later function silently replaces an earlier."""

import re
from collections import Counter

import pytest

from cudaup.plan import script


@pytest.mark.parametrize("manager", script._MANAGERS)
def test_no_function_is_defined_twice(manager):
    counts = Counter(re.findall(r"(?m)^(\w+)\(\)", script.libraries(manager)))
    assert counts and [name for name, count in counts.items() if count > 1] == []
