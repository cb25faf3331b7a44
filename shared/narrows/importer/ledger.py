"""What a site already holds of a file, and so where its import continues. No I/O.

The site counts rows by source, and commits a checkpoint with each write. A file's source is named
after its first row, so it is found again after it has grown or moved. Files that share a first row
take successive slots. A second source, named after the path, points to the slot last begun from
there, so that a file is still recognised when its first row was edited.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import orjson
from pydantic import BaseModel, ValidationError

from narrows.formats.rows.cells import Notes
from narrows.importer.fingerprint import Fingerprint
from narrows.importer.summary import Summary
from narrows.model.errors import Conflict

_HOUR_FLAGS = ("--repeated-hour", "--skipped-hour")


class Checkpoint(BaseModel, frozen=True):
    """The first `rows` rows of a file are stored."""

    slot: str
    path: str
    """The source name of the path that they were last read from."""
    rows: int
    digest: str
    marks: str
    before_last: str | None = None
    """The digest without the last row, if that row had no line end."""
    first_us: int
    span_us: tuple[int, int]
    flags: dict[str, int] | None = None
    """Those that the rows were read with, if known."""


@dataclass(frozen=True)
class Source:
    name: str
    offset: int = 0
    checkpoint: Checkpoint | None = None

    @classmethod
    def parse(cls, name: str, offset: int, checkpoint: str) -> Self:
        try:
            return cls(name, offset, Checkpoint.model_validate_json(checkpoint) if offset else None)
        except ValidationError:
            raise Conflict(
                "The site has a record of this file that this version of narrows cannot read. "
                "Import it with the version that began it."
            ) from None


@dataclass(frozen=True)
class History:
    """The sources that bear on one file."""

    path: Source
    slots: Sequence[Source]
    """Those with the file's first row. The last one is free."""
    pointed_at: Source | None
    """The slot that `path` points to."""

    def checkpoints(self) -> list[Checkpoint]:
        found = {slot.name: slot.checkpoint for slot in (self.pointed_at, *self.slots) if slot}
        # The path's own write is the latest if the import was stopped right after it.
        if begun := self.path.checkpoint:
            booked = found.get(begun.slot)
            if booked is None or (booked.rows < begun.rows):
                found[begun.slot] = begun
        return [checkpoint for checkpoint in found.values() if checkpoint]

    def latest(self) -> Checkpoint | None:
        """That of the file last imported from this path."""
        mine = {point.slot: point for point in self.checkpoints() if point.path == self.path.name}
        alike = [mine.pop(slot.name) for slot in self.slots if slot.name in mine]
        # What is left has another first row, and the path points to it. Only a file of one row,
        # which has none to spare for the path's source, can have come after it.
        if alike and (not mine or alike[-1].rows == 1):
            return alike[-1]
        return next(iter(mine.values()), None)

    def row_counts(self) -> set[int]:
        """Where `resume` needs the file's digest."""
        return {point.rows - back for point in self.checkpoints() for back in (0, 1)}


@dataclass(frozen=True)
class Resume:
    slot: Source
    stored_rows: int = 0


def source_name(kind: str, *parts: object) -> str:
    digest = hashlib.sha256(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS)).hexdigest()
    return f"import/{kind}/{digest[:32]}"


def resume(
    history: History,
    file: Fingerprint,
    summary: Summary,
    notes: Notes,
    *,
    overwrites: bool,
    as_new: bool,
) -> Resume:
    """Raises Conflict where importing the file might store rows twice.

    `overwrites` says that the stream's identity makes writing a row again harmless.
    """
    slots = {slot.name: slot for slot in history.slots}
    alike = [point for point in history.checkpoints() if point.slot in slots]
    latest = history.latest()
    fresh = Resume(history.slots[-1])

    if latest and latest in alike and (kept := _rows_kept(latest, file, summary, notes)):
        return Resume(slots[latest.slot], kept)
    if as_new:
        return fresh
    if latest and (latest in alike or _overlap(latest, summary)):
        if not overwrites and "--skipped-hour" in _new_flags(latest, summary):
            raise Conflict(
                f"{latest.rows:,} rows of the file were imported with another --skipped-hour, so "
                "importing it would store rows twice. Give the same one, or a new stream."
            )
        if not overwrites:
            raise Conflict(
                f"The file has changed, other than by growing, since {latest.rows:,} of its rows "
                "were imported, so importing it would store rows twice. Import it into a new "
                "stream or, if these are other readings, give --as-new."
            )
        notes.warn("The file has changed since it was imported, so all its rows are written again.")
        return fresh
    for point in sorted(alike, key=lambda point: -point.rows):
        if kept := _rows_kept(point, file, summary, notes):
            if point.path != history.path.name:
                notes.decide(
                    f"The first {kept:,} rows were imported from another path. "
                    "If they are other readings, give a --tag or --as-new."
                )
            return Resume(slots[point.slot], kept)
    for point in alike:
        if point.rows > file.rows and point.marks.startswith(file.marks):
            raise Conflict(
                f"The file looks like an earlier, shorter copy of one whose {point.rows:,} rows "
                "are imported. If these are other readings, give a --tag or --as-new."
            )
    if alike:
        notes.warn(
            "The file starts like one imported from another path, but then differs. "
            "It is taken as another file, and all its rows are added."
        )
    return fresh


def _rows_kept(point: Checkpoint, file: Fingerprint, summary: Summary, notes: Notes) -> int:
    """How many of the file's rows the checkpoint vouches for."""
    if file.at.get(point.rows) == point.digest:
        kept = point.rows
    elif file.rows >= point.rows and file.at.get(point.rows - 1, "") == point.before_last:
        kept = point.rows - 1
        notes.warn(
            f"Row {point.rows:,} was half written when it was imported, and is now added whole. "
            "Under the append identity the cut one stays too. Give --last-line hold for this file."
        )
    else:
        return 0
    if point.first_us != summary.first_us and not summary.stamped:
        notes.warn(
            "The rows imported earlier were given other times than these flags would give them, "
            "and keep those. To correct them, import the file into a new stream."
        )
    if changed := _new_flags(point, summary):
        notes.warn(
            f"The new {' and '.join(changed)} {'has' if len(changed) == 1 else 'have'} no effect "
            "on the rows imported earlier, which stay as they were read. To correct them, import "
            "the file into a new stream."
        )
    return kept


def _new_flags(point: Checkpoint, summary: Summary) -> list[str]:
    """Those that might have read the stored rows differently."""
    before = summary.flags if point.flags is None else point.flags
    # Rows that were imported without one of these had no time that needs it.
    before = {flag: summary.flags.get(flag, 0) for flag in _HOUR_FLAGS} | before
    return [flag for flag, value in summary.flags.items() if before.get(flag) != value]


def _overlap(point: Checkpoint, summary: Summary) -> bool:
    """A rotated log starts where the one before it ended; an edited one covers the same time."""
    span = (summary.earliest_us, summary.latest_us)
    return span == point.span_us or (span[0] < point.span_us[1] and span[1] > point.span_us[0])
