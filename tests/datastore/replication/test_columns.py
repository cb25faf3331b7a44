"""Fields that cross the link apart come together on the rows that they were written with."""

import random

import pyarrow as pa
import pytest

from narrows.formats.wire import decode_table, encode_table
from narrows.model.batch import TIME_TYPE
from narrows.model.coverage import Coverage, Lack, Ranges
from narrows_datastore.replication.columns import Misaligned, Parcel, parcel, widened
from narrows_datastore.replication.ledger import Ledger
from narrows_datastore.replication.replica import make_schema
from narrows_datastore.storage import partition
from narrows_datastore.storage.catalog import Catalog
from narrows_datastore.storage.tables import concat

TAGS = ["m", "Line"]
TYPES = {"time": TIME_TYPE, "_seq": pa.int64(), "m": pa.string(), "Line": pa.string()}
TYPES |= {"a": pa.int64(), "B": pa.int64()}


def commits(seed):
    """Few distinct keys, so many rows tie. Each row's `B` is minus its `a`."""
    pick, made = random.Random(seed), []
    for seq in range(1, 6):
        rows = [
            {"time": pick.randrange(3), "_seq": seq, "m": pick.choice(["x", "y", "", None])}
            | {"Line": pick.choice(["p", None]) if seq > 3 else None, "a": n, "B": -n}
            for n in range(100 * seq, 100 * seq + pick.randint(1, 40))
        ]
        made.append(pa.Table.from_pylist(rows, pa.schema(TYPES)))
    return made


def stored(tables, tags=TAGS):
    schema = make_schema("s", "append", tags, [("a", "BIGINT"), ("B", "BIGINT")])
    _, content = partition.encode(schema, concat(schema, tables))
    return partition.decode(pa.BufferReader(content))


def sent(rows, fields, *, bare):
    one = parcel(rows, TAGS, fields, bare=bare)
    return Parcel(decode_table(encode_table(one.rows)), one.widens)


@pytest.mark.parametrize("seed", range(20))
def test_a_field_finds_its_rows_however_each_end_has_merged_its_files(seed):
    written = commits(seed)
    copies = [sent(stored([one]), {"a"}, bare=True).rows for one in written]
    assert all("B" not in copy.column_names for copy in copies)
    random.Random(seed).shuffle(copies)

    more = sent(stored(written), {"b"}, bare=False)
    assert more.rows.column_names == ["B"]
    whole = widened(stored(copies, TAGS[::-1]), TAGS, more).select(list(TYPES))
    assert whole.cast(pa.schema(TYPES)).sort_by("a") == pa.concat_tables(written)


def test_fields_of_other_rows_are_refused():
    written = commits(1)
    more = sent(stored(written), {"b"}, bare=False)
    renamed = written[0].set_column(2, "m", pa.array(["z"] * len(written[0])))
    for held in (written[1:], [renamed, *written[1:]]):
        with pytest.raises(Misaligned):
            widened(stored(held), TAGS, more)


def test_the_ledger_shares_bytes_among_fields_and_forgets_those_that_are_copied(tmp_path):
    catalog, both = Catalog(tmp_path / "c", exists=False), Ranges([(1, 9)])
    ledger, a, b = Ledger(catalog), frozenset("a"), frozenset("b")
    ledger.charge("s", {(1, a | b): 100, (1, a): 10, (1, frozenset()): 1, (5, b): 1000})
    assert [ledger.shipped("s").of(both, fields) for fields in (a, b, None)] == [61, 1051, 1111]

    first = Ranges([(1, 4)])
    ledger.settle("s", Coverage(ranges=first, lacks=(Lack(fields=("b",), ranges=first),)))
    ledger.save()
    assert [Ledger(catalog).shipped("s").of(both, fields) for fields in (a, b)] == [0, 1050]
    catalog.close()
