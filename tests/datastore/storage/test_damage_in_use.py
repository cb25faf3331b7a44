"""Partitions that go bad after they have been verified."""

import os
from contextlib import closing

import pytest

from narrows.model.errors import Unavailable
from narrows_datastore.fragment import Fragment
from narrows_datastore.jobs import FileSource, Input, RunFragment
from narrows_datastore.storage.files import VERIFIED_FOR_S, DamagedFile
from narrows_datastore.workers import Workers


def verified(box, values):
    box.write({"v": values})
    box.sealer.flush("s")
    partition = box.stream.partitions[-1]
    box.store.files.verify(partition)
    return partition, box.store.files.folder / partition.file


@pytest.mark.parametrize("how", ["readable", "unreadable", "gone"])
async def test_a_job_whose_file_changed_after_it_was_verified_gives_no_result(box, how):
    (partition, path), (_, other) = verified(box, [1, 2]), verified(box, [3, 4])
    job = RunFragment(
        Input(Fragment(stream="s", columns={"v": "BIGINT"}), (FileSource("a", partition),)), 10**6
    )
    with closing(Workers(box.folder, box.store.settings, box.store.files)) as workers:
        await workers.run(job)
        path.unlink()
        if how != "gone":
            path.write_bytes(other.read_bytes() if how == "readable" else b"PAR1")
        with pytest.raises(Unavailable, match=f"{partition.file} changed while"):
            await workers.run(job)


@pytest.mark.parametrize("once", ["an hour has passed", "something else has found it"])
def test_damage_that_leaves_the_time_of_modification_alone_is_refused(box, once):
    partition, path = verified(box, [1, 2])
    before = path.stat()
    path.write_bytes(path.read_bytes()[::-1])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    if once == "an hour has passed":
        box.running_s += VERIFIED_FOR_S + 1
    else:
        with pytest.raises(DamagedFile):
            box.store.files.read(partition)
    with pytest.raises(DamagedFile, match=partition.file):
        box.store.files.verify(partition)
