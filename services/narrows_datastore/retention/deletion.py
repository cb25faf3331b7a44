"""Deleting a stream, or a range of its time. Every method may block."""

from narrows.model.batch import rfc3339
from narrows.model.coverage import Deletion, Ranges
from narrows.model.errors import Conflict
from narrows.model.names import TIME
from narrows_datastore.replication.exposure import Exposure
from narrows_datastore.storage.aged import MAX_DELETIONS, Aged
from narrows_datastore.storage.partition import Partition
from narrows_datastore.storage.removal import Removal, Remover
from narrows_datastore.storage.sealer import Sealer
from narrows_datastore.storage.store import Store
from narrows_datastore.storage.summary import LAST_TIME
from narrows_datastore.storage.tables import deleted_by, integers

_REWRITTEN_AT_ONCE = 4


class Deleter:
    def __init__(self, store: Store, sealer: Sealer, remover: Remover, exposure: Exposure) -> None:
        self._store = store
        self._sealer = sealer
        self._remover = remover
        self._exposure = exposure

    def delete_stream(self, key: str) -> None:
        self._remover.delete_stream(key)
        self._free()

    def delete_times(self, key: str, first: int, last: int) -> None:
        """Files that go whole go first, which makes room to rewrite the others."""
        store, times = self._store, Ranges([(first, last)])
        store.reserve.draw_on()
        # No other step can replace a file meanwhile, but for the seals of later writes.
        with self._sealer.step():
            self._sealer.flush(key)
            began = store.streams[key].seq
            self._check(key, times)
            deletion, seen = Deletion(began + 1, began, (first, last)), set[str]()
            while True:
                files = (one for one in store.streams[key].files if one.file not in seen)
                met = [one for one in files if _is_met(one, times, began)]
                whole = [one for one in met if _goes_whole(one, deletion)]
                batch = whole or met[:_REWRITTEN_AT_ONCE]
                removal = self._removal(key, batch, deletion, finishes=len(batch) == len(met))
                if self._remover.commit(key, removal):
                    seen.update(one.file for one in (*batch, *removal.rest))
                    self._free()
                    if len(batch) == len(met):
                        return

    def _removal(
        self, key: str, batch: list[Partition], deletion: Deletion, *, finishes: bool
    ) -> Removal:
        stream, times = self._store.streams[key], Ranges([deletion.times])
        heard = self._exposure.version(key)

        def note(aged: Aged, seq: int) -> Aged:
            if not finishes:
                return aged.model_copy(update={"deleted_at": seq})
            some = (*aged.deletions, deletion._replace(seq=seq)) if aged.handed else ()
            some = tuple(d for d in some if d.seq > heard) if len(some) > MAX_DELETIONS else some
            gone = {"expired": aged.expired - times, "unkept": aged.unkept - times}
            return aged.model_copy(update={"deleted_at": seq, "deletions": some, **gone})

        with self._remover.preparing(Removal(aged=note)) as removal:
            for one in batch:
                if not _goes_whole(one, deletion):
                    rows = self._store.files.read(one)
                    self._remover.take(removal, stream, one, rows, deleted_by(deletion, rows))
                else:
                    self._remover.take_whole(removal, one)
        return removal

    def _check(self, key: str, times: Ranges) -> None:
        stream = self._store.streams[key]
        if sum(d.seq > self._exposure.version(key) for d in stream.aged.deletions) >= MAX_DELETIONS:
            raise Conflict(
                f"The parent has yet to make {MAX_DELETIONS} deletions in its archive of this "
                "stream. Try again once it has been in touch."
            )
        for one in stream.summaries:
            if (spans := Ranges(one.contents.spans)) & times and spans - times:
                rows = self._store.files.read(one, (TIME, LAST_TIME))
                starts, ends = integers(rows, TIME), integers(rows, LAST_TIME)
                for edge in (times[0][0], times[0][1] + 1):
                    if ((starts < edge) & (edge <= ends)).any():
                        width = one.width_s * 10**6
                        start = edge // width * width
                        raise Conflict(
                            f"The rows from {rfc3339(start)} to {rfc3339(start + width)} have been "
                            "coarsened into one bucket, which the range cuts. Delete all or none "
                            "of it."
                        )

    def _free(self) -> None:
        self._store.rollups.prune(self._store.streams)
        self._store.files.delete_retired()


def _goes_whole(partition: Partition, deletion: Deletion) -> bool:
    is_earlier = not partition.ranges or partition.ranges[-1][1] <= deletion.upto
    return is_earlier and not Ranges(partition.contents.spans) - Ranges([deletion.times])


def _is_met(partition: Partition, times: Ranges, began: int) -> bool:
    is_earlier = not partition.ranges or partition.ranges[0][0] <= began
    return is_earlier and bool(Ranges(partition.contents.spans) & times)
