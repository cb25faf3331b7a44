import numpy as np
import pyarrow as pa
import pytest

from narrows.model.batch import TIME_TYPE, Batch
from narrows.runtime.settings import Settings
from narrows_datastore.storage.commit import Write
from narrows_datastore.storage.feed import changes
from narrows_datastore.storage.store import Store
from narrows_datastore.triggers.paging import Pager


@pytest.mark.parametrize("identity", ["series", "append"])
def test_a_page_is_what_the_whole_head_would_give(tmp_path, identity):
    store, random = Store(tmp_path, Settings(site="a", data=tmp_path)), np.random.default_rng(0)
    pager, position = Pager(store.files), None
    for number in range(80):
        times = number - random.choice([0, 1, 30], 3, p=[0.7, 0.2, 0.1])
        columns = {"m": random.choice(["a", "b"], 3), random.choice(["v", "w"]): times % 2}
        rows = pa.table({"time": pa.array(times, TIME_TYPE), **columns})
        store.commit([Write(Batch("s", rows, ("m",)), identity)])
        if random.random() < 0.6:
            expected, reached = changes(store.streams["s"], store.files, position, 1000)
            found, position = pager.after(store.streams["s"], position)
            assert (present(found), position) == (present(expected.drop_columns("_seq")), reached)
    store.close()


def present(table):
    return [{k: v for k, v in row.items() if v is not None} for row in table.to_pylist()]
