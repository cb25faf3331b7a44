"""Whether and how a pipeline sheds load, and the manager's plan for it. See docs/shedding.md."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, model_validator

from narrows.model.boxes import Part
from narrows.model.names import ColumnName, Columns
from narrows.model.quantities import Span

DROP_PLAN = "drop-plan"

DEFAULT_DELAY_S, LEAST_DELAY_S = 5.0, 0.25
MAX_POINTS = 32

_GOOD_UTILITY = 0.9
_SPAN = TypeAdapter[float](Span)

Policy = Literal["none", "source", "local", "mera", "two-pass"]
Sheds = Literal["never", "own", "any"]
"""What a task may drop rows for: nothing, its own overload, or also that of the tasks after it."""
Curve = dict[float, float]
"""Utility at some points, in order. It is straight between them, and level beyond."""


def _number(given: object) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(str(given))):
            return number
    raise ValueError(f"{str(given)[:60]!r} is not a number, such as 0.5")


def _share(given: object) -> float:
    text = str(given).strip()
    with suppress(ValueError):
        if 0 <= (share := _number(text.removesuffix("%")) / (100 if "%" in text else 1)) <= 1:
            return share
    raise ValueError(f"{text[:60]!r} is not a share from 0 to 1, such as 0.5 or 50%")


def _headroom(given: object) -> float:
    if not 0.05 <= (share := _share(given)) <= 0.9:
        raise ValueError("give from 5% to 90%")
    return share


def _span(given: object) -> float:
    try:
        return _SPAN.validate_python(given)
    except ValueError:
        raise ValueError(f"{str(given)[:60]!r} is not a span, such as 500ms or 10s") from None


def _curve(place: Callable[[object], float], example: str, axis: str = "") -> BeforeValidator:
    """Along an `axis`, utility cannot rise."""

    def read(given: object) -> Curve:
        listed = given if isinstance(given, list) else []
        pairs = list(given.items()) if isinstance(given, dict) else listed
        if not (2 <= len(pairs) <= MAX_POINTS and all(map(_is_pair, pairs))):
            raise ValueError(f"give the utility at 2 to {MAX_POINTS} points, as in {example}")
        if any(utility is None for _, utility in pairs):
            raise ValueError(f"give each point a utility, after a colon and a space: {example}")
        points = sorted((place(at), _share(utility)) for at, utility in pairs)
        for (at, utility), (further, then) in pairwise(points):
            if at == further:
                raise ValueError(f"it has two points at {at:g}")
            if axis and then > utility:
                raise ValueError(f"utility cannot rise with {axis}, as it does after {at:g}")
        if not any(utility for _, utility in points):
            raise ValueError("its utility is 0 everywhere")
        return dict(points)

    return BeforeValidator(read)


def _is_pair(given: object) -> bool:
    return isinstance(given, list | tuple) and len(given) == 2


def _one_column(given: object) -> object:
    if not (isinstance(given, dict) and len(given) == 1):
        raise ValueError("give one column and its graph, as in {temperature: {60: 0, 90: 1}}")
    return given


_OverDelay = Annotated[Curve, _curve(_span, "{1s: 1, 10s: 0}", "delay")]
_OverDropped = Annotated[Curve, _curve(_share, "{0%: 1, 50%: 0.8, 100%: 0}", "the share dropped")]
_OverValues = Annotated[Curve, _curve(_number, "{60: 0, 90: 1}")]


class Qos(Part):
    delay: _OverDelay | None = None
    dropped: _OverDropped | None = None
    values: Annotated[dict[ColumnName, _OverValues], BeforeValidator(_one_column)] | None = None
    each: Columns | None = None
    """The columns that name a series, each of which stays represented."""
    whole_windows: bool = False

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if sum(map(bool, (self.values, self.each, self.whole_windows))) > 1:
            raise ValueError("rows are chosen by one of `values`, `each` and `whole_windows`")
        if (delay_s := self.delay_s) is not None and delay_s < LEAST_DELAY_S:
            raise ValueError(
                f"`delay` has lost a tenth of its utility after {delay_s * 1000:.0f} ms, and no "
                f"pipeline can keep to less than {LEAST_DELAY_S * 1000:.0f} ms"
            )
        return self

    @property
    def is_about_drops(self) -> bool:
        return bool(self.dropped or self.values or self.each or self.whole_windows)

    @property
    def delay_s(self) -> float | None:
        """The end of the good zone: where a tenth of the utility is lost, or the last point."""
        if not self.delay:
            return None
        good = _GOOD_UTILITY * max(self.delay.values())
        for (at, utility), (further, then) in pairwise(self.delay.items()):
            if then < good:
                return at + (further - at) * (utility - good) / (utility - then)
        return max(self.delay)


class Shedding(Part):
    policy: Annotated[Policy, BeforeValidator(lambda given: str(given).lower())] = "two-pass"
    headroom: Annotated[float, BeforeValidator(_headroom)] = 0.1
    """The share of a task's capacity that a plan leaves free."""


def as_shedding(given: object) -> object:
    """`true`, `false` and a policy's name are short for the whole."""
    if isinstance(given, bool):
        return {} if given else None
    return {"policy": given} if isinstance(given, str) else given


def task_id(task: str, number: int | str) -> str:
    return f"{task}/{number}"


_Shares = Mapping[str, Annotated[float, Field(gt=0, le=1)]]


class Drops(BaseModel, frozen=True):
    """For one pipeline. A task that is not named keeps all."""

    run: str
    """It holds for this run alone."""
    keep: _Shares = {}
    catching_up: _Shares = {}
    """What is kept while rows queue."""
    reason: str = ""


class DropPlan(BaseModel, frozen=True):
    pipelines: dict[str, Drops] = {}
    """By folded name."""
    renewal: int = 0
    lifetime_s: float = 0
    """From when it arrives."""
