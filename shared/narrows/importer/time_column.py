"""Which column holds the time, or which two."""

import re
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa

from narrows.formats.rows.cells import Cells, show, show_all
from narrows.formats.rows.epochs import NUMBER
from narrows.formats.rows.layout import TIME_NAMES
from narrows.formats.rows.time_text import looks_like
from narrows.formats.rows.times import read_typed
from narrows.model.errors import BadInput
from narrows.model.names import TIME, fold

_SAMPLE = 20
_TIME_WORDS = TIME_NAMES | {"unixtime", "zeit", "zeitstempel"}


def find_time_columns(cells: Cells, wanted: Sequence[str]) -> list[str]:
    """The columns that --time names or, without it, the only ones that can be meant."""
    by_fold = {fold(name): name for name in cells.columns}
    if wanted:
        if len(wanted) == 1 and fold(wanted[0]) not in by_fold:
            wanted = re.split(r"\s*[,+]\s*", wanted[0])
        for name in wanted:
            if fold(name) not in by_fold:
                raise BadInput(
                    f"--time names {show(name)}, but the columns are {show_all(cells.columns)}."
                )
        return [by_fold[fold(name)] for name in wanted]

    looks = {name: _look(array) for name, array in cells.columns.items()}
    dates, clocks, both = (
        [name for name in looks if looks[name] == look] for look in ("date", "clock", "datetime")
    )
    named_time = by_fold.get(TIME)
    if named_time and named_time not in clocks and not (dates and looks[named_time] == "other"):
        return [named_time]
    if named_time:
        clocks = [named_time]
    hinted = [name for name in looks if _TIME_WORDS & set(re.split(r"[\W_]+", fold(name)))]
    pairs = [[date, clock] for date in dates for clock in clocks]
    exact = [name for name in hinted if fold(name) in _TIME_WORDS and name not in dates + clocks]
    candidates = (
        [[name] for name in both] + pairs
        or [[name] for name in dates + exact]
        or [[name] for name in hinted if name not in clocks]
    )
    if len(candidates) > 1:
        usual = [names for names in candidates if all(fold(n) in _TIME_WORDS for n in names)]
        candidates = usual if len(usual) == 1 else candidates
    if len(candidates) > 1:
        choices = show_all(",".join(names) for names in candidates)
        raise BadInput(f"Several columns could be the time: {choices}. Choose with --time.")
    if not candidates:
        raise BadInput(
            f"None of the columns {show_all(cells.columns)} looks like a date and time. Name it "
            "with --time, or give --arrival-time to use the time of the import."
        )
    return candidates[0]


def _look(array: pa.Array) -> str:
    """What most of a column's first values seem to be."""
    sample = array.drop_null()[:_SAMPLE]
    if pa.types.is_date(array.type):
        return "date"
    if pa.types.is_timestamp(array.type):
        at_midnight = read_typed(sample).seconds % 86_400 == 0
        return "date" if at_midnight.all() else "datetime"
    votes = Counter(map(_look_of, sample.cast(pa.string()).to_pylist()))
    # A spreadsheet writes midnight as a bare date.
    if votes["datetime"]:
        votes["datetime"] += votes.pop("date", 0)
    return votes.most_common(1)[0][0] if votes.total() else "other"


def _look_of(text: str) -> str:
    look = looks_like(re.sub(r"[ T]00:00(:00)?$", "", text))
    return look or ("number" if re.match(NUMBER, text) else "other")
