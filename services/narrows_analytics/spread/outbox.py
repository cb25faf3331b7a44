"""Answers a parent that pulls a pipeline's notes. They are kept until its next pull passes them."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from narrows.algorithms.placement.instances import box_of
from narrows.model.boxes import has_state
from narrows.model.pipelines import Pipeline
from narrows_analytics.journal import LINK, Journal, Mark
from narrows_analytics.spread.notes import UP, Note, Recut, Rows, next_note
from narrows_analytics.spread.wire import Given, Pull, Standing

_ANSWER_BYTES, _ANSWER_NOTES = 4 * 2**20, 5000
# How long word of the time alone may wait, if any window needs it, and otherwise.
_PROGRESS_S, _IDLE_PROGRESS_S = 5, 300


class Giver(Protocol):
    journal: Journal

    @property
    def pipeline(self) -> Pipeline: ...

    def standing(self) -> tuple[Standing, str | None]: ...

    def introduction(self) -> Note:
        """For a parent that knows nothing of this site's cut."""

    async def cleared(self, notes: Sequence[Note]) -> list[Note]:
        """Those that may leave the site."""


async def give(giver: Giver, pull: Pull) -> tuple[Given, list[Note]]:
    journal, is_known = giver.journal, pull.log == giver.journal.book.identity
    # A parent that knows nothing of the log lacks whatever another has taken from it.
    gap = not await _acknowledge(journal, pull.after if is_known else Mark())
    mark, notes = journal.cursors[UP][LINK], list[Note]()
    first, until = mark, time.time() + pull.wait_s
    waiting = _Waiting(giver.pipeline)

    def has_news() -> bool:
        return giver.standing()[0] != pull.knows or journal.is_closed

    while True:
        is_full = mark.upto - first.upto >= _ANSWER_BYTES or len(notes) >= _ANSWER_NOTES
        if not is_full and (entry := await next_note(journal, UP, mark)):
            mark = entry[0]
            notes.append(entry[1])
            waiting.add(entry[1])
            continue
        left_s = min(until, waiting.due_at) - time.time()
        if is_full or gap or not is_known or left_s <= 0 or has_news():
            break
        await journal.changed.until(lambda m=mark: journal.end(UP) != m or has_news(), left_s)  # type: ignore[misc]

    standing, fault = giver.standing()
    if (gap or not is_known) and not (notes and isinstance(notes[0].head, Recut)):
        notes.insert(0, giver.introduction())
    return Given(
        log=None if is_known else journal.book.identity,
        upto=mark if notes else None,
        standing="behind" if standing == "live" and is_full else standing,
        fault=fault,
        gap=gap,
    ), await giver.cleared(notes)


class _Waiting:
    """When the notes that have gathered are due."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.due_at = math.inf
        self._boxes, self._rows = pipeline.boxes, Counter[str]()
        self._timed = {
            name for box in self._boxes.values() if has_state(box) for name in box.inputs
        }
        for name in reversed(pipeline.in_order()):
            self._timed.update(self._boxes[name].inputs if name in self._timed else ())

    def add(self, note: Note) -> None:
        head = note.head
        if not (isinstance(head, Rows) and (box := self._boxes.get(name := box_of(head.instance)))):
            self.due_at = 0
            return
        self._rows[head.instance] += head.count
        wait_s = box.transfer.every
        if not head.count:
            wait_s = max(wait_s, _PROGRESS_S if name in self._timed else _IDLE_PROGRESS_S)
        elif self._rows[head.instance] >= (box.transfer.rows or math.inf):
            wait_s = 0
        self.due_at = min(self.due_at, min(head.at, time.time()) + wait_s)


async def _acknowledge(journal: Journal, after: Mark) -> bool:
    """False if either site has been restored, so that the log has no such place."""
    if after == (taken := journal.cursors[UP][LINK]):
        return True
    if after.number <= taken.number or after != await journal.mark(UP, after.number):
        return False
    journal.advance(UP, LINK, after)
    return True
