"""Chooses the files and unsealed rows that a fragment has to read."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from narrows.model.names import TIME, fold
from narrows_datastore.fragment import Fragment
from narrows_datastore.jobs import FileSource, RowSource
from narrows_datastore.replication.pieces import Piece
from narrows_datastore.replication.replica import Replica
from narrows_datastore.storage.files import Files
from narrows_datastore.storage.partition import Partition
from narrows_datastore.storage.stream import Stream
from narrows_datastore.storage.tables import Integers, integers

Sources = list[FileSource | RowSource]


def own_sources(
    fragment: Fragment, site: str, stream: Stream, files: Files, pieces: Sequence[Piece]
) -> Sources:
    """Each is numbered by its place in `pieces`, and the head comes last. This may block."""
    if site in fragment.skip:
        return []
    resolved = stream.resolved(files)
    sources = piece_sources(fragment, site, pieces, resolved.superseded)
    for source in sources:
        if isinstance(source, FileSource):
            files.verify(source.partition)

    read = {TIME, *map(fold, fragment.columns)}
    head = resolved.table.select([n for n in resolved.table.column_names if fold(n) in read])
    times, keep = integers(head, TIME), np.ones(len(head), bool)
    for bound in fragment.bounds:
        if bound.column == TIME and isinstance(bound.low, int):
            keep &= times >= bound.low
        if bound.column == TIME and isinstance(bound.high, int):
            keep &= times <= bound.high
    if keep.any():
        sources.append(RowSource(site, head.filter(keep).combine_chunks(), len(pieces)))
    return sources


def piece_sources(
    fragment: Fragment, site: str, pieces: Sequence[Piece], superseded: Mapping[str, Integers]
) -> Sources:
    return [
        FileSource(
            site,
            piece.partition,
            None if piece.whole else piece.ranges,
            superseded.get(piece.partition.file),
            number,
        )
        for number, piece in enumerate(pieces)
        if site not in fragment.skip and piece.ranges and piece.rows
        if _may_match(fragment, piece.partition)
    ]


def replica_sources(fragment: Fragment, site: str, replicas: Iterable[Replica]) -> list[FileSource]:
    return [
        FileSource(site, replica, replica.ranges if replica.trimmed else None)
        for replica in replicas
        if site not in fragment.skip and _may_match(fragment, replica)
    ]


def _may_match(fragment: Fragment, partition: Partition) -> bool:
    contents = partition.contents
    return fragment.may_match(dict(contents.columns), contents.spans, contents.extremes)
