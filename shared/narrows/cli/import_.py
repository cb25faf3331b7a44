"""`narrows import`."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from narrows.cli import options as shared
from narrows.formats.rows.options import RepeatedHour, SkippedHour
from narrows.model.errors import BadInput, NarrowsError, Unauthorized

if TYPE_CHECKING:
    from narrows.importer import Import, ImportOptions
    from narrows.importer.site import Site

_Decorator = Callable[[Callable[..., None]], Callable[..., None]]
_FORMATS = ("csv", "tsv", "json", "ndjson", "parquet", "xlsx", "line-protocol")
_FOR_STREAMS = (
    *("stream", "identity", "tags", "tag_columns", "file_tag", "as_new", "last_line"),
    *("time_columns", "time_format", "precision", "arrival_time", "closing_midnight"),
)


def _pairs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for pair in given:
        key, _equals, value = _text(pair).partition("=")
        if not key or not value or key in pairs:
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE with a name of its own.")
        pairs[key] = value
    return pairs


def _text(argument: str) -> str:
    """Under an ASCII locale, Python passes an argument's other bytes on undecoded."""
    return argument.encode(errors="surrogateescape").decode(errors="replace")


def _separator(_: click.Context, __: click.Parameter, given: str | None) -> str | None:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(given or "", given)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n' or separator > "~"):
        raise click.BadParameter("Give one ASCII character, or tab or space.")
    return separator


def _one(*names: str, metavar: str, help: str, **more: Any) -> _Decorator:
    return click.option(*names, metavar=metavar, help=help, **{"type": _text, **more})


def _many(*names: str, metavar: str, help: str, **more: Any) -> _Decorator:
    return _one(*names, metavar=metavar, help=f"{help} Repeatable.", multiple=True, **more)


def _choice(name: str, choices: Iterable[str], help: str) -> _Decorator:
    return click.option(name, type=click.Choice(list(choices)), help=help)


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=Path)
@shared.url
@shared.token
@shared.ca
@_one("--stream", metavar="NAME", help="Default: the file's name, or each line's measurement.")
@_one("--table", metavar="NAME", help="Replace this reference table with the file.")
@click.option(
    "--hand-down/--no-hand-down",
    default=None,
    help="Send the table to every site below. Default: as before, or not.",
)
@click.option("--dry-run", is_flag=True, help="Check and preview the files. Needs no site.")
@_many("--time", "time_columns", metavar="COLUMN", help="The time column, or DATE,CLOCK.")
@_one("--time-format", metavar="FORMAT", help="Such as '%d/%m/%Y %H:%M', or excel for day counts.")
@_choice("--date-order", ("dmy", "mdy", "ymd"), "How to read 01/02/2024.")
@_one(
    "--timezone", metavar="ZONE", help="For times without one: Europe/Rome, +01:00. Default: UTC."
)
@_choice(
    "--repeated-hour",
    get_args(RepeatedHour),
    "Where the clocks go back: which passing a time means, or as the rows' order shows.",
)
@_choice(
    "--skipped-hour",
    get_args(SkippedHour),
    "Where the clocks go forward: move a time that never was, or drop its row.",
)
@click.option("--closing-midnight", is_flag=True, help="00:00 has the date of the day it ends.")
@_choice("--precision", ("s", "ms", "us", "ns"), "The unit of times that count from 1970.")
@click.option("--arrival-time", is_flag=True, help="The rows have no time: use the import's.")
@_many("--null", "nulls", metavar="TEXT", help="A value that means missing, such as -200.")
@_choice("--decimal", ".,", "The decimal mark.")
@_many("--text", "text_columns", metavar="COLUMN", help="Keep a column as text.")
@_many("--number", "number_columns", metavar="COLUMN", help="Read a column as numbers.")
@_many("--rename", metavar="OLD=NEW", help="Rename a column.", callback=_pairs)
@_many("--drop", metavar="COLUMN", help="Leave a column out.")
@_many("--tag", "tags", metavar="KEY=VALUE", help="Add a tag to every row.", callback=_pairs)
@_many("--tag-column", "tag_columns", metavar="COLUMN", help="Make a column a tag.")
@_one("--tag-file", "file_tag", metavar="KEY", help="Add a tag that holds the file's name.")
@_choice("--identity", ("append", "series"), "Of a new stream. Series merges equal tags and time.")
@click.option("--as-new", is_flag=True, help="Import a file that looks like an edited copy.")
@_choice("--last-line", ("keep", "hold"), "Import a last line without a line end, or leave it.")
@_choice("--format", _FORMATS, "Default: by the file's name and first bytes.")
@_one(
    "--encoding",
    metavar="NAME",
    help="Default: utf-8.",
    default="utf-8",
    callback=shared.an_encoding,
)
@_one("--separator", metavar="CHAR", help="Between values.", callback=_separator)
@_one("--sheet", metavar="NAME", help="The sheet of a workbook.")
@_one("--header-line", metavar="N", help="The line of column names.", type=click.IntRange(1))
@_one("--columns", metavar="A,B,C", help="The column names, for a file without a header.")
@_many("--skip-line", "skip_lines", metavar="N", help="Leave a line out.", type=click.IntRange(1))
def command(
    files: tuple[Path, ...],
    url: str,
    token: str | None,
    ca: str | None,
    dry_run: bool,
    table: str | None,
    hand_down: bool | None,
    columns: str | None,
    skip_lines: tuple[int, ...],
    **flags: Any,
) -> None:
    """Import CSV, TSV, JSON, NDJSON, Parquet, xlsx or line protocol, gzipped or not.

    A file is checked in full before any of it is written. Importing it again adds only the rows
    that it has gained. With --table, it replaces a reference table instead.
    """
    from narrows.client import Client
    from narrows.importer import Import, ImportOptions
    from narrows.importer.run import Claims
    from narrows.importer.site import Site
    from narrows.model.names import printable

    _check_flags(len(files), table, hand_down, flags)
    names = tuple(name.strip() for name in columns.split(",")) if columns else ()
    options = ImportOptions(column_names=names, skip_lines=frozenset(skip_lines), **flags)
    refused = 0
    claims: Claims = {}
    with Client(url, token, ca=ca, retry_s=0) as client:
        for path in files:
            name = printable(_text(str(path)))
            site = None if dry_run else Site(client)
            _say([f"{name}:"], indent="")
            try:
                if table is not None:
                    _replace_table(path, options, site, table, hand_down)
                    continue
                with (
                    _progress_bar() as progress,
                    closing(Import(path, options, site, progress, claims)) as file,
                ):
                    _run(file, dry_run)
            except BadInput as error:
                if len(files) == 1 or isinstance(error, Unauthorized):
                    raise BadInput(f"{name}: {printable(error.detail)}") from error
                _say([f"Error: {name}: {printable(error.detail)}"], indent="", err=True)
                refused += 1
    if refused:
        raise BadInput(f"{refused} of {len(files)} files were refused. See the errors above.")


def _check_flags(
    files: int, table: str | None, hand_down: bool | None, flags: dict[str, Any]
) -> None:
    if table is None:
        if hand_down is not None:
            raise click.UsageError("Only a reference table is handed down. Give --table NAME.")
        return
    if files > 1:
        raise click.UsageError("--table replaces the table with one file. Name only one.")
    for option in click.get_current_context().command.params:
        given = flags.get(option.name or "")
        by_row = (option.name, given) in (("repeated_hour", "order"), ("skipped_hour", "drop"))
        if by_row or (given and option.name in _FOR_STREAMS):
            raise click.UsageError(
                f"{option.opts[0]}{f' {given}' * by_row} is for streams. A table has no time or "
                "tags of its own, and is replaced whole. Leave it out, or leave out --table."
            )


def _replace_table(
    path: Path, options: "ImportOptions", site: "Site | None", name: str, hand_down: bool | None
) -> None:
    from narrows.formats.rows.cells import Notes
    from narrows.importer import report
    from narrows.importer.reference import read_reference
    from narrows.model.names import check_name

    notes = Notes()
    try:
        try:
            check_name("table", name)
            rows = read_reference(path, options, notes)
        finally:
            _say(report.describe_notes(notes))
        if site is None:
            _say(report.describe_table_preview(name, rows))
        else:
            _say([report.describe_table(site.put_table(name, rows, hand_down))])
    except BadInput as error:
        raise type(error)(f"{error.detail} Nothing was replaced.") from error


def _run(file: "Import", dry_run: bool) -> None:
    from narrows.importer import report

    try:
        file.check()
    except BadInput as error:
        _say(file.notes.decisions)
        raise BadInput(f"{error.detail} Nothing was written.") from error
    _say(report.describe_notes(file.notes))
    if not file.summaries:
        _say(["The file has no rows."])
    elif dry_run:
        for summary in file.summaries.values():
            _say(report.describe_preview(summary, file.identity(summary.stream)))
    else:
        try:
            file.send()
        except NarrowsError as error:
            added = sum(upload.added for upload in file.uploads.values())
            raise type(error)(
                f"{error.detail} Rows stored by this run: {added:,}. "
                "Running it again continues from there."
            ) from error
        _say(map(report.describe_upload, file.uploads.values()))


def _say(lines: Iterable[str], indent: str = "  ", *, err: bool = False) -> None:
    # A bar that is showing redirects these two, and keeps itself below what they print.
    stream = sys.stderr if err else sys.stdout
    encoding = stream.encoding or "utf-8"
    for line in lines:
        print((indent + line).encode(encoding, "backslashreplace").decode(encoding), file=stream)
    stream.flush()


@contextmanager
def _progress_bar() -> Iterator[Callable[[str, float], None]]:
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not sys.stderr.isatty(),
    )
    task = bar.add_task("Reading", total=1)
    with nullcontext() if bar.disable else bar:
        yield lambda name, done: bar.update(task, description=name, completed=min(done, 0.999))
