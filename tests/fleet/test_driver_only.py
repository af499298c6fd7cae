"""What a plain `apply` adds to a host on which the last one left only a driver."""

from dataclasses import replace

import pytest
from safety.test_safeguards import CATALOG, FACTS

from cudaup import facts, plan
from cudaup.model.installed import Installed
from cudaup.model.request import Request


@pytest.mark.parametrize(("asked", "adds_toolkit"), [("none", False), ("12.6", True)])
def test_after_a_failed_check_it_does_what_was_asked(asked, adds_toolkit):
    host = facts.parse(FACTS, CATALOG)
    after, request = Installed(host.driver), (("cuda", asked),)
    only = replace(host.generations[0], after=after, request=request, verification="failed")
    made = plan.install(Request(), replace(host, generations=(only,)), CATALOG)
    assert bool(made.after.toolkits) == adds_toolkit
