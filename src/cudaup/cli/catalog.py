"""`cudaup catalog`"""

import json

import click

from cudaup.catalog import load
from cudaup.cli import options
from cudaup.errors import BadInput
from cudaup.report import catalog as report


@click.command()
@click.argument(
    "topic",
    type=click.Choice(report.TOPICS, case_sensitive=False),
    required=False,
    metavar="[TOPIC]",
)
@click.option("--refresh", is_flag=True, help="Look for new releases, and keep what is found.")
@click.option("--index", metavar="URL", help="With --refresh: the package index to ask.")
@click.option("--mirror", metavar="URL", help="With --refresh: a base URL in place of NVIDIA's.")
@options.json_flag
def catalog(
    topic: str | None, refresh: bool, index: str | None, mirror: str | None, as_json: bool
) -> None:
    """Show what the resolver knows, or bring it up to date.

    TOPIC is tensorflow, torch, jax, julia, cuda, cudnn, drivers, gpus, platforms or instances.
    With --refresh, it limits what is looked for.

    \b
    Examples:
      cudaup catalog
      cudaup catalog tensorflow
      cudaup catalog platforms --json
      cudaup catalog --refresh
      cudaup catalog torch --refresh
    """
    if refresh:
        from cudaup.catalog.refresh import refresh as look

        changes = look(topic, index=index, mirror=mirror)
        text = "\n".join(changes) or "Nothing new."
        click.echo(json.dumps({"changes": changes}, indent=2) if as_json else text)
    elif index or mirror:
        raise BadInput("--index and --mirror go with --refresh.")
    else:
        rows = report.rows(load(), topic)
        click.echo(json.dumps(rows, indent=2) if as_json else "\n".join(report.catalog_lines(rows)))
