"""A file of line protocol, which may hold rows of many streams."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from narrows.formats.line_protocol import LineBatch, ParsedLines, parse_lines
from narrows.formats.rows.cells import Notes
from narrows.formats.rows.epochs import EARLIEST_LIKELY_S, PER_SECOND, UNIT_NAMES, ticks_per_second
from narrows.formats.rows.text import held_back, line_blocks
from narrows.importer.files import InputFile
from narrows.importer.options import ImportOptions
from narrows.importer.pieces import Known, Piece
from narrows.model.batch import MIN_TIME_US, Batch, column_type
from narrows.model.errors import BadInput
from narrows.model.names import NANOS, TIME, check_name, fold
from narrows.model.schema import Column, StreamSchema

# Lines without a timestamp are given this one, by which they are then found.
_UNSTAMPED_US = MIN_TIME_US + 1
_FOR_TABLES = {
    "--time": "time_columns",
    "--time-format": "time_format",
    "--timezone": "timezone",
    "--repeated-hour": "repeated_hour",
    "--skipped-hour": "skipped_hour",
    "--closing-midnight": "closing_midnight",
    "--arrival-time": "arrival_time",
    "--null": "nulls",
    "--tag-column": "tag_columns",
    "--text": "text_columns",
    "--number": "number_columns",
    "--rename": "rename",
    "--drop": "drop",
}


class LineFile:
    """Each measurement is a stream, unless the options name one for them all."""

    def __init__(self, file: InputFile, options: ImportOptions, known: Known, notes: Notes) -> None:
        for flag, option in _FOR_TABLES.items():
            if getattr(options, option):
                raise BadInput(f"{flag} does not apply to line protocol. Leave it out.")
        self._file = file
        self._options = options
        self._known = known
        self._notes = notes
        self._stream = None if options.stream is None else check_name("stream", options.stream)
        self._schemas: dict[str, StreamSchema] = {}
        self._measurements: set[str] = set()
        self._precision = options.precision or self._find_precision()
        notes.decide(f"Time is in {UNIT_NAMES[PER_SECOND[self._precision]]} since 1970.")

    def pieces(self) -> Iterator[Piece]:
        self._schemas = {}
        for first_line, parsed, unterminated in self._parse(self._precision):
            self._check_one_measurement(parsed)
            last_line = max((int(part.lines[-1]) for part in parsed.batches), default=0)
            for part in parsed.batches:
                self._check_times(part, first_line)
                batch = replace(part.batch, stream=self._stream or part.batch.stream)
                self._remember(batch)
                written = {
                    name: batch.table[name].combine_chunks() for name in batch.table.column_names
                }
                lines = part.lines.astype(np.int64) + first_line - 1
                yield Piece(batch, lines, written, unterminated and part.lines[-1] == last_line)

    def _find_precision(self) -> str:
        """By the size of the first timestamp. `_check_times` holds the others to it."""
        for _, parsed, _ in self._parse("ns"):
            if parsed.batches:
                table = min(parsed.batches, key=lambda part: part.lines[0]).batch.table
                nanos = table[NANOS][0].as_py() if NANOS in table.column_names else 0
                if table[TIME][0].value == _UNSTAMPED_US:
                    break
                per_second = ticks_per_second(np.array([table[TIME][0].value * 1000 + nanos]), None)
                return next(unit for unit, count in PER_SECOND.items() if count == per_second)
        return "ns"

    def _parse(self, precision: str) -> Iterator[tuple[int, ParsedLines, bool]]:
        line, rest, previous = 1, "", ""
        for block in line_blocks(self._file.from_start(), self._options):
            text, rest = rest + block, ""
            unterminated = not text.endswith("\n")
            if unterminated and self._looks_cut(text, previous):
                self._notes.warn(held_back(line))
                return
            parsed = self._parse_block(text, line, precision)
            if parsed.errors and not unterminated:
                # A string with line ends in it may run on into the next block.
                lines = text.split("\n")
                good, tail = lines[: parsed.errors[0].line - 1], lines[parsed.errors[0].line - 1 :]
                if good and '="' in tail[0]:
                    text, rest = "\n".join([*good, ""]), "\n".join(tail)
                    parsed = self._parse_block(text, line, precision)
            _refuse_errors(parsed, line)
            yield line, parsed, unterminated
            line, previous = line + text.count("\n"), text
        if rest:
            _refuse_errors(self._parse_block(rest, line, precision), line)

    def _parse_block(self, text: str, first_line: int, precision: str) -> ParsedLines:
        if skipped := self._options.skip_lines:
            numbered = enumerate(text.split("\n"), first_line)
            text = "\n".join("" if number in skipped else line for number, line in numbered)
        return parse_lines(
            text.encode(), precision=precision, arrival_ns=_UNSTAMPED_US * 1000, known=self._schema
        )

    def _looks_cut(self, last: str, previous: str) -> bool:
        """A whole line ends in a timestamp as long as the one before it."""
        if self._options.last_line or not previous.strip() or not last.strip():
            return self._options.last_line == "hold" and bool(last.strip())
        if last.lstrip().startswith("#"):
            return False
        stamp, earlier = last.split()[-1], previous.rsplit(None, 1)[-1]
        return not stamp.lstrip("-").isdigit() or (earlier.isdigit() and len(stamp) < len(earlier))

    def _schema(self, measurement: str) -> StreamSchema | None:
        stream = self._stream or measurement
        schema = self._schemas.get(fold(stream)) or self._known(stream)
        # Under --stream the measurement keeps its name until it has been checked.
        return (
            schema.model_copy(update={"name": measurement}) if schema and self._stream else schema
        )

    def _remember(self, batch: Batch) -> None:
        """Later blocks must fit the types of earlier ones, as they must at the site."""
        before = self._schema(batch.stream)
        columns = {fold(column.name): column for column in (before.columns if before else ())}
        for field in batch.table.schema:
            if field.name not in (TIME, NANOS):
                columns[fold(field.name)] = Column(
                    name=field.name,
                    type=column_type(field.type),
                    role="tag" if field.name in batch.tags else "field",
                )
        self._schemas[fold(batch.stream)] = StreamSchema(
            name=batch.stream, identity="series", columns=tuple(columns.values())
        )

    def _check_one_measurement(self, parsed: ParsedLines) -> None:
        self._measurements |= {fold(part.batch.stream) for part in parsed.batches}
        if self._stream and len(self._measurements) > 1:
            raise BadInput(
                "The file has several measurements, whose rows would merge in one stream. "
                "Leave out --stream, so that each is a stream of its own."
            )

    def _check_times(self, part: LineBatch, first_line: int) -> None:
        micros = part.batch.table[TIME].cast(pa.int64()).to_numpy()
        if (unstamped := micros == _UNSTAMPED_US).any():
            line = int(part.lines[unstamped.argmax()]) + first_line - 1
            raise BadInput(
                f"Line {line} has no timestamp, so its reading has no time. Add one, or give "
                f"--skip-line {line}. To stamp lines on arrival, post them to /api/v2/write.",
                line=line,
            )
        unlikely = (micros < EARLIEST_LIKELY_S * 10**6) | (micros > 5 * 10**15)
        if unlikely.any() and not self._options.precision:
            line = int(part.lines[unlikely.argmax()]) + first_line - 1
            raise BadInput(
                f"Line {line}: as {UNIT_NAMES[PER_SECOND[self._precision]]}, its timestamp is not "
                "between the years 1990 and 2128. Name the unit with --precision.",
                line=line,
            )


def _refuse_errors(parsed: ParsedLines, first_line: int) -> None:
    for error in parsed.errors[:1]:
        line = error.line + first_line - 1
        raise BadInput(
            f"Line {line}, column {error.column}: {error.message} "
            f"To leave the line out, give --skip-line {line}.",
            line=line,
            column=error.column,
        )
