"""conda-forge outranks the catalog. Real micromamba, on a stand-in channel that differs from it."""

import hashlib
import json

import pytest
from distros.archives import cudnn_files, toolkit_files
from lab.repos.package import script, tarball

from cudaup.model.task import Apply, Remove, Rollback
from cudaup.runner import Rollout, converge

pytestmark = pytest.mark.slow


def packages(releases, cudnns):
    """Yield each package's name, version, dependencies and files."""
    for release in releases:
        series = release.rsplit(".", 1)[0]
        files, needs = toolkit_files(release), [f"cuda-version {series}.*"]
        nvcc = {path: data for path, data in files.items() if path.startswith("bin/")}
        nvcc["bin/x86_64-conda-linux-gnu-g++"] = script()
        rest = {path: data for path, data in files.items() if path.startswith(("lib/", "include/"))}
        yield "cuda-version", series, [], {}
        yield "cuda-nvcc", release, needs, nvcc
        yield "cuda-compiler", release, [f"cuda-nvcc {release}"], {}
        yield "cuda-libraries-dev", release, needs, rest
        yield from (
            (name, release, needs, {}) for name in ("cuda-cupti", "cuda-command-line-tools")
        )
    for version, major in cudnns:
        yield (
            "cudnn",
            version,
            [f"cuda-version >={major},<{major + 1}.0a0"],
            cudnn_files(version, str(major)),
        )


@pytest.fixture
def channel(prefix, mirror):
    prefix.env["CONDA_CHANNEL_ALIAS"] = mirror.url

    def publish(releases, cudnns):
        index = {}
        for name, version, depends, files in packages(releases, cudnns):
            record = {"name": name, "version": version, "build": "0", "build_number": 0}
            record |= {"depends": depends, "subdir": "linux-64"}
            info = {"info/index.json": json.dumps(record), "info/files": "\n".join(files)}
            data, file = tarball(files | info, "bz2"), f"{name}-{version}-0.tar.bz2"
            index[file] = record | {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
            mirror.add_file(f"conda-forge/linux-64/{file}", data)
        for subdir, listed in (("linux-64", index), ("noarch", {})):
            repodata = {"info": {"subdir": subdir}, "packages": listed}
            mirror.add_file(f"conda-forge/{subdir}/repodata.json", json.dumps(repodata))

    return publish


def apply(prefix, **given):
    job = prefix.job(Apply(), cuda_gpu="T4", **given)
    job.ask_source()
    converge(job, Rollout())
    return job


def toolkits(prefix):
    return [str(each) for each in prefix.host.installed.toolkits]


@pytest.mark.parametrize("given", [{}, {"cuda": "latest", "cudnn": "latest"}])
@pytest.mark.parametrize(
    ("releases", "cudnns", "taken"),
    [
        (["12.6.3"], [("9.10.2.21", 12)], "CUDA 12.6 with cuDNN 9.10.2.21"),
        (["13.1.0", "13.2.2"], [("9.14.0.64", 13)], "CUDA 13.2 with cuDNN 9.14.0.64"),
    ],
)
def test_what_the_channel_lacks_gives_way_to_what_it_has(
    prefix, channel, releases, cudnns, taken, given
):
    channel(releases, cudnns)
    job = apply(prefix, **given)
    assert not job.error and toolkits(prefix) == [taken]
    assert f"conda-forge, CUDA is {taken.split()[1]} instead of" in job.session.notes[0]
    assert prefix.steps(**given) == prefix.steps() == []


def test_a_release_that_the_catalog_lacks_a_patch_and_toolkits_side_by_side(
    prefix, channel, mirror
):
    channel(["12.5.1", "12.6.3", "13.0.1", "13.0.2"], [("9.10.2.21", 12), ("9.14.0.64", 13)])
    mirror.down = True
    assert "not known to be in conda-forge" in str(apply(prefix, cuda="13.0.1").error)
    assert not prefix.path.exists()
    mirror.down = False

    assert not apply(prefix, cuda="13.0.1").error
    assert list(prefix.path.glob("cuda/lib64/libcublas.so.13.0.2.14"))
    assert prefix.steps(cuda="13.0.1") == prefix.steps() == []

    assert not apply(prefix, cuda_toolkits="12.5,12.6").error
    all_three = toolkits(prefix)
    assert [each.split()[1] for each in all_three] == ["13.0.1", "12.5", "12.6"]
    assert (prefix.path / "cuda").resolve() == (prefix.path / "toolkits/13.0").resolve()
    assert prefix.steps(cuda_toolkits="12.5,12.6") == []
    prefix.do(Remove(toolkits=("12.5",)))
    assert not (prefix.path / "toolkits/12.5").exists()
    prefix.do(Rollback())
    assert sorted(toolkits(prefix)) == sorted(all_three) and prefix.verifies()
    prefix.do(Rollback())
    assert toolkits(prefix) == all_three[:1]
