import datetime
import json

import pytest
from click.testing import CliRunner
from driving import unwrapped

from cudaup.catalog import files, formats, read
from cudaup.cli import main
from cudaup.report.catalog import TOPICS


@pytest.mark.parametrize("name", sorted(path.stem for path in files.BUNDLED.iterdir()))
def test_every_bundled_file_meets_its_schema_and_is_dated(name):
    formats.check(name, read(name), name)
    formats.check_builds(name, read(name), name)
    assert read(name)["source"]
    assert isinstance(read(name)["date"], datetime.date)


def test_the_users_tables_add_to_the_bundled_ones(folder, catalog):
    row = '625 = { kind = "feature", newest = "625.10" }'
    (folder / "drivers.toml").write_text(f"\ufeffformat = 1\r\n[branch]\r\n{row}\r\n")
    assert [branch.number for branch in catalog.branches][-2:] == [620, 625]


def test_a_stale_refresh_does_not_hide_what_cudaup_has_learnt_since(folder, catalog):
    stale = {
        "format": 1,
        "tensorflow": {"found": {"2.22.1": {"python": "3.10-3.11"}}},
        "cuda": {"release": {"13.5": {"driver": "616.0"}}},
    }
    (folder / "refreshed.json").write_text(json.dumps(stale))
    assert str(catalog.builds("tensorflow")[0].pythons) == "3.10-3.14"
    assert catalog.cudas[-1].branch == 620


def plan(*flags):
    command = ["plan", "--gpu", "T4", "--os", "rocky-9", "--components", "nccl", *flags]
    return CliRunner().invoke(main, command, catch_exceptions=False)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("drivers.toml", "[branch", "Cannot read"),
        ("drivers.toml", "format = 2", "has format 2, and this cudaup reads format 1"),
        ("drivers.toml", 'format = "1"', 'format should be the number 1, not "1"'),
        ("drivers.toml", "[branch]", "format is missing"),
        ("cuda.toml", "x = " + "[" * 5000 + "]" * 5000, "nested too deeply"),
        ("refreshed.json", "[" * 100_000, "nested too deeply"),
        ("refreshed.json", '{"format": 1, "cdua": {}}', "The nearest valid key is cuda"),
        (
            "refreshed.json",
            '{"format": 1, "cuda": {"release": {"13.9": {}}}}',
            'under cuda: release."13.9".driver is missing',
        ),
        ("platform.toml", "format = 1", "Did you mean platforms.toml?"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_named(name, text, words, folder):
    (folder / name).write_text(text)
    ran = plan()
    assert ran.exit_code == 2
    assert str(folder / name) in ran.output and words in unwrapped(ran.output)


@pytest.mark.parametrize(
    ("name", "row", "words"),
    [
        (
            "platforms",
            'platform."rhel-9".nvidia.driver = "515-570"',
            "unknown key platform.rhel-9.nvidia.driver. The nearest valid key is drivers.",
        ),
        ("platforms", 'platform."mine-1".gcc = 12', "platform.mine-1.manager is missing"),
        ("platforms", 'platform."rhel-9".nvidia.open = "no"', 'should be true or false, not "no"'),
        ("platforms", 'platform."rhel-9".glibc = 2.3', "should be text in quotes, not 2.3"),
        ("packages", 'keys = "x"', 'keys should be a table, not "x"'),
        ("packages", 'platform."rhel-9".names = "rmp"', "The nearest is rpm"),
        ("archives", "cuda = 5", "cuda should be a table, not 5"),
        ("gpus", 'models."7.5" = "T4"', 'models."7.5" should be a list such as'),
        ("cudnn", 'since."9.2" = {}', 'since."9.2".capability is missing'),
        ("drivers", "branch.new = {}", "the key branch.new should be a whole number"),
        ("components", 'component.nccl.mb = "big"', "component.nccl.mb should be a whole number"),
        ("components", 'component.nccl.pin = "{verison}"', "no {placeholders} but version"),
        ("components", 'component.nccl.builds."3.0".form = "conda"', "nearest valid key is from"),
        ("components", "component.mine.distro = {}", "in component.mine.distro, title is missing"),
        ("tensorflow", "[[release]]\nversion = 1", "release[0].version. The nearest valid key is"),
        ("tensorflow", '[[release]]\nversions."3.12" = "3.0"\ncuda = "13.0"', "3.0 has no code"),
    ],
)
def test_a_bad_row_gets_its_file_key_and_cause(name, row, words, folder):
    (folder / f"{name}.toml").write_text(f"format = 1\n{row}\n")
    ran = plan("--tensorflow", "2.18")
    assert ran.exit_code == 2
    assert str(folder / f"{name}.toml") in ran.output and words in unwrapped(ran.output)


def test_every_platform_has_package_names(catalog):
    assert {platform.key for platform in catalog.platforms} == set(read("packages")["platform"])


@pytest.mark.parametrize("topic", ["", *TOPICS])
def test_each_table_fits_the_terminal_and_loses_nothing(topic):
    def printed(columns):
        ran = CliRunner().invoke(main, ["catalog", *topic.split()], env={"COLUMNS": columns})
        assert max(map(len, ran.stdout.splitlines())) <= int(columns or 80)
        return ran.stdout

    narrow, piped, wide = printed("50"), printed(None), printed("200")
    assert narrow.count("\n") >= piped.count("\n") >= wide.count("\n") > 5
    assert sorted("".join(narrow.split())) == sorted("".join(wide.split()))
    assert "\x1b" not in piped


def test_a_release_of_the_users_joins_the_bundled_ones(folder, catalog):
    row = read("tensorflow")["release"][-1]
    own = 'versions = { "3.12" = "2.99.0" }\ncuda = "12.9"\ncudnn = "9.10"\ncode = "7.5"\nmb = 1'
    (folder / "tensorflow.toml").write_text(f"format = 1\n[[release]]\n{own}\n")
    bundled = " ".join(row["versions"].values()).split()
    assert {"2.99.0", "1.15.5", *bundled} <= set(catalog.versions("tensorflow"))
