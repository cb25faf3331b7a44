"""The columns of a summary: a file with one row for each series and bucket of time.

`time` is that of the first row summarised. A **key** has the one value that those rows share. Any
other field has its last value under its own name, and its statistics beside it.
"""

import orjson
from pydantic import BaseModel

from narrows.model.coverage import Ranges
from narrows.model.names import INTERNAL_PREFIX
from narrows.model.summaries import Sketch

ROWS = f"{INTERNAL_PREFIX} rows"
LAST_TIME = f"{INTERNAL_PREFIX} last time"

_SKETCH = f"{INTERNAL_PREFIX} sketch "


class Summary(BaseModel, frozen=True):
    width_s: int
    required_s: int = 0
    """Of a rollup that is finer than its aggregators require, their width."""
    through: tuple[int, ...] = ()
    """The finer widths that some of its rows have had."""
    of: Ranges = Ranges()
    """A few ranges that hold the commits of the raw rows."""
    handed: Ranges = Ranges()
    """If any, the parent kept these commits, which are all of its rows in a finer form."""


def statistic(name: str, field: str) -> str:
    return f"{INTERNAL_PREFIX} {name} of {field}"


def sketch_column(sketch: Sketch) -> str:
    about = [sketch.form, sketch.columns, sketch.settings]
    return _SKETCH + orjson.dumps(about, option=orjson.OPT_SORT_KEYS).decode()


def sketch_in(column: str) -> Sketch | None:
    if not column.startswith(_SKETCH):
        return None
    form, columns, settings = orjson.loads(column.removeprefix(_SKETCH))
    return Sketch(form=form, columns=columns, settings=settings)


def is_derived(column: str) -> bool:
    return column.startswith(INTERNAL_PREFIX)
