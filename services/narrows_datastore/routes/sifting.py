"""Commits the rows that fit their streams, for protocols in which one bad row spoils no other."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from narrows.formats.line_protocol import LineBatch
from narrows.formats.line_protocol.cells import Indices
from narrows.model.batch import Batch
from narrows.model.errors import BadInput
from narrows.model.schema import Identity
from narrows_datastore.ingest import Ingest, Outcomes
from narrows_datastore.storage.commit import Key, Write
from narrows_datastore.storage.evolution import Misfit

_AS_BEFORE = "An earlier attempt with this Idempotency-Key stored only some of this stream's lines."


class Fault(NamedTuple):
    stream: str | None
    reason: str
    lines: Indices


async def commit_what_fits(
    ingest: Ingest,
    batches: Sequence[LineBatch],
    *,
    identity: Identity | None = None,
    key: Key | None = None,
    whole: bool = False,
) -> list[Fault]:
    """Returns what was refused. With `whole`, nothing is then stored.

    All streams share one sync of the log, and a further one only if rows were refused.
    """
    faults: list[Fault] = []
    while batches:
        writes = [Write(one.batch, identity, "series", key) for one in batches]
        outcomes = await (ingest.commit_whole if whole else ingest.commit)(writes)
        if not any(isinstance(one, BadInput) or one.duplicate for one in outcomes):
            break
        batches = await ingest.decode(partial(_sift, batches, outcomes, faults))
        if whole:
            break
    return faults


def _sift(batches: Sequence[LineBatch], outcomes: Outcomes, faults: list[Fault]) -> list[LineBatch]:
    """Adds to `faults`, and returns what is worth another try."""
    again = []
    for one, outcome in zip(batches, outcomes, strict=True):
        batch = one.batch
        if not isinstance(outcome, BadInput):
            if outcome.rows < len(one.lines):
                faults.append(Fault(batch.stream, _AS_BEFORE, one.lines))
            continue
        bad = outcome.rows if isinstance(outcome, Misfit) else np.ones(len(one.lines), bool)
        faults.append(Fault(batch.stream, outcome.detail, one.lines[bad]))
        if not bad.all():
            rest = Batch(batch.stream, batch.table.filter(~bad), batch.tags)
            again.append(LineBatch(rest, one.lines[~bad]))
    return again
