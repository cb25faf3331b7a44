"""The boxes with several inputs: union and windowed join."""

from collections.abc import Sequence, Set

import pyarrow as pa

from narrows.algorithms.pipelines.progress import Progress
from narrows.algorithms.placement.instances import box_of
from narrows.model import boxes
from narrows.model.errors import BadInput
from narrows.model.names import TIME, fold, sql_name
from narrows.model.pipelines import KEPT
from narrows_analytics.engine.batch import (
    CARRIED,
    KEY_FIELD,
    Batch,
    conformed,
    hashes,
    integers,
    joined,
    microseconds,
    retractions,
    visible,
)
from narrows_analytics.engine.identities import keyed, paired
from narrows_analytics.engine.operator import Operator, Setting
from narrows_analytics.engine.steps import is_number, mismatch
from narrows_analytics.engine.store import Store
from narrows_analytics.engine.workbench import column_of
from narrows_analytics.messages import ID


class Union(Operator):
    """By name. A column that an input lacks is NULL in its rows."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        first: dict[str, tuple[str, pa.Schema]] = {}
        types: dict[str, pa.DataType] = {}
        for schema in setting.inputs:
            for field in schema:
                name, earlier = first.setdefault(fold(field.name), (field.name, schema))
                kinds = types.setdefault(name, field.type), field.type
                if kinds[0] != kinds[1]:
                    if not all(map(is_number, kinds)):
                        raise mismatch(self.bench, name, earlier, field.name, schema)
                    exact = all(map(pa.types.is_signed_integer, kinds))
                    types[name] = pa.int64() if exact else pa.float64()
        self.schema = pa.schema(types)
        self._spelt = {key: name for key, (name, _) in first.items()}

    def needs(self, wanted: Set[str]) -> list[set[str]]:
        return [{n for n in one.names if self._spelt[fold(n)] in wanted} for one in self._inputs]

    def process(self, batches: Sequence[Batch], before: Progress, now: Progress) -> Batch:
        rows = (one.rows.rename_columns(self._names(one.rows)) for one in batches)
        retracted = joined([one.retracted for one in batches])
        return Batch(joined([conformed(one, self.schema) for one in rows]), retracted, now)

    def _names(self, rows: pa.Table) -> list[str]:
        return [self._spelt[fold(name)] for name in rows.column_names]


class Join(Operator):
    """A pair has the later of its two times, so its inputs' progress holds for it too."""

    def __init__(self, setting: Setting, spec: boxes.Join) -> None:
        super().__init__(setting)
        left, right = setting.inputs
        self.by = tuple(column_of(left, name) for name in spec.by)
        self.right_by = tuple(column_of(right, name) for name in spec.by)
        for ours, theirs in zip(self.by, self.right_by, strict=True):
            if left.field(ours).type != right.field(theirs).type:
                raise mismatch(self.bench, ours, left, theirs, right)
        self._within = microseconds(spec.within)
        self.shape = repr([(fold(name), left.field(name).type) for name in self.by])
        self.stores = {
            side: Store(schema.append(KEY_FIELD)) for side, schema in (("l", left), ("r", right))
        }
        first, second = map(box_of, spec.join)
        named = [(f"{first}_{TIME}", "l", TIME)]
        named += [(name, "l", name) for name in visible(left) if name not in (TIME, KEPT)]
        others = (name for name in visible(right) if name not in (*self.right_by, KEPT))
        named += [(f"{second}_{name}", "r", name) for name in others]
        if len({fold(name) for name, _, _ in named}) < len(named):
            raise BadInput(f"Two columns would have one name. Rename the box {second!r}.")
        self._named = named
        sides = {"l": left, "r": right}
        self.schema = pa.schema([*CARRIED, *((n, sides[s].field(c).type) for n, s, c in named)])

    def needs(self, wanted: Set[str]) -> list[set[str]]:
        return [
            {*by, *(column for name, of, column in self._named if of == side and name in wanted)}
            for side, by in (("l", self.by), ("r", self.right_by))
        ]

    def process(self, batches: Sequence[Batch], before: Progress, now: Progress) -> Batch:
        left, right = self.stores["l"], self.stores["r"]
        gone = left.retract(batches[0].retracted, before.horizon)
        old = [self._pairs(gone, self._near(right, gone))]
        gone = right.retract(batches[1].retracted, before.horizon)
        old.append(self._pairs(self._near(left, gone), gone))

        rows = keyed(self.bench, self._in_time(batches[0].rows, before), self.by)
        new = [self._pairs(rows, self._near(right, rows))]
        left.add(rows)
        rows = keyed(self.bench, self._in_time(batches[1].rows, before), self.right_by)
        new.append(self._pairs(self._near(left, rows), rows))
        right.add(rows)
        for store in (left, right):
            store.expire(now.horizon - self._within, self._slack)
        return Batch(joined(new), retractions(joined(old)), now)

    def note_loss(self, first: int, last: int) -> tuple[int, int]:
        return first, last + self._within

    def _near(self, store: Store, rows: pa.Table) -> pa.Table:
        if not len(times := integers(rows)):
            return rows
        return store.near(times.min() - self._within, times.max() + self._within)

    def _pairs(self, left: pa.Table, right: pa.Table) -> pa.Table:
        if not (len(left) and len(right)):
            return self.schema.empty_table()
        # Meeting in buckets keeps a key's rows from each being compared with all of the other's.
        width, id_, kept = max(1, self._within), sql_name(ID), sql_name(KEPT)
        bucket = f"epoch_us(time) // {width}"
        keys = zip(self.by, self.right_by, strict=True)
        equal = "".join(f" AND l.{sql_name(a)} = r.{sql_name(b)}" for a, b in keys)
        items = ", ".join(f"{of}.{sql_name(c)} AS {sql_name(n)}" for n, of, c in self._named)
        small, large = ("l", "r") if len(left) < len(right) else ("r", "l")
        pairs = self.bench.query(
            f"SELECT greatest(l.time, r.time) AS time, l.{id_} AS __narrows_l, "
            f"r.{id_} AS __narrows_r, l.{kept} * r.{kept} AS {kept}, {items} "
            f"FROM (SELECT *, {bucket} + unnest([-1, 0, 1]) AS __narrows_at FROM {small}) {small} "
            f"JOIN (SELECT *, {bucket} AS __narrows_at FROM {large}) AS {large} "
            f"ON l.__narrows_at = r.__narrows_at{equal} "
            f"AND abs(epoch_us(l.time) - epoch_us(r.time)) <= {self._within}",
            l=left,
            r=right,
        )
        ids = paired(self.place, hashes(pairs, "__narrows_l"), hashes(pairs, "__narrows_r"))
        return conformed(pairs.append_column(ID, ids), self.schema)
