"""The protobuf of a write request, as flat arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any

import cramjam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from narrows.formats.line_protocol.limits import Limit
from narrows.model.errors import BadInput

Integers = NDArray[np.int64]

MAX_BYTES = 16 * 2**20
"""Of a body, decompressed. Protobuf takes many times that in memory before it can be counted."""

limit = partial(Limit, remedy="Lower max_samples_per_send.")
SERIES = limit(200_000, "series")
SAMPLES = limit(1_000_000, "samples")
LABELS = limit(2_000_000, "labels")
DISTINCT_LABELS = limit(200_000, "different labels")
TEXT = limit(2**28, "bytes of labels, counting them for each sample")

# A message that is typed as bytes is left unread, so that it can fail alone or be read just once.
# A sample's value is typed as an integer, which keeps the bits of a NaN.
_MESSAGES = {
    "Request": {"series": (1, "repeated bytes"), "metadata": (3, "repeated bytes")},
    "Series": {
        "labels": (1, "repeated bytes"),
        "samples": (2, "repeated Sample"),
        "exemplars": (3, "repeated bytes"),
        "histograms": (4, "repeated bytes"),
    },
    "Label": {"name": (1, "optional bytes"), "value": (2, "optional bytes")},
    "Sample": {"bits": (1, "optional sfixed64"), "time_ms": (2, "optional int64")},
}


def _classes() -> list[Any]:
    file = descriptor_pb2.FileDescriptorProto(name="remote_write", syntax="proto3")
    for message, fields in _MESSAGES.items():
        described = file.message_type.add(name=message)
        for name, (number, declared) in fields.items():
            label, kind = declared.split()
            typed: dict[str, Any] = (
                {"type_name": f".{kind}"} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            )
            typed["label"] = f"LABEL_{label.upper()}"
            described.field.add(name=name, number=number, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(n)) for n in _MESSAGES]


_Request, _Series, _Label, _ = _classes()


@dataclass(frozen=True)
class Flat:
    """A request. The series' labels follow each other in one array, and so do their samples."""

    encoded: list[bytes]
    """Each series as it came."""
    damaged: list[int]
    """The series that are not protobuf, and so count as empty."""
    label_counts: Integers
    labels: Integers
    """Places in `pairs`."""
    pairs: list[tuple[str, str] | None]
    """Each distinct name and value, or None for a label that is not protobuf or not UTF-8."""
    sample_counts: Integers
    times_ms: Integers
    bits: Integers
    histogram_counts: Integers
    exemplars: int
    metadata: int


def flatten(body: bytes) -> Flat:
    """Raises BadInput unless it is a write request, and TooLarge past a limit."""
    try:
        request = _Request.FromString(body)
    except DecodeError:
        request = _Request()
    if body and not (request.series or request.metadata):
        raise BadInput("The body is not a WriteRequest of Prometheus's remote write 1.0. Send one.")
    SERIES.check(len(request.series))
    encoded, series, damaged = request.series[:], [], []
    for number, content in enumerate(encoded):
        try:
            series.append(_Series.FromString(content))
        except DecodeError:
            series.append(_Series())
            damaged.append(number)

    labels, samples, exemplars, histograms = (
        list(map(attrgetter(name), series)) for name in _MESSAGES["Series"]
    )
    label_counts, sample_counts = _integers(map(len, labels)), _integers(map(len, samples))
    LABELS.check(int(label_counts.sum()))
    SAMPLES.check(int(sample_counts.sum()) + sum(map(len, histograms)))
    each_label = pa.array(_joined(labels), pa.binary())
    TEXT.check(int(np.asarray(pc.binary_length(each_label)) @ sample_counts.repeat(label_counts)))
    coded = each_label.dictionary_encode()
    DISTINCT_LABELS.check(len(coded.dictionary))
    each_sample = _joined(samples)
    return Flat(
        encoded,
        damaged,
        label_counts,
        np.asarray(coded.indices, np.int64),
        list(map(_pair, coded.dictionary.to_pylist())),
        sample_counts,
        _integers(map(attrgetter("time_ms"), each_sample)),
        _integers(map(attrgetter("bits"), each_sample)),
        _integers(map(len, histograms)),
        sum(map(len, exemplars)),
        len(request.metadata),
    )


def as_body(encoded: Sequence[bytes]) -> bytes:
    """A request of just these series, as a sender would post it."""
    return compressed(_Request(series=encoded).SerializeToString())


def compressed(body: bytes) -> bytes:
    return bytes(cramjam.snappy.compress_raw(body))


def _pair(content: bytes) -> tuple[str, str] | None:
    try:
        label = _Label.FromString(content)
        return label.name.decode(), label.value.decode()
    except (DecodeError, UnicodeDecodeError):
        return None


def _integers(values: Iterable[int]) -> Integers:
    return np.fromiter(values, np.int64)


def _joined(fields: Iterable[Any]) -> list[Any]:
    # A repeated field gives a slice of itself much faster than its items in turn.
    return list(chain.from_iterable(map(itemgetter(slice(None)), fields)))
