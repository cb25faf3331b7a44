"""What one site's catalog says of the rows that a scan reads there. This may block.

The catalog has each file's rows, times and column sizes. The link's encoding is not Parquet's, so
a few samples are encoded to learn how the two compare.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from narrows.algorithms.slicing import share_within
from narrows.formats.wire import encode_table
from narrows.model.coverage import Coverage, Ranges
from narrows.model.exports import Span
from narrows.model.names import SEQ, TIME, fold
from narrows_datastore.fragment import Fragment
from narrows_datastore.query.inputs import may_match, readable
from narrows_datastore.replication.pieces import Piece, uncovered
from narrows_datastore.storage.files import Files
from narrows_datastore.storage.partition import time_spans
from narrows_datastore.storage.tables import Integers, integers
from narrows_datastore.view import View

_SAMPLES, _SAMPLE_CELLS = 3, 500_000
# In further files, rows are taken to be spread evenly in time.
_MAX_FILES_READ = 32


@dataclass
class Found:
    spans: list[Span] = field(default_factory=list)
    size: float = 0
    """On a link."""


def estimate(
    view: View, files: Files, scan: Fragment, above: Mapping[str, Sequence[Coverage]] | None
) -> Found:
    """Of its own rows and its replicas, less what the sites `above` hold, by origin.

    With None, no link is above, and the size is not worked out.
    """
    first, last = scan.time_range
    pieces = [p for p in _pieces(view, files, scan, above or {}) if may_match(scan, p.partition)]
    coarse = [piece for piece in pieces if piece.partition.summary]
    pieces = [piece for piece in pieces if not piece.partition.summary]
    pieces.sort(key=lambda piece: first <= piece.spans[0][0] and piece.spans[-1][1] <= last)
    found, stored, reads_left = Found(), dict[Piece, float](), _MAX_FILES_READ
    found.spans += [span for piece in coarse for span in _spread(piece, first, last)]
    for piece in pieces:
        (start, end), *more = piece.spans
        if reads_left and (more or start < first or last < end):
            reads_left -= 1
            rows = files.read_commits(piece.partition, piece.ranges, (SEQ, TIME))
            spans = _counted(integers(_within(rows, scan), TIME))
        else:
            spans = _spread(piece, first, last)
        if spans:
            found.spans += spans
            stored[piece] = sum(span.rows for span in spans) * _stored_row(piece, scan)
    if stored and above is not None:
        found.size = sum(stored.values()) * _link_share(files, scan, stored)

    if view.site not in scan.skip and (stream := view.streams.get(fold(scan.stream))):
        head = _within(stream.resolved(files).table, scan)
        found.spans += _counted(integers(head, TIME))
        if len(head) and above is not None:
            found.size += len(head) * _encoded_row(head, scan)
    return found


def _pieces(
    view: View, files: Files, scan: Fragment, above: Mapping[str, Sequence[Coverage]]
) -> Iterator[Piece]:
    key, pieces = fold(scan.stream), list[Piece]()
    if view.site not in scan.skip and (stream := view.streams.get(key)):
        claims = (stream.judge(files, one).vouched(one) for one in above.get(view.site, ()))
        covered = Ranges.union(claim.holding(scan.reads) for claim in claims)
        pieces += uncovered(stream.partitions.during(*scan.time_range), files, covered)
        pieces += [Piece(p, p.ranges, p.contents.rows, p.contents.spans) for p in stream.summaries]
    for site, held in view.held_of(key).items():
        if site not in scan.skip:
            covered = Ranges.union(claim.holding(scan.reads) for claim in above.get(site, ()))
            pieces += uncovered(readable(scan, held.live), files, covered)
            pieces += uncovered(held.archive, files, Ranges())
    return (piece for piece in pieces if piece.rows)


def _within(rows: pa.Table, scan: Fragment) -> pa.Table:
    (first, last), times = scan.time_range, integers(rows, TIME)
    read = [name for name in rows.column_names if name == TIME or fold(name) in scan.reads]
    return rows.select(read).filter((times >= first) & (times <= last))


def _counted(times: Integers) -> list[Span]:
    return [
        Span(first, last, int(np.count_nonzero((times >= first) & (times <= last))))
        for first, last in time_spans(times)
    ]


def _spread(piece: Piece, first: int, last: int) -> list[Span]:
    density = piece.rows / sum(end - start + 1 for start, end in piece.spans)
    spans = (Span(start, end, round(density * (end - start + 1))) for start, end in piece.spans)
    return [
        Span(max(first, one.first), min(last, one.last), max(1, round(one.rows * share)))
        for one in spans
        if (share := share_within(one, first, last))
    ]


def _stored_row(piece: Piece, scan: Fragment) -> float:
    contents = piece.partition.contents
    sizes = zip(contents.columns, contents.sizes, strict=False)
    read = sum(size for (name, _), size in sizes if fold(name) in scan.reads)
    return max(1, read) / contents.rows


def _link_share(files: Files, scan: Fragment, stored: Mapping[Piece, float]) -> float:
    """What rows take on the link for each byte of Parquet, in files picked by their weight."""
    pieces, weights = list(stored), np.cumsum(list(stored.values()))
    picks = np.searchsorted(weights, weights[-1] * (np.arange(_SAMPLES) + 0.5) / _SAMPLES)
    shares = {}
    for piece in {pieces[pick] for pick in picks}:
        names = (name for name, _ in piece.partition.contents.columns if fold(name) in scan.reads)
        rows = files.read_commits(piece.partition, piece.ranges, {SEQ, TIME, *names})
        sample = within if len(within := _within(rows, scan)) else rows
        shares[piece] = _encoded_row(sample, scan) / _stored_row(piece, scan)
    return sum(shares[pieces[pick]] for pick in picks) / _SAMPLES


def _encoded_row(rows: pa.Table, scan: Fragment) -> float:
    """The bytes of one row, in a slice of time from the middle of these."""
    if not (read := [name for name in rows.column_names if fold(name) in scan.reads]):
        return 0
    most = max(1, _SAMPLE_CELLS // len(read))
    by_time = np.argsort(integers(rows, TIME), kind="stable")[max(0, len(rows) - most) // 2 :]
    sample = rows.select(read).take(np.sort(by_time[:most]))
    return len(encode_table(sample)) / len(sample)
