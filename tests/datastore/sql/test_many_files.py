"""A query over a long history."""

import pickle
from dataclasses import replace

import pytest

from narrows_datastore.jobs import FileSource
from narrows_datastore.sql import sources
from narrows_datastore.storage.partition import Partition


@pytest.mark.parametrize("at_once", [1, 1000])
def test_files_give_one_answer_in_any_number_of_scans(sites, oracle, monkeypatch, at_once):
    monkeypatch.setattr(sources, "_FILES_AT_ONCE", at_once)
    sql = "SELECT _site, count(*), min(time) FROM events GROUP BY 1"
    oracle.check(sql, sites.query(sql))
    files = [FileSource("cloud", one) for one in sites.store.streams["cloud/events"].partitions]
    assert [len(group) for group in sources.read_together(files[:1] * 3)] == (
        [3] if at_once > 3 else [1, 1, 1]
    )


def test_a_worker_gets_each_file_without_its_statistics(sites):
    text = next(iter(sites.store.streams["cloud/events"].partitions)).model_dump_json()
    read = Partition.model_validate_json
    files = [FileSource("cloud", read(text), piece=n, rollup=read(text)) for n in range(100)]
    sent = pickle.dumps(files)
    assert len(sent) < 300 * len(files) < len(text) * len(files)

    whole = read(text)
    contents = whole.contents.model_copy(update={"extremes": {}, "sizes": ()})
    lean = whole.model_copy(update={"contents": contents})
    assert pickle.loads(sent) == [replace(one, partition=lean, rollup=lean) for one in files]
