"""The end of an arrow: makes a log of changes, in the types that a stream can hold."""

from collections.abc import Sequence, Set

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.algorithms.pipelines.progress import Progress
from narrows.formats.templates import check_template
from narrows.model import pipelines
from narrows.model.batch import ARROW_TYPES, MAX_TIME_US, MIN_TIME_US
from narrows.model.errors import BadInput, TooCostly
from narrows.model.names import NANOS, RESERVED, SITE, sql_name
from narrows.model.pipelines import CHANGE, KEPT, WINDOW_END
from narrows_analytics.engine.batch import CARRIED, Batch, conformed, joined, visible
from narrows_analytics.engine.identities import differences
from narrows_analytics.engine.operator import Operator, Setting
from narrows_analytics.engine.store import Store
from narrows_analytics.engine.workbench import at, column_of
from narrows_analytics.messages import ID


class Output(Operator):
    def __init__(
        self, setting: Setting, spec: pipelines.Output, *, revised: bool, sheds: bool
    ) -> None:
        """Unless `revised`, no retraction can come, and there is no CHANGE."""
        super().__init__(setting)
        given = setting.inputs[0]
        with at("tags"):
            tags = [column_of(given, name) for name in spec.tags or ()]
            if reserved := {*RESERVED, KEPT}.intersection(tags):
                raise BadInput(f"{reserved.pop()} cannot be a tag. Leave it out.")
        with at("columns"):
            chosen = [column_of(given, name) for name in spec.columns or visible(given)]
            chosen = [name for name in chosen if name != SITE]
        if isinstance(spec.controller, str):
            with at("controller"):
                chosen.append(column_of(given, spec.controller))
                if given.field(chosen[-1]).type != pa.bool_():
                    raise BadInput(f"{chosen[-1]!r} is not BOOLEAN. Make one that is, in a map.")
        chosen += [WINDOW_END] if spec.controller and WINDOW_END in given.names else []
        chosen += [NANOS] if NANOS in given.names else []
        self._names = list(dict.fromkeys([*CARRIED.names, *tags, *chosen]))
        self._values = {
            name: _plain(sql_name(name), given.field(name).type, is_tag=name in tags)
            for name in self._names
        }
        self._is_plain = all(sql == sql_name(name) for name, sql in self._values.items())
        self._held = self._converted(given.empty_table()).schema
        self.schema = self._held.append(pa.field(CHANGE, pa.int64())) if revised else self._held
        self.stores = {"emitted": Store(self._held, lenient=True)} if revised else {}
        self._revised, self._sheds = revised, sheds
        if spec.webhook and spec.webhook.body is not None:
            with at("webhook.body"):
                check_template(spec.webhook.body, visible(self.schema))

    @property
    def logged(self) -> pa.Schema:
        """Unless it may shed, an entry lacks KEPT where every row was kept."""
        return pa.schema(field for field in self.schema if self._revised or field.name != ID)

    def needs(self, wanted: Set[str]) -> list[set[str]]:
        return [set(self._names)]

    def process(self, batches: Sequence[Batch], before: Progress, now: Progress) -> Batch:
        rows, retracted, _ = batches[0]
        try:
            rows = self._converted(rows) if len(rows) else self._held.empty_table()
        except TooCostly:
            raise
        except BadInput:
            rows = self._converted(self.bench.screened(self.place, rows, [*self._values.values()]))
        rows = self._within_the_calendar(rows)
        if emitted := self.stores.get("emitted"):
            gone = emitted.retract(retracted, before.horizon)
            emitted.add(rows)
            emitted.expire(now.horizon, self._slack)
            gone, rows = differences(self.bench, gone, rows)
            changes = np.repeat([-1, 1], [len(gone), len(rows)])
            rows = joined([gone, rows]).append_column(CHANGE, [pa.array(changes)])
        rows = conformed(rows, self.logged)
        is_whole = not self._sheds and (np.asarray(rows[KEPT]) == 1).all()
        return Batch(rows.drop_columns([KEPT]) if is_whole else rows, progress=now)

    def _within_the_calendar(self, rows: pa.Table) -> pa.Table:
        """DuckDB has times that neither a stream nor RFC 3339 can hold."""
        for name in (field.name for field in self._held if pa.types.is_timestamp(field.type)):
            times = rows[name].cast(pa.int64())
            beyond = pc.or_(pc.less(times, MIN_TIME_US), pc.greater(times, MAX_TIME_US))
            if pc.any(beyond := beyond.fill_null(False)).as_py():
                reason = f"{name!r} is outside the years 1 to 9999. Check the unit it is made from."
                self.bench.reject(self.place, reason, rows.filter(beyond))
                rows = rows.filter(pc.invert(beyond))
        return rows

    def _converted(self, rows: pa.Table) -> pa.Table:
        if self._is_plain:
            return rows.select(self._names)
        items = ", ".join(f"{sql} AS {sql_name(name)}" for name, sql in self._values.items())
        return self.bench.query(f"SELECT {items} FROM rows", rows=rows)


def _plain(column: str, kind: pa.DataType, *, is_tag: bool) -> str:
    if kind == pa.string() or (kind in ARROW_TYPES.values() and not is_tag):
        return column
    if pa.types.is_nested(kind):
        return f"CAST(to_json({column}) AS VARCHAR)"
    if is_tag:
        return f"CAST({column} AS VARCHAR)"
    if pa.types.is_interval(kind):
        return f"epoch({column})"
    if pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and not kind.scale):
        return f"CAST({column} AS BIGINT)"
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return f"CAST({column} AS DOUBLE)"
    is_time = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    return f"CAST({column} AS {'TIMESTAMPTZ' if is_time else 'VARCHAR'})"
