"""`narrows export`."""

import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from pydantic import ByteSize, TypeAdapter
from rich.filesize import decimal

from narrows.cli import options as shared
from narrows.model.durations import typed_duration, typed_moment
from narrows.model.errors import BadInput, NarrowsError, TooCostly, Unavailable
from narrows.model.names import TIME, printable, sql_name
from narrows.model.wording import counted

if TYPE_CHECKING:
    from narrows.exporter.folder import State
    from narrows.exporter.run import Export

_LINKS_SHOWN = 10
_RESUMES = "Run the same command again to go on from there."


def _moment(_: click.Context, __: click.Parameter, given: str | None) -> datetime | str | None:
    """A time, or the SQL for one that is relative to the export's start."""
    if given is None:
        return None
    try:
        moment = typed_moment(given)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if isinstance(moment, datetime):
        return moment
    return f"now() - INTERVAL '{moment.total_seconds():f} seconds'"


def _size(_: click.Context, __: click.Parameter, given: str | None) -> int | None:
    if given is None:
        return None
    # ByteSize alone would read "5,5GB" as 5 bytes.
    if re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)? ?([kmgt]i?)?b?", given.lower()):
        with suppress(ValueError):
            if size := TypeAdapter(ByteSize).validate_python(given.lower().rstrip("b") + "b"):
                return int(size)
    raise click.BadParameter(f"{given!r} is not a size. Give one such as 500MB or 4.5GiB.")


def _seconds(_: click.Context, __: click.Parameter, given: str) -> float:
    if (span := typed_duration("0s" if given == "0" else given.lower())) is None:
        raise click.BadParameter(f"{given!r} is not a span. Give one such as 30s, 5m or 12h.")
    return span.total_seconds()


@click.command("export")
@click.argument("out", metavar="OUT.parquet|OUT.csv", type=Path)
@shared.at_a_site
@click.option("--sql", help="The query to export. With -, read it from standard input.")
@click.option("--stream", metavar="NAME", help="Export every column of a stream, in order of time.")
@click.option(
    "--from",
    "since",
    metavar="TIME",
    callback=_moment,
    help="The stream's first time: 2025-03-01T06:00, UTC unless it has an offset; or 30d ago: 30d.",
)
@click.option(
    "--to", "until", metavar="TIME", callback=_moment, help="The first time that is left out."
)
@click.option("--dry-run", is_flag=True, help="Show the estimate, and fetch nothing.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask before fetching.")
@click.option(
    "--max-link-bytes",
    metavar="SIZE",
    callback=_size,
    help="Stop before drawing more than this in all, such as 500MB.",
)
@click.option(
    "--wait",
    "wait_s",
    metavar="SPAN",
    default="30s",
    show_default=True,
    callback=_seconds,
    help="How long to wait for a link that is lost, or stopped by its policy.",
)
@click.option("--allow-partial", is_flag=True, help="Do without the sites that are out of reach.")
@click.option("--overwrite", is_flag=True, help="Replace the file if it exists.")
@click.option("--restart", is_flag=True, help="Discard an unfinished export to this file.")
def command(
    out: Path,
    url: str,
    token: str | None,
    ca: str | None,
    sql: str | None,
    stream: str | None,
    since: datetime | str | None,
    until: datetime | str | None,
    dry_run: bool,
    yes: bool,
    **flags: Any,
) -> None:
    """Write a query or a time range to a Parquet or CSV file, at bulk priority.

    It first estimates the bytes on the links. After an interruption, the same command resumes.
    """
    from narrows.client import Client
    from narrows.exporter.folder import Folder
    from narrows.exporter.outputs import form_of
    from narrows.exporter.run import Export, Options

    query, options = _query(sql, stream, since, until), Options(**flags)
    form_of(out)
    with Client(url, token, ca=ca) as client, nullcontext() if dry_run else Folder(out).claimed():
        try:
            export = Export(client, url.rstrip("/"), query, out, options)
        except Unavailable as error:
            raise Unavailable(_with_flags(error.detail)) from error
        _say(*_describe(export))
        if dry_run:
            return
        estimate, cap = export.state.plan.estimate, options.max_link_bytes
        if cap and estimate.link_bytes > cap and not (estimate.upper_bound or export.is_resumed):
            raise BadInput(
                f"That is more than --max-link-bytes, which is {decimal(cap)}. Export fewer "
                "columns or less time, or raise it."
            )
        if estimate.link_bytes and sys.stdin.isatty() and not (yes or export.is_resumed):
            click.confirm("Fetch it?", abort=True, err=True)
        _run(export)
    _say(*_summarise(export.state, out))


def _query(
    sql: str | None, stream: str | None, since: datetime | str | None, until: datetime | str | None
) -> str:
    if (sql is None) == (stream is None):
        raise click.UsageError("Give either --sql or --stream.")
    if sql is not None and (since or until):
        raise click.UsageError("--from and --to go with --stream. In SQL, filter with WHERE.")
    if stream is None:
        return (sys.stdin.read() if sql == "-" else sql or "").strip()
    if isinstance(since, datetime) and isinstance(until, datetime) and until <= since:
        raise click.UsageError("--to must be after --from, as it is the first time left out.")
    conditions = [
        f"{TIME} {sign} " + (end if isinstance(end, str) else f"TIMESTAMPTZ '{end.isoformat()}'")
        for sign, end in ((">=", since), ("<", until))
        if end
    ]
    where = f" WHERE {' AND '.join(conditions)}" if conditions else ""
    return f"SELECT * FROM {sql_name(stream)}{where} ORDER BY {TIME}"


def _describe(export: "Export") -> Iterator[str]:
    state = export.state
    plan, estimate = state.plan, state.plan.estimate
    about = "up to about" if estimate.upper_bound else "about"
    yield (
        f"Estimate: {about} {decimal(estimate.link_bytes)} on the links. It reads "
        f"{counted(estimate.rows, 'row')}, of which this site has {estimate.rows_here:,}."
    )
    links = sorted(((size, site) for site, size in estimate.links.items() if size), reverse=True)
    for size, site in links[:_LINKS_SHOWN]:
        yield f"  The link of {site}: {decimal(size)}"
    if len(links) > _LINKS_SHOWN:
        yield f"  {counted(len(links) - _LINKS_SHOWN, 'more link')} with less"
    if estimate.upper_bound and estimate.link_bytes:
        yield "That is for every row it reads. Sites filter or aggregate, so it may be far less."
    if not plan.slicing and estimate.rows:
        yield f"The query {plan.whole_because}, so it runs in one piece, within a query's limits."
    if export.is_resumed:
        yield (
            f"Resuming at {export.share_done:.0%}: {counted(state.rows, 'row')} fetched, for "
            f"{decimal(state.link_bytes)}."
        )
        return
    for site in plan.missing_sites:
        yield f"{site} is out of reach, so the estimate leaves out what only it has."
    for site in plan.stopped_sites:
        yield f"The policy of the link of {site} holds back bulk transfers for now."


def _run(export: "Export") -> None:
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    from narrows.exporter.run import PastCap

    state, on_terminal = export.state, sys.stderr.isatty()
    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[got]}"))
    bar = Progress(*columns, console=Console(stderr=True), transient=True, disable=not on_terminal)

    def got() -> str:
        return f"{counted(state.rows, 'row')}, {decimal(state.link_bytes)} on the links"

    def show() -> None:
        bar.update(task, completed=min(export.share_done, 0.999), got=got())

    def tell_of_wait(error: Unavailable) -> None:
        _say(f"Waiting. {_with_flags(error.detail)}")

    total = 1 if state.plan.slicing else None
    task = bar.add_task("Exporting", total=total, got="")
    show()
    try:
        with bar if on_terminal else nullcontext():
            export.run(show, tell_of_wait)
    except KeyboardInterrupt:
        _say(f"Stopped at {got()}. {_RESUMES}")
        raise click.exceptions.Exit(130) from None
    except PastCap:
        raise NarrowsError(
            f"Going on would pass --max-link-bytes. Stopped at {got()}. Run the command with a "
            "higher limit to go on from there."
        ) from None
    except Unavailable as error:
        raise Unavailable(f"{_with_flags(error.detail)} Stopped at {got()}. {_RESUMES}") from error
    except TooCostly as error:
        why = (
            "It has this many rows at one instant, and they cannot be divided further."
            if state.plan.slicing
            else f"It cannot be sliced, as it {state.plan.whole_because}."
        )
        raise TooCostly(f"{error.detail} {why}") from error


def _summarise(state: "State", out: Path) -> Iterator[str]:
    from narrows.model.batch import MAX_TIME_US, MIN_TIME_US, rfc3339
    from narrows.model.sources import in_a_sentence

    yield (
        f"Wrote {counted(state.rows, 'row')} to {out} ({decimal(out.stat().st_size)}), with "
        f"{state.link_bytes:,} bytes on the links."
    )
    yield from (in_a_sentence(one.shown()) for one in state.sources if one.use != "exact")
    for site, (first, last) in sorted(state.missing.items()):
        times = f" from {rfc3339(first)}" if first > MIN_TIME_US else ""
        times += f" up to {rfc3339(last)}" if last < MAX_TIME_US else ""
        yield (
            f"Partial export: {site} was out of reach, or stopped by a policy. Of its rows{times}, "
            "the file has only those that replicas held."
        )


def _with_flags(detail: str) -> str:
    return detail.replace("set allow_partial", "give --allow-partial")


def _say(*lines: str) -> None:
    # A bar that is showing redirects sys.stderr, and keeps itself below what that prints.
    for line in lines:
        print(printable(line), file=sys.stderr, flush=True)
