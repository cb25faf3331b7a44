import gzip

import pyarrow as pa
import pytest

from narrows.importer import read_file
from narrows.model.batch import Batch
from narrows.model.errors import Unavailable
from narrows_datastore.replication import forwarding
from narrows_datastore.replication.forwarding import ROUND_S, Forwarding
from narrows_datastore.storage.commit import Write
from narrows_loadgen.plant import TAGS, Plant, line_protocol


def write(box, table, stream="s", tags=TAGS):
    box.store.commit([Write(Batch(stream, table, tags))])


def shown(collector):
    (family,) = collector.collect()
    assert family.samples[0].name == "narrows_forwarding_bytes_total"
    return family.samples[0].value


def next_round(box, collector):
    box.now += ROUND_S
    collector.count()
    return shown(collector)


def gzipped(tables, stream="s", tags=TAGS):
    """Every row, in batches of 5,000 lines."""
    rows = pa.concat_tables(tables, promote_options="permissive")
    batches = (rows[start : start + 5000] for start in range(0, len(rows), 5000))
    return sum(len(gzip.compress(line_protocol(stream, batch, tags), 6)) for batch in batches)


@pytest.mark.parametrize("machines, seconds", [(10, 30), (200, 10), (200, 50)])
def test_the_estimate_is_near_gzipping_everything(box, machines, seconds):
    plant, collector, written = Plant(machines), Forwarding(box.store), []
    for step in range(30):
        written.append(plant.advance(seconds))
        write(box, written[-1])
        if step % 4 == 3:
            box.sealer.flush("s")
            box.sealer.compact("s")
        if step % 3 == 2:
            next_round(box, collector)
    assert shown(collector) == pytest.approx(gzipped(written), rel=0.03)


def test_the_estimate_on_skab(box, public_data):
    collector, written = Forwarding(box.store), []
    for path in sorted((public_data / "sensors/skab").rglob("*.csv*")):
        for batch in read_file(path):
            written.append(batch.table)
            write(box, batch.table, tags=())
        next_round(box, collector)
    assert shown(collector) == pytest.approx(gzipped(written, tags=()), rel=0.03)


def test_each_row_counts_once_across_sealing_and_restarts(box):
    plant, collector = Plant(50), Forwarding(box.store)
    write(box, plant.advance(100))
    first = next_round(box, collector)
    write(box, plant.advance(10))
    box.sealer.flush("s")
    write(box, plant.advance(10))
    box.reopen()
    collector = Forwarding(box.store)
    assert shown(collector) == first
    second = next_round(box, collector)
    assert second == pytest.approx(1.2 * first, abs=2)
    box.sealer.flush("s")
    box.reopen()
    assert next_round(box, Forwarding(box.store)) == second


def test_what_cannot_be_saved_is_not_shown_until_it_is(box, monkeypatch):
    def refuse():
        raise Unavailable("The disk is full.")

    collector, rows = Forwarding(box.store), Plant(5).advance(10)
    write(box, rows)
    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(box.store.catalog, "transaction", refuse)
        next_round(box, collector)
    assert shown(collector) == 0
    assert next_round(box, collector) == gzipped([rows])


def test_a_round_gzips_a_bounded_sample_and_other_streams_wait(box, monkeypatch):
    sizes = []
    monkeypatch.setattr(forwarding, "gzipped_size", lambda lines: sizes.append(len(lines)) or 100)
    collector = Forwarding(box.store)
    write(box, Plant(1).advance(200).append_column("note", pa.array(["x" * 50_000] * 200)))
    for number in range(20):
        write(box, Plant(1).advance(1), f"small-{number}")
    first = next_round(box, collector)
    collector.count()
    assert len(sizes) == 16
    assert max(sizes) < 400_000
    assert next_round(box, collector) == first + 5 * 100


def test_a_damaged_partition_holds_up_no_other_stream(box):
    collector, rows = Forwarding(box.store), Plant(5).advance(10)
    write(box, rows)
    write(box, rows, "other")
    box.sealer.flush("s")
    (box.store.files.folder / box.stream.partitions[0].file).write_bytes(b"damaged")
    assert next_round(box, collector) == gzipped([rows], "other")
