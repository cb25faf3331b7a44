"""Chooses the files and unsealed rows that a fragment has to read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from narrows.model.coverage import Ranges
from narrows.model.names import TIME, fold
from narrows_datastore.fragment import Fragment
from narrows_datastore.jobs import UNCHARGED, FileSource, Input, RowSource
from narrows_datastore.query.aged_rows import aged_rows
from narrows_datastore.replication.pieces import Piece, uncovered
from narrows_datastore.replication.replica import Replica, holding
from narrows_datastore.replication.rollup_copy import RollupCopy
from narrows_datastore.storage.files import Files
from narrows_datastore.storage.partition import Partition
from narrows_datastore.storage.partition_list import PartitionList
from narrows_datastore.storage.rollups import Rollups
from narrows_datastore.storage.store import Store
from narrows_datastore.storage.stream import Stream
from narrows_datastore.storage.tables import Integers
from narrows_datastore.view import View

Sources = list[FileSource | RowSource]


def own_input(fragment: Fragment, view: View, store: Store) -> Input:
    """The fragment over all the rows that were written to this site. This may block."""
    if fragment.step:
        return Input(fragment, parts=tuple(own_input(s, view, store) for s in fragment.scans))
    if view.site in fragment.skip or not (stream := view.streams.get(fold(fragment.stream))):
        return Input(fragment)
    sources, notes = aged_rows(fragment, view, store.files)
    by = None if fragment.latest_by is None else frozenset(map(fold, fragment.latest_by))
    if by is not None and (latest := store.latest.rows(stream, by)) is not None:
        pieces = uncovered(stream.summaries, store.files, Ranges())
        found = _checked(piece_sources(fragment, view.site, pieces, {}), store.files)
        found += _row_sources(fragment, view.site, latest, UNCHARGED)
    else:
        pieces = uncovered(stream.offered.during(*fragment.time_range), store.files, Ranges())
        found = own_sources(fragment, view.site, stream, store.files, pieces, store.rollups)
    uncharged = (replace(source, piece=UNCHARGED) for source in found)
    return Input(fragment, (*uncharged, *sources), notes=tuple(notes))


def own_sources(
    fragment: Fragment,
    site: str,
    stream: Stream,
    files: Files,
    pieces: Sequence[Piece],
    rollups: Rollups | None = None,
) -> Sources:
    """Each is numbered by its place in `pieces`, and the head comes last. This may block."""
    if site in fragment.skip:
        return []
    resolved = stream.resolved(files)
    sources = _checked(piece_sources(fragment, site, pieces, resolved.superseded), files)
    if rollups and fragment.grouped:
        sources = [_with_rollup(source, rollups) for source in sources]
    return sources + _row_sources(fragment, site, resolved.table, len(pieces))


def _checked(sources: Sources, files: Files) -> Sources:
    for source in sources:
        if isinstance(source, FileSource):
            files.verify(source.partition)
    return sources


def _with_rollup(source: FileSource | RowSource, rollups: Rollups) -> FileSource | RowSource:
    if isinstance(source, FileSource) and source.ranges is None and source.superseded is None:
        return replace(source, rollup=rollups.sound(source.partition))
    return source


def _row_sources(fragment: Fragment, site: str, rows: pa.Table, piece: int) -> Sources:
    read = {TIME, *map(fold, fragment.columns)}
    rows = rows.select([name for name in rows.column_names if fold(name) in read])
    source = RowSource(site, rows, piece, fragment.time_range)
    return [source] if source.wanted().any() else []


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
        if may_match(fragment, piece.partition)
    ]


def replica_sources(fragment: Fragment, site: str, replicas: Iterable[Replica]) -> list[FileSource]:
    return [
        FileSource(site, replica, replica.ranges if replica.trimmed else None)
        for replica in replicas
        if site not in fragment.skip and may_match(fragment, replica)
    ]


def readable(fragment: Fragment, replicas: PartitionList[Replica]) -> list[Replica]:
    """Those that have the fragment's columns, and may have rows of its time."""
    return holding(replicas.during(*fragment.time_range), fragment.reads)


def rollup_sources(site: str, copies: Iterable[RollupCopy]) -> list[FileSource]:
    return [FileSource(site, copy, rollup=copy) for copy in copies]


def may_match(fragment: Fragment, partition: Partition) -> bool:
    contents = partition.contents
    return fragment.may_match(dict(contents.columns), contents.spans, contents.extremes)
