"""The manual's examples, links and lists."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from driving import ROOT

from cudaup import settings
from cudaup.cli import COMMANDS, main

PAGES = {path: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]}
HELP = [CliRunner().invoke(main, [*name, "--help"]).output for name in [(), *zip(COMMANDS)]]
TEXT = "\n".join([*PAGES.values(), *HELP]).replace("\\\n", "")
TRANSCRIPTS = re.findall(r"(?s)```console\n\$ (.*?)\n(.*?)```", TEXT)
LINES = sorted({*re.findall(rf"(?m)(?:^ *|`)cudaup ((?:{'|'.join(COMMANDS)}) [^`\n]*)", TEXT)})


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(("command", "output"), TRANSCRIPTS)
def test_a_transcript_is_what_the_command_prints(command, output):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    ran = subprocess.run(command, shell=True, capture_output=True, text=True, env=env, cwd=ROOT)
    assert ran.stdout == output


def test_every_example_parses_and_those_for_a_described_machine_run():
    assert len(LINES) > 30
    for line in LINES:
        name, *words = shlex.split(re.split(r" [>|#]", line)[0])
        context = click.Context(command := main.get_command(None, name))
        command.make_parser(context).parse_args(words[:])
        if name in ("resolve", "plan") and "--os" in words:
            ran = CliRunner().invoke(main, [name, *words], catch_exceptions=False)
            assert ran.exit_code == 0 or "works:" in ran.output, line


def test_help_has_examples_and_fits_80_columns():
    assert all("Examples:" in text for text in HELP)
    assert "...\n" not in HELP[0].partition("Commands:")[2]
    assert max(len(line) for text in HELP for line in text.splitlines()) <= 80


def test_links_lead_somewhere():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {name}#{anchor}"


def test_the_readme_lists_every_page():
    readme = ROOT / "README.md"
    assert all(f"({page.relative_to(ROOT)})" in PAGES[readme] for page in PAGES.keys() - {readme})


def test_every_setting_and_command_is_in_the_manual():
    assert [
        key for key in settings.KEYS if f"`{key}`" not in PAGES[ROOT / "docs/reference/settings.md"]
    ] == []
    assert all(f"`cudaup {name}" in PAGES[ROOT / "docs/reference/commands.md"] for name in COMMANDS)
