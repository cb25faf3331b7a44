"""Choosing small files to merge."""

from collections.abc import Sequence

from narrows_datastore.storage.partition_list import P

MIN_RUN = 4
MAX_DECODED_BYTES = 64 * 2**20


def run_to_merge(partitions: Sequence[P], max_rows: int) -> Sequence[P]:
    """Long rows count as several, so that merging takes bounded memory."""
    sizes = [(p.contents.rows, p.contents.decoded_size) for p in partitions]
    run = choose_run([max(n, size * max_rows // MAX_DECODED_BYTES) for n, size in sizes], max_rows)
    return partitions[run] if run else ()


def choose_run(rows: Sequence[int], max_rows: int) -> slice | None:
    """Neighbours worth merging, given each one's rows.

    No file may hold over half of a run, so a row's file doubles each time that the row is
    rewritten, and the rewrites of a row are logarithmic in `max_rows`.

    >>> choose_run([900, 10, 10, 10, 10], max_rows=1000)
    slice(1, 5, None)
    """
    for start in range(len(rows)):
        total, largest, best = 0, 0, None
        for end in range(start, len(rows)):
            total, largest = total + rows[end], max(largest, rows[end])
            if total > max_rows:
                break
            if end - start + 1 >= MIN_RUN and 2 * largest <= total:
                best = slice(start, end + 1)
        if best:
            return best
    return None
