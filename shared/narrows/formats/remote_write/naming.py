"""The stream and the tags of a series.

Prometheus tells names apart by case and reserves none, so its names do not all fit a stream. What a
name loses is kept in a tag. Two series then never become one, whatever was written before or
elsewhere.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import orjson

from narrows.model.errors import BadInput
from narrows.model.names import (
    INTERNAL_PREFIX,
    MAX_COLUMNS,
    RESERVED,
    check_column_name,
    check_name,
    fold,
)

VALUE = "value"
METRIC = "__name__"
SPELLINGS = "__labels__"

_TAKEN = RESERVED | {VALUE, METRIC, SPELLINGS}
_PREFIX = "exported_"


@dataclass(frozen=True)
class Naming:
    stream: str
    constants: dict[str, str]
    """The tags that all such series have alike."""
    columns: dict[str, int]
    """For each other tag, the place of its label."""


def name_series(metric: str | None, labels: Sequence[str], stream: str | None) -> Naming:
    """`labels` are names, METRIC's among them. `stream`, if given, is for every metric.

    Raises BadInput for a series that cannot be stored.

    >>> naming = name_series("up", ["__name__", "job", "time"], None)
    >>> naming.stream, naming.columns, naming.constants
    ('up', {'job': 1, 'exported_time': 2}, {'__labels__': '{"exported_time":"time"}'})
    """
    if metric is None:
        raise BadInput(f"The series has no label {METRIC}. Give it a metric's name.")
    if len(labels) > MAX_COLUMNS - 3:
        raise BadInput(f"The series has over {MAX_COLUMNS - 3} labels. Drop some by relabelling.")
    if len(set(labels)) < len(labels):
        twice = next(name for name in labels if labels.count(name) > 1)
        raise BadInput(f"The series has the label {twice[:60]!r} twice. Send each once.")
    constants = {METRIC: metric} if stream or metric != fold(metric) else {}
    places = {name: place for place, name in enumerate(labels) if name != METRIC}
    plain = {name for name in places if name == fold(name) and _is_free(name)}
    columns, taken = {name: name for name in plain}, set(plain)
    for name in sorted(places.keys() - plain):
        column = name
        while fold(column) in taken or not _is_free(fold(column)):
            column = _PREFIX + column
        taken.add(fold(column))
        columns[name] = column
    if unusual := {fold(column): name for name, column in columns.items() if name not in plain}:
        constants[SPELLINGS] = orjson.dumps(unusual).decode()
    return Naming(
        stream or check_name("metric", metric),
        constants,
        {check_column_name(columns[name]): place for name, place in places.items()},
    )


def _is_free(folded: str) -> bool:
    return folded not in _TAKEN and not folded.startswith(INTERNAL_PREFIX)
