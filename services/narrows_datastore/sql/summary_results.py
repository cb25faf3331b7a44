"""A fragment's result over summaries, as far as they can give it, and what they cannot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

from narrows.algorithms.summaries.aggregator import covers, create
from narrows.backends.sql import syntax
from narrows.backends.sql.confined import Connection, no_rows, types_of
from narrows.model.names import TIME, fold
from narrows.model.sources import Source
from narrows_datastore.fragment import SKETCH, Fragment, State
from narrows_datastore.jobs import FileSource, RowSource
from narrows_datastore.sql.scan import columns_read
from narrows_datastore.sql.statements import empty_result, over_states
from narrows_datastore.sql.summary_files import COUNT, FILE, FIRST, LAST, Alike, alike, of_constant
from narrows_datastore.sql.time_cuts import NeedsEveryTime, cuts_in, is_time, same_at
from narrows_datastore.sql.wanted_widths import wanted_widths

_FROM_STATISTICS = {
    **{name: f"{{{name}}}" for name in ("count", "sum", "min", "max")},
    "any_value": "{last}",
    "bool_and": "{min}",
    "bool_or": "{max}",
    "moments": "struct_pack(n := {count}, mean := CAST({sum} AS DOUBLE) / {count}, m2 := {m2})",
}
# What repeating a value does not change.
_BY_VALUES_ALONE = ("distinct",)


class _Fit(IntEnum):
    """Of one row of a summary."""

    FILTERED_OUT = 0
    EXACT = 1
    CUT = 2
    """The fragment would treat the rows that it stands for differently, by their times."""
    NO_SKETCH = 3


class _Unanswerable(Exception):
    pass


@dataclass
class Summarised:
    results: list[str] = field(default_factory=list)
    """Each is traced."""
    raw: list[FileSource | RowSource] = field(default_factory=list)
    """What is still to be read."""
    rollups: set[str] = field(default_factory=set)
    """The files of those that have been read in place of their rows."""
    notes: list[Source] = field(default_factory=list)


def over_summaries(
    db: Connection, fragment: Fragment, sources: Sequence[FileSource | RowSource]
) -> Summarised:
    found, coarse, rolled_up = Summarised(), [], {}
    for source in sources:
        if isinstance(source, FileSource) and source.rollup:
            rolled_up[source.rollup.file] = source
        elif isinstance(source, FileSource) and source.partition.summary:
            coarse.append(source)
        else:
            found.raw.append(source)
    for files in alike(coarse):
        _read_coarse(db, fragment, files, found)
    rollups = (replace(one, partition=one.rollup) for one in rolled_up.values() if one.rollup)
    for files in alike(rollups):
        used = _read_rollups(db, fragment, files, found)
        found.rollups.update(one.partition.file for one in used)
    found.raw += [one for file, one in rolled_up.items() if file not in found.rollups]
    return found


def _read_coarse(db: Connection, fragment: Fragment, files: Alike, found: Summarised) -> None:
    note = Source(
        stream=fold(fragment.stream),
        source="coarsened",
        use="left out",
        sites=(files.site,),
        resolution_s=files.width_s,
    )
    try:
        reading = _Reading(db, fragment, files)
    except (_Unanswerable, NeedsEveryTime):
        spans = [span for one in files.files for span in one.partition.contents.spans]
        if reached := fragment.reaches(spans):
            found.notes.append(note.model_copy(update={"first": reached[0], "last": reached[1]}))
        return
    used = [_Fit.EXACT, _Fit.CUT] if files.width_s <= fragment.resolution_s else [_Fit.EXACT]
    for _, fit, first, last in reading.fits():
        use = "exact" if fit == _Fit.EXACT else "approximate" if fit in used else "left out"
        times = {} if fit == _Fit.EXACT else {"first": first, "last": last}
        found.notes.append(note.model_copy(update={"use": use, **times}))
    found.results.append(reading.result(used))
    found.notes += reading.notes


def _read_rollups(
    db: Connection, fragment: Fragment, files: Alike, found: Summarised
) -> list[FileSource]:
    """Returns those that answer exactly for all of their partition."""
    try:
        reading = _Reading(db, fragment, files)
    except (_Unanswerable, NeedsEveryTime):
        return []
    stream, sites, fits = fold(fragment.stream), (files.site,), reading.fits()
    note = Source(stream=stream, source="rollup", use="exact", sites=sites)
    for width_s in reading.wanted(fits):
        found.notes.append(note.model_copy(update={"use": "wanted", "resolution_s": width_s}))
    unfit = {number for number, fit, _, _ in fits if fit != _Fit.EXACT}
    if used := [one for number, one in enumerate(files.files) if number not in unfit]:
        found.results.append(_Reading(db, fragment, Alike(used)).result([_Fit.EXACT]))
        found.notes += [note.model_copy(update={"resolution_s": files.width_s}), *reading.notes]
    return used


class _Reading:
    """Raises _Unanswerable or NeedsEveryTime, unless the files have all that the fragment reads."""

    def __init__(self, db: Connection, fragment: Fragment, files: Alike) -> None:
        if not fragment.grouped:
            raise _Unanswerable
        self._db, self._fragment, self._files = db, fragment, files
        self.notes: list[Source] = []
        self._sketches: list[str] = []
        self._unmade: set[int] = set()
        self._cuts: list[syntax.Node] = []
        steady = list(map(self._steady, fragment.filters))
        ruled_out = [
            f"({same} AND NOT coalesce({sql}, false))"
            for same, sql in zip(steady, fragment.filters, strict=True)
        ]
        steady += map(self._steady, fragment.keys)
        steady += [self._steady(state.filter) for state in fragment.states if state.filter]
        self._states = list(self._each_state())
        self._fit = (
            f"CASE WHEN {' OR '.join(ruled_out) or 'false'} THEN {_Fit.FILTERED_OUT:d} "
            + "".join(f"WHEN {sql} IS NULL THEN {_Fit.NO_SKETCH:d} " for sql in self._sketches)
            + f"WHEN {' AND '.join(steady) or 'true'} THEN {_Fit.EXACT:d} ELSE {_Fit.CUT:d} END"
        )
        self._rows = files.rows_sql(fragment.columns)

    def fits(self) -> list[tuple[int, int, int, int]]:
        """For each file and fit but the first, the first and last time."""
        return self._db.sql(
            f"SELECT {FILE}, {self._fit}, epoch_us(min({FIRST})), epoch_us(max({LAST})) "
            f"FROM {self._rows} WHERE {self._fit} > 0 GROUP BY 1, 2"
        ).fetchall()

    def wanted(self, fits: Sequence[tuple[int, int, int, int]]) -> set[int]:
        """Finer rollups that answer count too, since nothing else would keep them."""
        summaries = (one.partition.summary for one in self._files.files)
        required_s = max(one.required_s for one in summaries if one)
        if not (self._cuts and any(required_s or fit == _Fit.CUT for _, fit, _, _ in fits)):
            return set()
        first, last = min(one[2] for one in fits), max(one[3] for one in fits)
        return wanted_widths(self._db, self._cuts, first, last, required_s or self._files.width_s)

    def result(self, used: Sequence[_Fit]) -> str:
        rows = f"(FROM {self._rows} WHERE {self._fit} IN ({', '.join(f'{n:d}' for n in used)}))"
        return over_states(self._fragment, rows, self._states, self._unmade)

    def _steady(self, sql: str) -> str:
        """Whether an expression over the keys has one value in all the rows summarised."""
        cuts = cuts_in(self._db, self._over_keys(sql))
        self._cuts += cuts
        return same_at(self._db, cuts, FIRST, LAST)

    def _over_keys(self, sql: str) -> syntax.Node:
        node = syntax.parse_expression(self._db, sql)
        if not all(map(self._files.is_key, columns_read(node))):
            raise _Unanswerable
        return node

    def _each_state(self) -> Iterator[str]:
        fragment = self._fragment
        types = types_of(self._db, empty_result(fragment))[len(fragment.keys) :]
        for number, (state, kind) in enumerate(zip(fragment.states, types, strict=True)):
            if state.kind == SKETCH and self._is_by_values(state):
                self._unmade.add(number)
                sql = state.arguments[0]
            else:
                sql = f"CAST({self._state(state)} AS {kind})"
            yield f"CASE WHEN {state.filter} THEN {sql} END" if state.filter else sql

    def _state(self, state: State) -> str:
        if state.kind == SKETCH:
            return self._sketch(state)
        if state.kind == "rows":
            return COUNT
        subject, *by = (syntax.parse_expression(self._db, sql) for sql in state.arguments)
        if is_time(subject) and state.kind in ("count", "min", "max"):
            return {"count": COUNT, "min": FIRST, "max": LAST}[state.kind]
        if state.kind == "count_if" or (state.kind == "sum" and self._is_boolean(state)):
            return self._statistics(f"CAST({state.arguments[0]} AS INTEGER)")["sum"]
        known = self._statistics(state.arguments[0])
        if state.kind in ("arg_min", "arg_max") and is_time(by[0]):
            end = "first" if state.kind == "arg_min" else "last"
            pair = f"struct_pack(arg := {known[end]}, val := {known[f'{end} time']})"
            return f"CASE WHEN {known[end]} IS NOT NULL THEN {pair} END"
        if state.kind not in _FROM_STATISTICS:
            raise _Unanswerable
        return _FROM_STATISTICS[state.kind].format_map(known)

    def _statistics(self, sql: str) -> dict[str, str]:
        if name := self._column(sql):
            if name == TIME or not (known := self._files.statistics(name, self._type(name))):
                raise _Unanswerable
            return known
        if TIME in columns_read(self._over_keys(sql)):
            raise _Unanswerable
        return of_constant(sql)

    def _is_boolean(self, state: State) -> bool:
        query = f"SELECT {state.arguments[0]} FROM ({no_rows(self._fragment.columns)})"
        return types_of(self._db, query)[0].id == "boolean"

    def _is_by_values(self, state: State) -> bool:
        read = columns_read(syntax.parse_expression(self._db, state.arguments[0]))
        over_keys = TIME not in read and all(map(self._files.is_key, read))
        return over_keys and state.form in _BY_VALUES_ALONE

    def _sketch(self, state: State) -> str:
        """The stored ones that are as fine as is asked for, or as is allowed."""
        columns = tuple(fold(self._column(sql) or "") for sql in state.arguments)
        usable: list[str] = []
        for stored, sql in self._files.sketches():
            if (stored.form, stored.columns) != (state.form, columns):
                continue
            error = create(stored.form, **stored.settings).error
            if covers(state.form, stored.settings, state.settings):
                usable.insert(0, sql)
            elif 0 < error <= self._fragment.max_error and covers(
                state.form, state.settings, stored.settings
            ):
                usable.append(sql)
                self.notes.append(sketch_note(self._fragment, state.form, error))
        if not usable:
            raise _Unanswerable
        self._sketches.append(f"coalesce({', '.join(usable)})")
        return self._sketches[-1]

    def _column(self, sql: str) -> str | None:
        node = syntax.parse_expression(self._db, sql)
        return node["column_names"][0] if syntax.is_a(node, "COLUMN_REF") else None

    def _type(self, column: str) -> str:
        return self._fragment.columns.get(column, "")


def sketch_note(fragment: Fragment, form: str, error: float) -> Source:
    stream, rounded = fold(fragment.stream), float(f"{error:.3g}")
    about = Source(stream=stream, source="sketch", use="approximate" if error else "exact")
    return about.model_copy(update={"form": form, "error": rounded})
