import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from narrows.model.batch import TIME_TYPE, Batch
from narrows.model.errors import BadInput
from narrows.runtime.settings import Settings
from narrows_datastore.storage.commit import Write
from narrows_datastore.storage.feed import changes
from narrows_datastore.storage.sealer import Sealer
from narrows_datastore.storage.store import Store


class Box:
    """A store that can be reopened as after a crash. Times are given as microseconds."""

    def __init__(self, folder, **settings):
        folder.mkdir(exist_ok=True)
        self.folder, self.now, self.store = folder, 1000.0, None
        self.reopen(**settings)

    def reopen(self, **settings):
        self.close()
        self.running_s = 0.0
        settings = Settings(site="a", data=self.folder, **settings)
        self.store = Store(self.folder, settings, lambda: self.now, lambda: self.running_s)
        self.sealer = Sealer(self.store)

    def close(self):
        if self.store:
            self.store.close()
            self.store = None

    @property
    def stream(self):
        return self.store.streams["s"]

    def request(self, columns, *, stream="s", tags=(), **options):
        rows = len(next(iter(columns.values())))
        table = pa.table({**columns, "time": pa.array(columns.get("time", [0] * rows), TIME_TYPE)})
        return Write(Batch(stream, table, tags), **options)

    def write(self, columns, **options):
        (outcome,) = self.store.commit([self.request(columns, **options)])
        if isinstance(outcome, BadInput):
            raise outcome
        return outcome

    def feed(self, after=None, limit=10**6):
        table, position = changes(self.stream, self.store.files, after, limit)
        return _rows(table), position

    def values(self, name="v"):
        return [row.get(name) for row in self.feed()[0]] if self.store.streams else []

    def rows_in_files(self):
        """As any Parquet reader sees them."""
        paths = [self.store.files.folder / p.file for p in self.stream.partitions]
        return [_rows(pq.read_table(path)) for path in paths]


def _rows(table):
    table = table.set_column(0, "time", table["time"].cast(pa.int64()))
    return [{k: v for k, v in row.items() if v is not None} for row in table.to_pylist()]


@pytest.fixture
def make_box(tmp_path):
    boxes = []

    def make(name="box", **settings):
        boxes.append(Box(tmp_path / name, **settings))
        return boxes[-1]

    yield make
    for box in boxes:
        box.close()


@pytest.fixture
def box(make_box):
    return make_box()
