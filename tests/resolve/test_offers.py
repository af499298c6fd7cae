"""The resolver, where sources have been seen to differ from the catalog."""

from dataclasses import replace
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lab.repos import libraries, nvidia, toolkits

from cudaup.catalog.rows import series
from cudaup.model.machine import Detected
from cudaup.resolve import offers

SYSTEMS = {
    "ubuntu-22.04": "ubuntu2204",
    "ubuntu-24.04": "ubuntu2404",
    "debian-12": "debian12",
    "debian-13": "debian13",
    "rocky-9": "rhel9",
    "rocky-10": "rhel10",
    "opensuse-leap-15.6": "opensuse15",
}


@pytest.fixture(scope="module")
def carried(catalog, host):
    """What the lab's repository for a system carries, and what `read` makes of its packages."""
    found = {}
    with patch("lab.repos.package.compiled", return_value=b""):
        for os, name in SYSTEMS.items():
            repo = nvidia.REPOS[name]
            packages = [p for version in repo.drivers for p in nvidia.driver(repo, version)]
            for release in filter(repo.has_cuda, toolkits.RELEASES):
                packages += toolkits.packages(repo, release)
            listing = [(p.name, p.version) for p in (*packages, *libraries.everything(repo))]
            platform = catalog.platform(host(os=os).os)
            names = offers.names("nvidia", platform, catalog)
            found[os] = offers.read(
                "nvidia", (e for e in listing if e[0] in names), platform, catalog
            )
    return found


@pytest.mark.parametrize("os", SYSTEMS)
def test_a_listing_gives_the_releases_that_are_in_it(os, carried):
    repo, seen = nvidia.REPOS[SYSTEMS[os]], carried[os]
    assert {release for release, _ in seen.drivers} == set(repo.drivers)
    assert seen.toolkits == set(filter(repo.has_cuda, toolkits.RELEASES))
    built = (
        (v, cuda) for v, cudas in libraries.CUDNN.items() for cuda in filter(repo.has_cuda, cudas)
    )
    assert seen.cudnns == {(version, cuda[:2]) for version, cuda in built}


@pytest.mark.parametrize("os", SYSTEMS)
@pytest.mark.parametrize("data", [{}, {"cuda": "latest", "cudnn": "latest"}, {"torch": "latest"}])
def test_any_one_version_can_be_taken_out(os, data, carried, host, ask):
    whole = carried[os]
    without = [
        *(
            replace(whole, drivers=frozenset(d for d in whole.drivers if d[0][:3] != branch))
            for branch in {release[:3] for release, _ in whole.drivers}
        ),
        *(
            replace(whole, toolkits=frozenset(t for t in whole.toolkits if series(t) != release))
            for release in set(map(series, whole.toolkits))
        ),
        *(
            replace(whole, cudnns=frozenset(c for c in whole.cudnns if c[0] != build))
            for build in dict(whole.cudnns)
        ),
    ]
    for seen in (whole, *without):
        stack = ask(host(os=os, offers=(seen,)), **data)
        assert (stack.driver.source, stack.cuda.source, stack.cudnn.source) == ("nvidia",) * 3
        assert (str(stack.driver.branch), "open") in {(r[:3], module) for r, module in seen.drivers}
        assert stack.cuda.version in map(series, seen.toolkits)
        assert (stack.cudnn.version, stack.cuda.version[:2]) in seen.cudnns


def test_a_release_that_the_repository_never_had_still_comes_from_an_archive(carried, host, ask):
    machine = host(os="debian-12", offers=(carried["debian-12"],))
    stack = ask(machine, tensorflow="2.15")
    assert (stack.cuda.version, stack.cuda.source) == ("12.2", "archive")
    assert ask(machine, cuda="13.3").cuda.source == "archive"


def test_a_component_gives_way_to_the_nearest_that_is_there(carried, host, ask):
    whole = carried["rocky-9"]
    seen = replace(whole, packages=frozenset(p for p in whole.packages if "2.23.4" not in p[1]))
    [nccl] = ask(host(os="rocky-9", offers=(seen,)), cuda="12.6", cuda_components="nccl").components
    assert (nccl.version, nccl.source) == ("2.22.3", "nvidia")


def test_a_patch_release_comes_from_a_source_that_has_just_that(host, ask, refused):
    assert ask(host(), cuda="12.4.0").cuda.patch == "12.4.0"
    assert ask(host(os="ubuntu-24.04"), cuda="12.4.1").cuda.source == "archive"
    assert "There is 12.4.1" in str(refused(host(os="ubuntu-24.04"), cuda="12.4.0"))
    assert ask(host(), cuda="10.1.243", cuda_source="archive").cuda.patch == "10.1.243"
    later = host(toolkits=(Detected("12.4.1", "/usr/local/cuda-12.4"),))
    assert ask(later, cuda="12.4.1").cuda.source == "host"
    assert "would replace the 12.4.1" in str(refused(later, cuda="12.4.0"))
    unknown = host(toolkits=(Detected("12.4", "/opt/cuda"),))
    assert "does not tell whether it is 12.4.0" in ask(unknown, cuda="12.4.0").warnings[0]


def test_further_toolkits_have_a_say_in_the_driver(host, ask, refused):
    machine = host(installed="535.309.01")
    assert ask(machine, cuda="12.2", cuda_toolkits="11.8").driver.action == "keep"
    assert ask(machine, cuda="12.2", cuda_toolkits="13.0").driver.branch == 580
    conflict = refused(machine, cuda="12.2", cuda_toolkits="13.0", cuda_driver="keep")
    assert str(conflict).startswith("cuda_toolkits names 13.0. CUDA 13.0 needs driver")


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["cudnn", "cudatoolkit", "libcudnn8", "cuda-nvcc"]),
            st.text("0129.:-*$a", max_size=8),
            st.text(">=<19.*", max_size=5),
        )
    )
)
def test_no_listing_ends_in_a_traceback_or_puts_its_text_in_a_version(catalog, host, listing):
    for source in ("conda", "nvidia", "distro"):
        seen = offers.read(source, listing, catalog.platform(host().os), catalog)
        for version in (*(seen.toolkits or ()), *dict(seen.cudnns or ())):
            assert version.replace(".", "").isdigit()
