"""One SQL expression in a trigger or a pipeline, as far as it can be checked without DuckDB."""

from itertools import accumulate
from typing import Annotated

from pydantic import BeforeValidator, Field

_MAX_CHARS, _MAX_DEPTH = 8000, 100
_DEPTH = dict.fromkeys("([{", 1) | dict.fromkeys(")]}", -1)


def _as_sql(given: object) -> str:
    if given is None:
        raise ValueError("it has no expression. Within { }, quote one that has a comma")
    if not isinstance(given, str | bool | int | float):
        raise ValueError("give one SQL expression, within quotes")
    if "\0" in (sql := str(given)):
        raise ValueError("the SQL has a NUL character, so remove it")
    # DuckDB's parser takes seconds and a gigabyte to refuse a few thousand.
    if max(accumulate(_DEPTH.get(char, 0) for char in sql[:_MAX_CHARS]), default=0) > _MAX_DEPTH:
        raise ValueError(f"the SQL is nested too deeply, so use fewer than {_MAX_DEPTH} levels")
    return sql


Sql = Annotated[str, Field(min_length=1, max_length=_MAX_CHARS), BeforeValidator(_as_sql)]
