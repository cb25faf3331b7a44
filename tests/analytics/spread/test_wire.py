"""Notes as they cross a link, and the time of the lanes that they tell of."""

import random

import numpy as np
import pyarrow as pa
import pytest

from narrows.algorithms.pipelines.progress import Progress, merged
from narrows.algorithms.placement.cuts import Claim
from narrows.formats.ipc import pack, unpack
from narrows.model.errors import NarrowsError, TooCostly
from narrows_analytics.engine.batch import CARRIED, as_log
from narrows_analytics.messages import ID
from narrows_analytics.spread.notes import Note, Recut, Rows
from narrows_analytics.spread.wire import Given, decoded, encoded

SCHEMA = CARRIED.append(pa.field("v", pa.int64()))


def rows(ids, values):
    ids = np.array(ids, np.uint64)
    return pa.table([ids.astype(np.int64) % 3, ids, np.ones(len(ids)), values], schema=SCHEMA)


def note(instance, retracted, table):
    log = as_log(rows(retracted, [0] * len(retracted)).select(["time", ID]), table)
    return Note(Rows(instance=instance, count=len(log)), [pack(log)])


def replayed(notes):
    """What is left of rows that were there before, and of those that came."""
    held = {name: [(id_, -1) for id_ in range(8)] for name in "ab"}
    for head, tables in notes:
        if isinstance(head, Recut):
            held["at the cut"] = {name: sorted(held[name]) for name in "ab"}
        for row in unpack(tables[0]).to_pylist() if tables else ():
            some = held[head.instance]
            if row["_change"] < 0:
                some[:] = [one for one in some if one[0] != row[ID]]
            else:
                some.append((row[ID], row["v"]))
    return held | {name: sorted(held[name]) for name in "ab"}


def test_gathering_notes_changes_nothing_that_they_add_up_to():
    for seed in range(100):
        chance, notes = random.Random(seed), [Note(Recut(claim=Claim()))]
        for _ in range(chance.randint(1, 8)):
            ids = chance.choices(range(8), k=chance.randint(1, 4))
            table = rows(ids, chance.choices(range(1000), k=len(ids)))
            retracted = chance.sample(range(8), chance.randint(0, 4))
            notes.insert(chance.randint(0, len(notes)), note(chance.choice("ab"), retracted, table))
        _, arrived = decoded(Given, encoded(Given(), notes), 2**20)
        assert replayed(arrived) == replayed(notes), seed
        assert len(arrived) <= 5


def test_a_message_that_is_cut_short_or_damaged_is_refused():
    whole = encoded(Given(), [note("a", [1], rows([1, 2], [5, 6]))])
    for content in (b"", whole[:-1], whole[: whole.index(b"}]}") + 3], b"\x02\0\0\0[]"):
        with pytest.raises(NarrowsError):
            decoded(Given, content, 2**20)


@pytest.mark.parametrize("values", [[0] * 10_000, ["x" * 800] * 100], ids=["numbers", "text"])
def test_a_message_may_unpack_to_a_pipelines_memory_over_all_of_its_tables(values):
    table = pack(pa.table({"v": values}), "lz4")
    message = encoded(Given(), [Note(Rows(instance=name), [table]) for name in "abc"])
    assert len(message) < 1000
    assert [one.head.count for one in decoded(Given, message, 3 * 81_000)[1]] == [len(values)] * 3
    with pytest.raises(TooCostly, match="Raise pipeline_memory_bytes"):
        decoded(Given, message, 2 * 81_000)


def test_a_lane_that_is_away_holds_the_horizon_and_not_the_watermark():
    live, idle = Progress(100, 90), Progress(20, 10, idle=True)
    assert merged(Progress(), [live, idle]) == Progress(100, 90)
    assert merged(Progress(), [live, idle._replace(away=True)]) == Progress(100, 10, away=True)
