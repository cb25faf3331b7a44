"""`narrows loadgen`."""

import json
import math
import os
import time

import click

from narrows.cli import options
from narrows_loadgen.traffic import flags
from narrows_loadgen.traffic.plan import Plan, Target


@click.command("loadgen")
@click.argument("workload", type=click.Choice(["factory", "flows"]))
@click.option(
    "--url",
    "urls",
    type=flags.base_url,
    metavar="URL",
    multiple=True,
    help="A site to write to. Repeat it for several. Without it, nothing is written.",
)
@click.option(
    "--query-url",
    type=flags.base_url,
    metavar="URL",
    help="The site to query. Without it, nothing is queried.",
)
@click.option(
    "--token",
    "tokens",
    type=flags.secret,
    metavar="TOKEN|@FILE",
    multiple=True,
    envvar="NARROWS_TOKEN",
    default=lambda: [f"@{path}"] if (path := os.environ.get("NARROWS_TOKEN_FILE")) else [],
    help="One for all sites, or one for each --url, in their order. Also NARROWS_TOKEN, with "
    "spaces between, or one in NARROWS_TOKEN_FILE.",
)
@click.option(
    "--query-token",
    type=flags.secret,
    metavar="TOKEN|@FILE",
    envvar="NARROWS_QUERY_TOKEN",
    help="For --query-url, in place of --token. Also NARROWS_QUERY_TOKEN.",
)
@options.ca
@click.option(
    "--stream",
    type=flags.stream_name,
    metavar="NAME",
    help="The stream. Default: the workload's name.",
)
@click.option(
    "--seed",
    type=click.IntRange(0),
    metavar="N",
    default=0,
    show_default=True,
    help="With a site's name, --rate and --start, it fixes the site's rows.",
)
@click.option(
    "--rate",
    type=click.IntRange(1, 10_000_000),
    metavar="N",
    default=1000,
    show_default=True,
    help="Rows a second, to each --url.",
)
@click.option(
    "--query-rate",
    type=click.FloatRange(0.001, 1000),
    metavar="X",
    default=1,
    show_default=True,
    help="Queries a second.",
)
@click.option(
    "--duration", type=flags.span_s, metavar="SPAN", help="Stop after this long: 90s, 15m, 2h, 1d."
)
@click.option(
    "--rows", type=click.IntRange(1), metavar="N", help="Stop once each --url has this many rows."
)
@click.option(
    "--backfill",
    type=flags.span_s,
    metavar="SPAN",
    help="First write this much history, at full speed, on top of --duration and --rows.",
)
@click.option(
    "--start",
    type=flags.instant_s,
    metavar="TIME",
    help="The time at which history ends and paced rows begin, in ISO 8601. Default: now.",
)
@click.option(
    "--wait",
    type=flags.span_s,
    metavar="SPAN",
    help="At the start, wait this long for a URL that does not answer. Default: fail at once.",
)
@click.option("--print-sql", is_flag=True, help="Print the workload's queries, and call no site.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
def command(
    workload: str,
    urls: tuple[str, ...],
    query_url: str | None,
    tokens: tuple[str, ...],
    query_token: str | None,
    ca: str | None,
    stream: str | None,
    seed: int,
    rate: int,
    query_rate: float,
    duration: int | None,
    rows: int | None,
    backfill: int | None,
    start: int | None,
    wait: int | None,
    print_sql: bool,
    as_json: bool,
) -> None:
    """Write seeded machine readings or network flows to running sites, and query them.

    Without --duration or --rows, it runs until Ctrl-C or SIGTERM. Then it prints a summary.
    """
    stream = workload if stream is None else stream
    if print_sql:
        _print_sql(workload, stream, int(time.time()) if start is None else start)
        return
    if not urls and not query_url:
        raise click.UsageError("Give --url to write, --query-url to query, or both.")
    if not urls and (rows or backfill):
        raise click.UsageError("--rows and --backfill need a --url to write to.")
    if duration == 0 and not backfill:
        raise click.UsageError("--duration 0 does nothing without --backfill.")
    if math.isnan(query_rate):
        raise click.UsageError("--query-rate must be a number.")
    writes, reads = _targets(urls, tokens, query_url, query_token)
    plan = Plan(
        workload=workload,
        stream=stream,
        writes=writes,
        reads=reads,
        ca=ca,
        seed=seed,
        rate=rate,
        query_rate=query_rate,
        duration_s=duration,
        rows=rows,
        backfill_s=backfill or 0,
        start_s=start,
        wait_s=wait or 0,
    )

    from narrows_loadgen.traffic.run import run
    from narrows_loadgen.traffic.summary import as_text

    summary = run(plan, say=lambda text: click.echo(text, err=True))
    click.echo(json.dumps(summary, indent=2) if as_json else as_text(summary))
    if summary["failure"]:
        raise click.ClickException(summary["failure"])


def _targets(
    urls: tuple[str, ...], tokens: tuple[str, ...], query_url: str | None, query_token: str | None
) -> tuple[list[Target], Target | None]:
    if len(tokens) not in (0, 1, len(urls)):
        raise click.UsageError(
            f"There are {len(tokens)} tokens for {len(urls)} --url. Give one --token for all "
            "sites, or one for each --url."
        )
    shared = tokens[0] if len(tokens) == 1 else None
    own = tokens if len(tokens) > 1 else [shared] * len(urls)
    writes = [Target(url, token) for url, token in zip(urls, own, strict=True)]
    if query_url is None:
        return writes, None
    inherited = next((target.token for target in writes if target.url == query_url), shared)
    return writes, Target(query_url, query_token or inherited)


def _print_sql(workload: str, stream: str, now_s: int) -> None:
    from narrows_loadgen.traffic.workloads import WORKLOADS

    chosen = WORKLOADS[workload]
    for reader, queries in [
        ("dashboard", chosen.dashboard(stream, now_s)),
        ("analyst", chosen.analysis(stream, now_s, 0)),
    ]:
        for name, sql in queries.items():
            click.echo(f"-- {reader}: {name}\n{sql};\n")
