"""The two ends of an arrow between sites. What crosses is a log of changes."""

from collections.abc import Iterator, Sequence, Set

import numpy as np
import pyarrow as pa

from narrows.algorithms.pipelines.progress import Progress, merged
from narrows.algorithms.placement.instances import lane_of
from narrows.formats.ipc import unpack
from narrows.model.names import SITE
from narrows.model.pipelines import CHANGE
from narrows_analytics.engine.batch import (
    CARRIED,
    Batch,
    as_log,
    conformed,
    joined,
    narrowed,
    netted,
    visible,
)
from narrows_analytics.engine.operator import Operator, Setting
from narrows_analytics.engine.source import Reading
from narrows_analytics.entries import entries_of
from narrows_analytics.messages import Entry
from narrows_analytics.spread import parts
from narrows_analytics.spread.notes import UP, Note, Rows

_MISFIT = "They were on their way when the pipeline changed, and no longer fit it."


class Inlet(Reading):
    def __init__(self, setting: Setting, spec: parts.Inlet, wanted: Set[str] | None) -> None:
        super().__init__(setting)
        schema, self.revises = parts.schema_of(spec.shape), spec.revised
        self.schema = self.reads = schema if wanted is None else narrowed(schema, wanted)
        self._log = self.schema.append(pa.field(CHANGE, pa.int64()))

    def process(self, batches: Sequence[Batch], before: Progress, now: Progress) -> Batch:
        tables = map(self._fitting, map(unpack, self.page.contents), self.page.lanes)
        log = joined([self._log.empty_table(), *tables])
        rows, retracted = netted(log, np.asarray(log[CHANGE].fill_null(1)) < 0)
        return Batch(rows.drop_columns([CHANGE]), retracted, merged(before, [self.page.progress]))

    def _fitting(self, log: pa.Table, lane: str | None) -> pa.Table:
        """A site cannot give its rows out as another's."""
        if lane and SITE in self.schema.names:
            log = log.drop_columns({SITE} & set(log.column_names))
            log = log.append_column(SITE, pa.repeat(lane, len(log)))
        try:
            if all(log[name].type == CARRIED.field(name).type for name in CARRIED.names):
                return conformed(log, self._log, safe=True)
        except (KeyError, pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass
        self.bench.reject(self.place, _MISFIT, log.select(visible(log.schema)))
        return self._log.empty_table()


class Outlet(Operator):
    def __init__(self, setting: Setting, name: str, spec: parts.Outlet, *, revised: bool) -> None:
        super().__init__(setting)
        known = {SITE} if lane_of(name) else set()
        self.schema = narrowed(setting.inputs[0], set(spec.columns or ()) - known)
        self._name, self._revised, self._exposures = name, revised, spec.exposures
        self._told: Progress | None = None

    def needs(self, wanted: Set[str]) -> list[set[str]]:
        return [set(self.schema.names)]

    def process(self, batches: Sequence[Batch], before: Progress, now: Progress) -> Batch:
        rows = conformed(batches[0].rows, self.schema)
        return Batch(as_log(batches[0].retracted, rows) if self._revised else rows, progress=now)

    def entries(self, log: pa.Table, progress: Progress, now_s: float) -> Iterator[Entry]:
        """Of each epoch in turn. The other end knows how an idle lane's time goes on."""
        told, pieces = self._told, list(entries_of(UP, log))
        is_known = told and (told == progress or (told.idle and told[2:] == progress[2:]))
        for number, piece in enumerate(pieces, 1):
            head = Rows(instance=self._name, count=piece.rows, at=now_s, exposures=self._exposures)
            head.progress = progress if number == len(pieces) else None
            yield Note(head, [piece.content]).entry(UP)
        if not (pieces or is_known):
            head = Rows(instance=self._name, progress=progress, at=now_s, exposures=self._exposures)
            yield Note(head).entry(UP)
        self._told = progress
