"""Prometheus remote write 1.0 to batches. docs/senders.md has the mapping and the limits.

`messages` reads the protobuf into flat arrays. `naming` decides the stream and the columns of each
shape of series, which is a metric with one set of label names. `batches` lays out the rows.
Prometheus sends each sample as a series of its own, so only distinct labels and shapes are handled
one at a time.
"""

from narrows.formats.remote_write.batches import Decoded, decode_samples
from narrows.formats.remote_write.messages import MAX_BYTES, as_body, compressed

__all__ = ["MAX_BYTES", "Decoded", "as_body", "compressed", "decode_samples"]
