"""The body of `POST /v1/topk`."""

import re
from datetime import datetime
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from narrows.model.durations import moment_at
from narrows.model.errors import BadInput
from narrows.model.names import ColumnName, StreamName, check_name, fold
from narrows.model.topk import MAX_K, MAX_KEY_COLUMNS, Algorithm, Selection
from narrows.runtime.questions import Moment, Question

_COUNT = re.compile(r"count\s*\(\s*\*\s*\)", re.I)
_SUM = re.compile(r"sum\s*\((.*)\)", re.I | re.S)
_WHERE = re.compile(r"^\s*where\s", re.I)
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


class TopkQuestion(Question):
    example = '{"stream": "faults", "key": "code", "score": "count(*)", "k": 10}'

    stream: StreamName
    key: ColumnName | list[ColumnName] = Field(description="A column, or a list of columns.")
    score: str = Field(description="`sum(COLUMN)` or `count(*)`.")
    k: int = Field(ge=1, le=MAX_K, strict=True)
    where: str | None = Field(None, pattern="^[^\\x00]*$", description="A SQL condition.")
    since: Moment | None = Field(None, description="The first time, or a span before now: `24h`.")
    until: Moment | None = Field(None, description="The first time that is left out.")
    algorithm: Algorithm = "certified"
    error_budget: float | None = Field(
        None, gt=0, allow_inf_nan=False, description="The mean rank error, for `1pa` and `2pa`."
    )

    @field_validator("key", mode="before")
    @classmethod
    def _names_columns(cls, given: Any) -> Any:
        names = given if isinstance(given, list) else [given]
        if not (0 < len(names) <= MAX_KEY_COLUMNS and all(isinstance(n, str) for n in names)):
            raise ValueError(f"give a column's name, or a list of 1 to {MAX_KEY_COLUMNS} names")
        if len(set(map(fold, names))) < len(names):
            raise ValueError("it names a column twice")
        try:
            for name in names:
                check_name("column", name)
        except BadInput as error:
            raise ValueError(error.detail) from None
        return given

    @field_validator("algorithm", mode="before")
    @classmethod
    def _in_any_case(cls, given: Any) -> Any:
        if given is None:
            return "certified"
        return re.sub("(?<=pa)/avg$", "", given.lower()) if isinstance(given, str) else given

    @model_validator(mode="after")
    def _budget_has_a_use(self) -> Self:
        if self.error_budget is not None and self.algorithm not in ("1pa", "2pa"):
            raise ValueError("`error_budget` is only for the algorithms 1pa and 2pa")
        return self

    def selection(self, now: datetime) -> Selection:
        since, until = (moment_at(t, now) if t else None for t in (self.since, self.until))
        if since and until and until <= since:
            raise BadInput("`until` must be after `since`, as it is the first time left out.")
        return Selection(
            stream=self.stream,
            keys=(self.key,) if isinstance(self.key, str) else tuple(self.key),
            summed=_summed(self.score.strip()),
            where=_WHERE.sub("", self.where or "").strip() or None,
            since=since,
            until=until,
        )


def _summed(score: str) -> str | None:
    if _COUNT.fullmatch(score):
        return None
    if not (found := _SUM.fullmatch(score)):
        raise BadInput(
            f"The score {score[:100]!r} is neither sum(COLUMN) nor count(*). Ask for any other "
            "in SQL."
        )
    quoted = _QUOTED.fullmatch(name := found[1].strip())
    return check_name("column", quoted[1].replace('""', '"') if quoted else name)
