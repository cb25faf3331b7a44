"""Reads what a job reports, and commits it to the journal a checkpoint at a time."""

import asyncio
import base64
import struct
import time
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from narrows.algorithms.pipelines.progress import Progress
from narrows.model.errors import NarrowsError, TooCostly
from narrows.model.pipelines import KEPT
from narrows_analytics.entries import addressed, entries_of, letter
from narrows_analytics.flink import wire
from narrows_analytics.flink.job import Job
from narrows_analytics.flink.marks import Mark
from narrows_analytics.journal import Journal
from narrows_analytics.messages import Design, Entry, SavedBox, SavedTask, State

if TYPE_CHECKING:
    from narrows.backends.bus.kafka_lanes import Lanes

JOB = "(flink)"
"""Stands in the journal's state where a box's place does. Its shape is the job's id."""

_SAVE_EVERY_S = 60
_LETTER = pa.schema(
    {"place": pa.string(), "reason": pa.string(), "rows": pa.int64(), "row": pa.string()}
)
_OUT_OF_STEP = (
    "Results from Flink may be missing or repeated here. Its job was down for longer than Kafka "
    "keeps a transaction, or was started from another checkpoint than its last."
)


class Receipt(NamedTuple):
    """For all up to a checkpoint."""

    session: int
    mark: Mark | None
    """None while the job has had no page."""
    figures: Sequence[dict[str, Any]]


def standing(job: Job, offset: int = 0, receipts: int = 0) -> SavedBox:
    values = {"offset": offset, "receipts": receipts}
    return SavedBox(shape=job.id, tasks=[SavedTask(progress=Progress(), values=values)])


async def committed(
    lanes: "Lanes", job: Job, journal: Journal, design: Design, max_bytes: int
) -> AsyncIterator[Receipt]:
    """Results commit with the sources' places and the topic's offset, so each counts once."""
    saved, saved_at = journal.book.state.boxes[JOB].tasks[0].values, time.monotonic()
    count, entries, figures = saved["receipts"], list[Entry](), list[dict[str, Any]]()
    held = 0
    async for offsets, messages in lanes.follow(job.results, saved["offset"]):
        for offset, (header, found) in zip(
            offsets, await asyncio.to_thread(_decoded, messages, design), strict=True
        ):
            entries += found
            figures += [header] if "task" in header else []
            if (held := held + sum(len(one.content) for one in found)) > max_bytes:
                raise TooCostly(
                    f"The results of one checkpoint are past the limit of {max_bytes} bytes. Raise "
                    "pipeline_memory_bytes."
                )
            if "mark" not in header:
                continue
            mark = Mark.model_validate_json(header["mark"]) if header["mark"] else None
            if mark and header["number"] != count + 1:
                entries += letter(design.name, "runner", _OUT_OF_STEP)
            book, count = journal.book, header["number"]
            # The mark may be of an earlier version of the pipeline, with other sources.
            theirs = mark.places if mark else {}
            places = {
                name: theirs[name] if name in theirs and theirs[name].stream == own.stream else own
                for name, own in book.places.items()
            }
            if entries or places != book.places or time.monotonic() - saved_at > _SAVE_EVERY_S:
                boxes = (mark or book.state).boxes | {JOB: standing(job, offset + 1, count)}
                await journal.commit(entries, places, State(boxes=boxes))
                saved_at = time.monotonic()
            yield Receipt(header["session"], mark, figures)
            entries, figures, held = [], [], 0


def _decoded(messages: Sequence[bytes], design: Design) -> list[tuple[dict[str, Any], list[Entry]]]:
    try:
        return [
            (header, _entries(header, block, design))
            for header, block in map(wire.opened, messages)
        ]
    except (KeyError, TypeError, ValueError, struct.error) as error:
        raise NarrowsError(
            "Its topic of results has a record that is not from its job. Delete the topic, and "
            "keep other programs from writing it."
        ) from error


def _entries(header: dict[str, Any], block: memoryview, design: Design) -> list[Entry]:
    if "letters" in header:
        return addressed(wire.table_of(block, _LETTER), design)
    if "output" not in header:
        return []
    logged = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(header["schema"])))
    rows = wire.table_of(block, wire.in_sent_order(logged)).select(logged.names)
    if not header["sheds"] and pc.all(pc.equal(rows[KEPT], 1)).as_py():
        rows = rows.drop_columns([KEPT])
    return list(entries_of(header["output"], rows))
