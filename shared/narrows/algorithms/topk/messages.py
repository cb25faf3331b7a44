"""What a coordinator asks of a node after the first round, and what nodes reply.

A node keeps nothing between requests but its list, so any request may be repeated.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import pyarrow as pa

from narrows.algorithms.keys import Hashes
from narrows.algorithms.topk.rows import Floats, Indices, Mask


@dataclass(frozen=True)
class ByThreshold:
    """The scores above `threshold`, but for the first `sent` of the list."""

    sent: int
    threshold: float


@dataclass(frozen=True)
class ByObject:
    keys: pa.Table


@dataclass(frozen=True)
class ByHash:
    """By object: the rows with any of the hashes that are `picked` or among the `others`."""

    sent: int
    picked: Mask
    """Of the distinct hashes of the first `sent` rows, in rising order."""
    others: Hashes
    named: Mask
    """Of all the hashes asked for, in rising order: those whose keys are wanted too."""


@dataclass(frozen=True)
class Everything:
    pass


@dataclass(frozen=True)
class Rows:
    """The next stretch of the list, in any order."""

    rows: pa.Table


@dataclass(frozen=True)
class Sketch:
    """The next stretch of the list, by rising hash."""

    hashes: Hashes
    levels: Indices
    high: float
    """The largest score that is still unsent."""
    whole_bytes: int


@dataclass(frozen=True)
class Scores:
    scores: pa.Array
    """One for each key asked for. NULL where the node has none."""


@dataclass(frozen=True)
class Matches:
    counts: Indices
    """For each hash asked for, in rising order, how many rows have it."""
    scores: pa.Array
    remainders: bytes | None
    """If scores are whole, these stand for those of the hashes that are picked and match once."""
    keys: pa.Table | None
    """Of the rows with a named hash, if there are any."""
    digest: bytes
    """Of the names of all the rows."""


@dataclass(frozen=True)
class Whole:
    """The entire list. It stands for every other reply of its round, and ends the node's part."""

    rows: pa.Table


@dataclass(frozen=True)
class Ranking:
    rows: pa.Table
    """The first k by falling score and rising key, and any that tie with the last."""
    highs: Floats | None = None
    """Unless the rows are proven: the most that each one's total can be. Its score is the least.

    NaN stands for a score that is the total.
    """


Request: TypeAlias = ByThreshold | ByObject | ByHash | Everything
Reply: TypeAlias = Rows | Sketch | Scores | Matches | Whole
Requests: TypeAlias = Mapping[str, Sequence[Request]]
Replies: TypeAlias = Mapping[str, Sequence[Reply]]
Machine: TypeAlias = Generator[Requests, Replies, Ranking]
"""Yields each round's requests by node, and is sent a reply to each request."""
