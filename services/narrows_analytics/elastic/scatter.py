"""A task's side: sends a batch to a box's workers in slices, and puts the answers in order."""

import math
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import NamedTuple

import pyarrow as pa

from narrows.formats.ipc import pack, unpack
from narrows.formats.parts import split_parts
from narrows.model.errors import NarrowsError
from narrows_analytics.elastic.wire import MAX_MESSAGE_BYTES, Advice, Crashed, Slice, Usage
from narrows_analytics.engine.errands import Errands

STRIKES = 3
"""A row is at fault once so many workers have ended with it alone in hand."""

# A short slice lets a new worker join in and an old one leave soon. A long one saves round trips.
_LEAST_S, _MOST_S = 0.025, 0.5
_FIRST_ROWS, _GROWTH, _SLICE_BYTES = 8, 4, 2**19
# Each step of the search for a row costs a worker, so it takes few steps with many parts.
_PARTS = 32
_TOO_LARGE = f"It, or what the operator adds, is past a worker's {MAX_MESSAGE_BYTES} bytes."


class Outcome(NamedTuple):
    added: pa.Table
    """For the rows that are not at fault."""
    faults: dict[int, str]
    """By the number of a row, the reason."""


class _Span(NamedTuple):
    first: int
    rows: int
    strikes: int = 0

    def parts(self) -> list["_Span"]:
        size, end = math.ceil(self.rows / _PARTS), self.first + self.rows
        return [_Span(at, min(size, end - at)) for at in range(self.first, end, size)]


class Scatter:
    def __init__(self, errands: Errands, box: str, task: int, adds: pa.Schema) -> None:
        self.advice = Advice(workers=1, is_spared=True)
        """As of the last answer."""
        self.stalls = 0
        """How often it has waited for a worker to start, or lost one."""
        self._errands, self._box, self._task, self._adds = errands, box, task, adds
        self._row_s, self._timed_rows = 0.0, _FIRST_ROWS // _GROWTH
        self._begin()

    def __call__(self, given: pa.Table, epoch: float, following: int = 0) -> Outcome:
        """Blocks until each row has been answered, or is known to be at fault."""
        sent, waiting = 0, dict[Future[bytes], _Span]()
        while sent < len(given) or self._again or waiting:
            while len(waiting) < 2 * self.advice.workers + 2 and (self._again or sent < len(given)):
                if is_again := bool(self._again):
                    span = self._again.popleft()
                else:
                    span = _Span(sent, min(self._size(given), len(given) - sent))
                    sent += span.rows
                if len(content := pack(given.slice(span.first, span.rows))) > MAX_MESSAGE_BYTES:
                    self._fail(span, _TOO_LARGE)
                    continue
                behind = following + len(given) - sent + sum(one.rows for one in self._again)
                head = Slice(
                    task=self._task, epoch=epoch, rows=span.rows, behind=behind, is_again=is_again
                )
                waiting[self._errands.submit(self._box, head.before(content))] = span
            for future in wait(waiting, return_when=FIRST_COMPLETED).done:
                self._take(waiting.pop(future), future)
        made = [self._adds.empty_table(), *(self._made[first] for first in sorted(self._made))]
        outcome = Outcome(pa.concat_tables(made).combine_chunks(), self._faults)
        self._begin()
        return outcome

    def _begin(self) -> None:
        self._again, self._made = deque[_Span](), dict[int, pa.Table]()
        self._faults: dict[int, str] = {}

    def _size(self, given: pa.Table) -> int:
        """So that each worker gets as many slices, and none waits for the others at the end."""
        row_s, row_bytes = max(self._row_s, 1e-9), max(1, given.nbytes) / len(given)
        most = max(1, min(_MOST_S / row_s, _GROWTH * self._timed_rows, _SLICE_BYTES / row_bytes))
        share = len(given) / self.advice.workers
        return math.ceil(max(share / math.ceil(share / most), min(most, _LEAST_S / row_s)))

    def _take(self, span: _Span, future: Future[bytes]) -> None:
        try:
            advice, answer = split_parts(future.result())
        except Crashed as error:
            self.stalls += 1
            if span.rows == 1 and span.strikes + 1 < STRIKES:
                self._again.append(span._replace(strikes=span.strikes + 1))
            else:
                self._fail(span, f"{STRIKES} workers have crashed on it. {error.detail}")
            return
        self.advice = Advice.model_validate_json(advice)
        self.stalls += self.advice.had_none
        head, *parts = split_parts(answer)
        if (usage := Usage.model_validate_json(head)).is_too_large:
            self._fail(span, _TOO_LARGE)
            return
        self._made[span.first], faults = self._checked(span, parts)
        self._faults |= {span.first + number: reason for number, reason in faults.items()}
        # In a small slice, what any call costs would be taken for the cost of its rows.
        if span.rows >= self._timed_rows or usage.busy_s > _MOST_S:
            self._timed_rows = span.rows
        weight = min(1, span.rows / self._timed_rows)
        self._row_s += weight * (usage.busy_s / span.rows - self._row_s)

    def _fail(self, span: _Span, reason: str) -> None:
        if span.rows == 1:
            self._faults[span.first] = reason
        else:
            self._again += span.parts()

    def _checked(self, span: _Span, parts: list[bytes]) -> Outcome:
        """An image may be of any make."""
        try:
            added, listed = map(unpack, parts)
            added.validate(full=True)
            listed.validate(full=True)
            faults = dict(zip(listed["row"].to_pylist(), listed["reason"].to_pylist(), strict=True))
            is_whole = not added.num_columns or len(added) + len(faults) == span.rows
            if is_whole and all(0 <= number < span.rows for number in faults):
                return Outcome(added.cast(self._adds), faults)
        except (pa.ArrowException, OSError, KeyError, TypeError, ValueError):
            pass
        raise NarrowsError(
            f"boxes.{self._box}: A worker's answer does not fit its rows. Build its image on this "
            "version of narrows."
        )
