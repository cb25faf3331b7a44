"""Holds a parent's fragment to a privacy rule.

What passes is rewritten to see each row at the start of its bucket, and only buckets that have
ended. So the checks on time decide between an answer and a refusal, and not what can leak.
"""

from dataclasses import dataclass, field

from narrows.backends.sql import syntax
from narrows.backends.sql.confined import Connection
from narrows.model.batch import MAX_TIME_US
from narrows.model.errors import Forbidden
from narrows.model.names import SITE, TIME, fold, sql_name
from narrows.model.sources import Source
from narrows_datastore.fragment import Bound, Fragment, State
from narrows_datastore.jobs import Sharing
from narrows_datastore.sql.constants import comparands, time_limits
from narrows_datastore.sql.scan import references
from narrows_datastore.sql.summary_files import sum_type
from narrows_datastore.sql.time_cuts import NeedsEveryTime, at_time, cuts_in, innermost, is_time

_STATES = ("rows", "count", "sum", "min", "max", "moments")
_TIME = sql_name(TIME)
# Odd steps through the last year, for buckets whose edges follow a zone's clock.
_PROBES, _PROBE_US = 800, 40_033_000_000


def shared(db: Connection, fragment: Fragment, sharing: Sharing) -> tuple[Fragment, list[Source]]:
    """Raises Forbidden, with the rule, for a fragment that needs more."""
    return _Check(db, fragment, sharing).restricted()


@dataclass
class _Check:
    db: Connection
    fragment: Fragment
    sharing: Sharing
    notes: list[Source] = field(default_factory=list)

    @property
    def _width_us(self) -> int:
        return self.sharing.rule.granularity * 10**6

    def restricted(self) -> tuple[Fragment, list[Source]]:
        fragment, width = self.fragment, self._width_us
        if fragment.step or not fragment.grouped:
            raise self._refusal("needs its rows")
        ended = self.sharing.now_us // width * width
        low, high = fragment.time_range
        if high >= ended:
            self._note("left out", ended)
        low, high = low // width * width, min(high // width * width + width, ended) - 1
        whole = f"({_TIME} BETWEEN make_timestamptz({low}) AND make_timestamptz({high}))"
        others = {name: kind for name, kind in fragment.columns.items() if fold(name) != TIME}
        changes = {
            "columns": {TIME: "TIMESTAMPTZ", **others},
            "filters": (whole, *map(self._by_buckets, fragment.filters)),
            "keys": tuple(map(self._by_buckets, fragment.keys)),
            "states": tuple(map(self._state, fragment.states)),
            "bounds": (Bound(column=TIME, low=low, high=high),),
            "latest_by": None,
        }
        return fragment.model_copy(update=changes), self.notes

    def _state(self, state: State) -> State:
        for sql in state.arguments:
            name = syntax.bare_name(node := syntax.parse_expression(self.db, sql))
            kind = self.fragment.columns.get(node["column_names"][0], "") if name else ""
            is_a_number = sum_type(kind) and name not in ("_seq", "_nanos", TIME)
            if state.kind not in _STATES or not (is_a_number or (name and state.kind == "count")):
                raise self._refusal(f"needs more than the statistics of a number, with {sql[:80]}")
        return state.model_copy(update={"filter": state.filter and self._by_buckets(state.filter)})

    def _by_buckets(self, sql: str) -> str:
        db, node = self.db, syntax.parse_expression(self.db, sql)
        for name in (".".join(reference["column_names"]) for reference in references(node)):
            if fold(name) not in {TIME, SITE, *self.sharing.by}:
                raise self._refusal(f"groups or filters by {name!r}")
        try:
            aligned = all(self._is_aligned(innermost(db, cut)) for cut in cuts_in(db, node))
        except NeedsEveryTime:
            raise self._refusal(f"needs each row's time, for {sql[:80]}") from None
        if not aligned and self.fragment.resolution_s < self.sharing.rule.granularity:
            raise self._refusal(f"cuts through a bucket, with {sql[:200]}")
        if not aligned:
            self._note("approximate", None)
        return at_time(db, node, f"time_bucket(to_microseconds({self._width_us}), {_TIME})")

    def _is_aligned(self, cut: syntax.Node) -> bool:
        if limits := list(comparands(cut)):
            (subject, *_), *_ = limits
            ends = time_limits(self.db, cut, subject) if is_time(subject) else []
            edges = (end.us + (end.is_lower != end.is_inclusive) for end in ends)
            return all(not edge % self._width_us for edge in edges)
        probe = f"make_timestamptz({min(self.sharing.now_us, MAX_TIME_US)} - range * {_PROBE_US})"
        edge = f"epoch_us(CAST({at_time(self.db, cut, probe)} AS TIMESTAMPTZ))"
        query = f"SELECT bool_and({edge} % {self._width_us} = 0) FROM range({_PROBES})"
        return bool(self.db.sql(query).fetchall()[0][0])

    def _note(self, use: str, first: int | None) -> None:
        rule = self.sharing.rule
        about = {"stream": fold(rule.stream), "source": "private", "sites": [self.sharing.site]}
        note = {**about, "use": use, "resolution_s": rule.granularity, "first": first}
        self.notes.append(Source.model_validate(note))

    def _refusal(self, reason: str) -> Forbidden:
        return self.sharing.refusal(f"The query {reason}")
