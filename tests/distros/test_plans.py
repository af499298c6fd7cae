"""What is known of the platforms that the lab cannot boot, and what the docs say of each."""

from pathlib import Path

from distros import plans

PAGE = Path(__file__).parents[2] / "docs/reference/platforms.md"


def test_the_plans_are_the_reviewed_ones():
    kept = {file.name: file.read_text() for file in plans.FOLDER.iterdir()}
    made = plans.texts()
    assert made.keys() == kept.keys()
    for name, text in made.items():
        assert text == kept[name], "if that is meant, run tests/distros/plans.py"


def test_the_support_table_is_the_catalogs():
    def row(platform):
        nvidia = platform.nvidia("x86_64")
        cells = (
            f"`{platform.key}`",
            platform.manager,
            "yes" if "aarch64" in platform.arches else "no",
            nvidia.cuda,
            nvidia.drivers,
            ", ".join(map(str, platform.distro_drivers)) or "none",
        )
        return f"| {' | '.join(map(str, cells))} |\n"

    table = "".join(map(row, plans.CATALOG.platforms))
    assert f"---|\n{table}\n" in PAGE.read_text(), f"the table should be:\n{table}"
