"""A batch comes back whole and in order, whatever befalls its slices."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from narrows.formats.ipc import pack, unpack
from narrows.formats.parts import split_parts
from narrows.model.errors import NarrowsError
from narrows_analytics.elastic.scatter import STRIKES, Scatter
from narrows_analytics.elastic.wire import MAX_MESSAGE_BYTES, Advice, Crashed, Slice, Usage

ADDS = pa.schema([("twice", pa.int64())])
NO_FAULTS = pa.table({"row": pa.array([], pa.int64()), "reason": pa.array([], pa.string())})


class Errands:
    """Four workers, which crash on the deadly rows, and once on each slice that chance picks."""

    def __init__(self, threads, deadly=(), chance=0.0, lose=0):
        self._threads, self._deadly, self._chance, self._lose = threads, set(deadly), chance, lose
        self._random, self._seen, self.heads = random.Random(1), set(), []

    def submit(self, box, content):
        head, rows = split_parts(content)
        self.heads.append(Slice.model_validate_json(head))
        numbers = tuple(unpack(rows)["n"].to_pylist())
        is_unlucky = numbers not in self._seen and self._random.random() < self._chance
        self._seen.add(numbers)
        return self._threads.submit(self._answer, numbers, is_unlucky)

    def _answer(self, numbers, is_unlucky):
        if is_unlucky or self._deadly.intersection(numbers):
            raise Crashed("It was killed.")
        added = pa.table({"twice": [2 * n for n in numbers[self._lose :]]}, ADDS)
        answer = Usage(busy_s=len(numbers) / 1000, cpu_s=0).before(pack(added), pack(NO_FAULTS))
        return Advice(workers=4, is_spared=False).before(answer)


@pytest.fixture
def threads():
    with ThreadPoolExecutor(4) as pool:
        yield pool


@pytest.mark.parametrize("count", [1, 7, 5000])
def test_only_the_deadly_rows_are_at_fault_and_the_others_keep_their_order(threads, count):
    deadly = {3, 1000, 1001, 4999} & set(range(count))
    errands = Errands(threads, deadly, chance=0.2)
    added, faults = Scatter(errands, "model", 0, ADDS)(pa.table({"n": np.arange(count)}), 0)
    assert added["twice"].to_pylist() == [2 * n for n in range(count) if n not in deadly]
    assert faults == dict.fromkeys(deadly, f"{STRIKES} workers have crashed on it. It was killed.")
    assert sum(head.rows for head in errands.heads if not head.is_again) == count


def test_a_row_that_is_too_large_to_send_is_at_fault_alone(threads):
    rows = pa.table({"n": [0, 1, 2], "text": ["", "x" * MAX_MESSAGE_BYTES, ""]})
    added, faults = Scatter(Errands(threads), "model", 0, ADDS)(rows, 0)
    assert (added["twice"].to_pylist(), list(faults)) == ([0, 4], [1])


def test_an_answer_that_lacks_a_row_stops_the_pipeline(threads):
    with pytest.raises(NarrowsError, match="does not fit its rows"):
        Scatter(Errands(threads, lose=1), "model", 0, ADDS)(pa.table({"n": [1, 2, 3]}), 0)
