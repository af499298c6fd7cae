"""A newer release of the driver's branch: said, held back, and taken when asked for."""

import pytest
from lab.repos import distros
from repair.inherited import APT
from stage import changes

NEWEST = "580.196.07"
UPGRADE = {
    "ubuntu-24.04": f"apt-get update && {APT} dist-upgrade",
    "rocky-9": "dnf -qy --refresh upgrade",
    "opensuse-leap-15.6": "zypper -n --gpg-auto-import-keys refresh && zypper -n update",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("distro", "source"), [*((name, "nvidia") for name in UPGRADE), ("ubuntu-24.04", "distro")]
)
def test_an_update_is_said_held_back_and_taken(stage, mirror, distro, source):
    on = stage(distro=distro)
    on.succeeds("apply", "--cuda", "none", "--driver-source", source)
    installed = on.loaded
    assert on.succeeds("plan")["advisories"] == [] and on.steps("--update") == []
    if source == "nvidia":
        mirror.publish(distros.DISTROS[distro].nvidia, driver=NEWEST)
    else:
        distros.publish(on.host.root, distro, driver=NEWEST)

    before = on.host.snapshot()
    plan = on.succeeds("plan")
    assert NEWEST in plan["advisories"][0] and plan["steps"] == []
    assert on.succeeds("status")["update"] == NEWEST
    assert changes(before, on.host.snapshot()) == []

    on.host.run(UPGRADE[distro], user="root")
    assert on.driver_computes() and on.loaded == installed

    on.succeeds("apply", "--update")
    assert on.loaded == NEWEST and installed not in on.driver_versions()
    assert on.succeeds("plan")["advisories"] == []
    on.succeeds("rollback")
    assert on.loaded == installed

    if source == "nvidia":
        mirror.down = True
        assert "did not answer" in on.succeeds("plan")["advisories"][0]
        assert "is not known" in on.error("apply", "--update")
