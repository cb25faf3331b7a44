"""Lays out a request's samples as one table for each stream."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from narrows.formats.line_protocol import LineBatch
from narrows.formats.remote_write.messages import Flat, Integers, flatten, limit
from narrows.formats.remote_write.naming import METRIC, VALUE, Naming, name_series
from narrows.model.batch import MAX_TIME_US, MIN_TIME_US, TIME_TYPE, Batch
from narrows.model.errors import BadInput
from narrows.model.names import TIME, fold

STALE_BITS = 0x7FF0000000000002

SHAPES = limit(10_000, "metrics, counting each set of label names")
COLUMNS = limit(100_000, "labels' names, over all its metrics")
CELLS = limit(20_000_000, "cells (samples times labels' names, in each stream)")

_DAMAGED = "The series is not valid protobuf, or has a label that is not UTF-8. Mend the sender."
_OUT_OF_RANGE = "A sample's time is outside the years 1 to 9999. Give it in milliseconds."
_HISTOGRAM = (
    "Native histograms are not stored. Turn send_native_histograms off, and scrape classic ones."
)


@dataclass(frozen=True)
class Refusal:
    stream: str | None
    reason: str
    series: Integers
    """For each refused sample the number of its series, or just that number if it is unreadable."""


@dataclass(frozen=True)
class Decoded:
    batches: list[LineBatch]
    """Their `lines` are the numbers of the series, from 0."""
    refusals: list[Refusal]
    request: Flat

    def labels_of(self, series: int) -> dict[str, str]:
        request = self.request
        first = int(request.label_counts[:series].sum())
        places = request.labels[first : first + request.label_counts[series]].tolist()
        return dict(pair for place in places if (pair := request.pairs[place]))


@dataclass(frozen=True)
class _Shape:
    naming: Naming
    series: Integers
    labels: Integers
    """A row for each series, of places in `pairs`."""


def decode_samples(body: bytes, stream: str | None = None) -> Decoded:
    """Keep the good samples of a decompressed request, and report the others.

    Each metric is a stream, unless one `stream` is given for all. Raises BadInput if the body is
    no write request, and TooLarge if it is past a limit.
    """
    request = flatten(body)
    refusals = [Refusal(None, _DAMAGED, np.array(request.damaged))] if request.damaged else []
    by_stream = defaultdict[str, list[_Shape]](list)
    for shape in (all_shapes := list(_shapes(request, stream, refusals))):
        by_stream[fold(shape.naming.stream)].append(shape)
    tables = _Tables(request, all_shapes, refusals)
    batches = [batch for shapes in by_stream.values() if (batch := tables.lay_out(shapes))]
    return Decoded(batches, refusals, request)


def _shapes(request: Flat, stream: str | None, refusals: list[Refusal]) -> Iterator[_Shape]:
    """The series that have one metric and the same names of labels, in order of appearance."""
    pairs, keys = request.pairs, dict[object, int]()
    # To Prometheus, a label without a value is no label.
    is_set = np.array([pair is None or pair[1] != "" for pair in pairs], bool)[request.labels]
    labels = request.labels[is_set]
    bounds = np.append(0, np.cumsum(is_set))[np.append(0, np.cumsum(request.label_counts))]
    key_of = [keys.setdefault(p and (p if p[0] == METRIC else p[0]), len(keys)) for p in pairs]
    # Each series' run of keys is read as one byte string, which Arrow can hash.
    runs = [(4 * bounds).astype(np.int32), np.array(key_of, np.int32)[labels]]
    buffers = [None, *map(pa.py_buffer, runs)]
    coded = pa.Array.from_buffers(pa.binary(), len(bounds) - 1, buffers).dictionary_encode()
    SHAPES.check(len(coded.dictionary))

    amounts = request.sample_counts + request.histogram_counts
    numbers, columns = np.flatnonzero(amounts), 0
    codes = np.asarray(coded.indices)[numbers]
    order = np.argsort(codes, kind="stable")
    for series in np.split(numbers[order], np.flatnonzero(np.diff(codes[order])) + 1):
        if not len(series):
            continue
        first, end = bounds[series[0] : series[0] + 2].tolist()
        COLUMNS.check(columns := columns + end - first)
        found = [pair for place in labels[first:end].tolist() if (pair := pairs[place])]
        metric = dict(found).get(METRIC)
        try:
            if len(found) < end - first:
                raise BadInput(_DAMAGED)
            naming = name_series(metric, [name for name, _ in found], stream)
        except BadInput as error:
            refusals.append(Refusal(stream or metric, error.detail, series.repeat(amounts[series])))
            continue
        if len(refused := series.repeat(request.histogram_counts[series])):
            refusals.append(Refusal(naming.stream, _HISTOGRAM, refused))
        yield _Shape(naming, series, labels[bounds[series, None] + np.arange(end - first)])


class _Tables:
    def __init__(self, request: Flat, shapes: list[_Shape], refusals: list[Refusal]) -> None:
        self._request, self._refusals = request, refusals
        constants = {text for shape in shapes for text in shape.naming.constants.values()}
        self._texts = [pair and pair[1] for pair in request.pairs]
        self._constants = {text: place for place, text in enumerate(constants, len(self._texts))}
        self._texts += self._constants
        self._columns: dict[bytes, pa.Array] = {}
        self._firsts = np.cumsum(request.sample_counts) - request.sample_counts
        times = request.times_ms
        self._is_timely = (times >= MIN_TIME_US // 1000) & (times <= MAX_TIME_US // 1000)
        self._cells = 0

    def lay_out(self, shapes: list[_Shape]) -> LineBatch | None:
        """The samples of one stream's series. None if there are no good ones."""
        request, stream = self._request, shapes[0].naming.stream
        series = np.concatenate([shape.series for shape in shapes])
        counts = request.sample_counts[series]
        owners = np.arange(len(series)).repeat(counts)
        samples = np.arange(len(owners)) + (self._firsts[series] - counts.cumsum() + counts)[owners]
        if not (is_timely := self._is_timely[samples]).all():
            self._refusals.append(Refusal(stream, _OUT_OF_RANGE, series[owners[~is_timely]]))
            owners, samples = owners[is_timely], samples[is_timely]
        if not len(samples):
            return None

        names = {fold(n): n for s in shapes[::-1] for n in (*s.naming.constants, *s.naming.columns)}
        # Rows are stored in the order of their tags, and most queries are of one metric.
        tags = sorted(names, key=lambda key: (key != METRIC, key))
        self._cells += max(len(samples), len(series)) * len(tags)
        CELLS.check(self._cells)
        bits = request.bits[samples]
        columns = [pa.array(request.times_ms[samples] * 1000, TIME_TYPE)]
        columns += self._tags(shapes, tags, owners)
        columns.append(pa.array(bits.view(np.float64), mask=bits == STALE_BITS))
        spelled = tuple(names[key] for key in tags)
        table = pa.Table.from_arrays(columns, names=[TIME, *spelled, VALUE])
        return LineBatch(Batch(stream, table, spelled), series[owners])

    def _tags(self, shapes: list[_Shape], tags: list[str], owners: Integers) -> list[pa.Array]:
        """A column for each folded name. `owners` has each row's place among the shapes' series."""
        places = np.full((len(tags), sum(len(shape.series) for shape in shapes)), -1, np.int32)
        by_name, first = dict(zip(tags, places, strict=True)), 0
        for shape in shapes:
            rows = slice(first, first := first + len(shape.series))
            for name, place in shape.naming.columns.items():
                by_name[fold(name)][rows] = shape.labels[:, place]
            for name, text in shape.naming.constants.items():
                by_name[name][rows] = self._constants[text]
        return [self._column(row) for row in places[:, owners]]

    def _column(self, places: NDArray[np.int32]) -> pa.Array:
        """Streams from one target have most of their columns alike, so each is made once."""
        key = hashlib.blake2b(places.tobytes()).digest()
        if key not in self._columns:
            used, inverse = np.unique(places, return_inverse=True)
            codes = inverse.astype(np.int32) - (has_nulls := int(used[0] < 0))
            indices = pa.array(codes, mask=codes < 0 if has_nulls else None)
            words = pa.array([self._texts[n] for n in used[has_nulls:].tolist()], pa.string())
            self._columns[key] = pa.DictionaryArray.from_arrays(indices, words, safe=False)
        return self._columns[key]
