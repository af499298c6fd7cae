"""`cuda=none`, and what later commands make of a host that was given it."""

import driving
import pytest

from cudaup.model.stack import NO_CUDA


def test_none_gives_the_usual_driver_and_nothing_else(host, ask):
    for machine in (host(), host("V100", "rocky-9"), host(installed="470.182.03")):
        stack = ask(machine, cuda="None", cuda_components="containers")
        assert (stack.cuda, stack.cudnn, stack.as_json()["cuda"]) == (NO_CUDA, None, None)
        assert stack.driver == ask(machine).driver
        assert [each.name for each in stack.components] == ["containers"]


@pytest.mark.parametrize(
    "data",
    [{"torch": "2.7"}, {"cudnn": "9"}, {"cuda_components": "nccl"}, {"cuda_prefix": "/gpu"}],
    ids=lambda data: next(iter(data)),
)
def test_what_needs_cuda_is_refused_with_a_suggestion(host, refused, data):
    conflict = refused(host(), cuda="none", **data)
    assert conflict.reason.code == "driver-only"
    assert {"cuda": "auto"} in [each.settings for each in conflict.suggestions]


@pytest.mark.slow
def test_a_host_with_only_a_driver_stays_so_until_more_is_named(stage, tmp_path):
    on = stage()
    assert on.succeeds("apply", "--cuda", "none")["computes"]
    assert not [name for name in on.host.packages() if name.startswith(("cuda-", "libcudnn"))]
    assert on.steps() == on.steps("--cuda", "none") == []
    assert on.succeeds("plan", "--components", "containers")["stack"]["cuda"] is None
    assert on.succeeds("plan", "--driver", "595")["stack"]["cuda"] is None
    assert on.succeeds("plan", "--components", "nccl")["stack"]["cuda"] == "13.0"

    lock = tmp_path / "driver.lock"
    assert driving.cudaup("lock", on.inventory, "-o", lock, env=on.env).status == 0
    assert on.succeeds("apply", "--lock", lock)["stack"]["cuda"] is None
    assert "does not have cuda=13" in on.error("plan", "--lock", lock, "--cuda", "13")

    on.succeeds("apply", "--cuda", "12.6", "--cudnn", "9.3")
    assert on.steps() == on.steps("--cuda", "none") == []
    on.succeeds("rollback")
    assert on.succeeds("verify")["computes"]
