"""`cudaup catalog`"""

import json
import sys
from collections import Counter, defaultdict
from dataclasses import asdict

import click

from cudaup import settings
from cudaup.catalog import load
from cudaup.cli import options
from cudaup.errors import BadInput
from cudaup.report import catalog as report
from cudaup.report.stack import some
from cudaup.report.table import table


@click.command()
@click.argument(
    "topic",
    type=click.Choice(report.TOPICS, case_sensitive=False),
    required=False,
    metavar="[TOPIC]",
)
@click.option("--refresh", is_flag=True, help="Look for new releases, and keep what is found.")
@click.option("--check", is_flag=True, help="Compare it with the servers. Changes nothing.")
@click.option("--index", metavar="URL", help="With --refresh: the package index to ask.")
@click.option("--mirror", metavar="URL", help="A base URL in place of NVIDIA's.")
@options.json_flag
def catalog(
    topic: str | None,
    refresh: bool,
    check: bool,
    index: str | None,
    mirror: str | None,
    as_json: bool,
) -> None:
    """Show what the resolver knows, check it, or bring it up to date.

    TOPIC is tensorflow, torch, jax, julia, cuda, cudnn, drivers, gpus, platforms or instances.
    With --refresh, it limits what is looked for.

    \b
    Examples:
      cudaup catalog
      cudaup catalog tensorflow
      cudaup catalog platforms --json
      cudaup catalog --check
      cudaup catalog --refresh
      cudaup catalog torch --refresh
    """
    if check and (topic or refresh or index):
        raise BadInput("--check takes no topic, --refresh or --index.")
    if check:
        _check(settings.parse({"cuda_mirror": mirror}, load()).mirror, as_json)
    elif refresh:
        from cudaup.catalog.refresh import refresh as look

        changes = look(topic, index=index, mirror=mirror)
        text = "\n".join(changes) or "Nothing new."
        click.echo(json.dumps({"changes": changes}, indent=2) if as_json else text)
    elif index or mirror:
        raise BadInput("--index and --mirror go with --refresh, and --mirror with --check too.")
    else:
        rows = report.rows(load(), topic)
        click.echo(json.dumps(rows, indent=2) if as_json else "\n".join(report.catalog_lines(rows)))


def _check(mirror: str | None, as_json: bool) -> None:
    """List what does not agree, like findings on one row. Exit with 1 unless it is only extras."""
    from cudaup.crosscheck import FAULTS, crosscheck

    findings = crosscheck(load(), mirror)
    ok = not any(each.status in FAULTS for each in findings)
    rows = defaultdict(list)
    for each in sorted(findings, key=lambda each: each.status in FAULTS):
        if each.status != "ok":
            rows[each.status, each.where].append(each.what)
    counts = Counter(each.status for each in findings)
    lines = table([*key, some(found)] for key, found in rows.items())
    lines.append(", ".join(f"{count} {status}" for status, count in counts.most_common()) + ".")
    document = {"ok": ok, "findings": [asdict(each) for each in findings]}
    click.echo(json.dumps(document, indent=2) if as_json else "\n".join(lines))
    sys.exit(not ok)
