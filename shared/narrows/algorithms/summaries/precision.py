"""From the error that a requirement allows to an aggregator's settings, and what those cost."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from narrows.algorithms.summaries.aggregator import Aggregator, create, settings_key
from narrows.model.errors import BadInput
from narrows.model.names import fold
from narrows.model.requirements import Requirement
from narrows.model.schema import ColumnType
from narrows.model.summaries import ROLLUP, Installed, Sketch


class _Step(NamedTuple):
    bound: float
    settings: dict[str, Any]


def completed(spec: Installed) -> Installed:
    """The aggregator that `spec` asks for, with folded names and all its settings.

    A requirement's `error` gives the coarsest settings that keep to it. All errors choose from one
    series of steps, so that the finer of two always covers the other. Raises BadInput.

    >>> asked = Requirement(stream="s", resolution="1m", form="quantiles", columns="V", error=0.01)
    >>> completed(asked).settings
    {'k': 400}
    """
    columns = tuple(map(fold, spec.columns))
    if len(set(columns)) < len(columns):
        raise BadInput("A column is named twice. Remove one.")
    error = spec.error if isinstance(spec, Requirement) else None
    return Installed.model_construct(
        stream=fold(spec.stream),
        resolution=spec.resolution,
        form=spec.form,
        columns=columns,
        settings=_settings(spec.form, columns, settings_key(spec.settings), error),
    )


def coarser(requirement: Requirement) -> list[Requirement]:
    """The same requirement at each larger error, from the least."""
    if requirement.form == ROLLUP:
        return []
    present = create(requirement.form, **completed(requirement).settings)
    others = {k: v for k, v in requirement.settings.items() if k not in present.finest}
    errors = (step.bound for step in _ladder(requirement.form, settings_key(others)))
    return [
        requirement.model_copy(update={"settings": others, "error": _rounded_up(error)})
        for error in errors
        if error > present.bound
    ]


def check_types(spec: Installed, types: Sequence[ColumnType]) -> None:
    """Raises BadInput unless the aggregator takes columns of these types."""
    _try(create(spec.form, **spec.settings), spec.columns, types)


def sketch_bytes(spec: Installed | Sketch, rows: float) -> float:
    """An estimate, for a completed spec and so many rows."""
    return _estimate(spec.form, settings_key(spec.settings), rows)


@lru_cache(maxsize=4096)
def _settings(
    form: str, columns: tuple[str, ...], given: bytes, error: float | None
) -> dict[str, Any]:
    settings = orjson.loads(given) if error is None else _within(form, orjson.loads(given), error)
    if form == ROLLUP:
        return {}
    _try(create(form, **settings), columns, [None] * len(columns))
    return create(form, **settings).settings


def _try(
    aggregator: Aggregator, columns: Sequence[str], types: Sequence[ColumnType | None]
) -> None:
    """Without types, only the number of columns is checked."""
    # Here, so that a manager without requirements never loads Arrow.
    import pyarrow as pa

    from narrows.model.batch import ARROW_TYPES

    one = [pa.array([1]).cast(ARROW_TYPES[kind]) if kind else pa.nulls(1) for kind in types]
    try:
        aggregator.add(pa.table(one, list(columns)))
    except BadInput as error:
        if all(types) or "columns" in error.facts:
            raise
    except (pa.ArrowException, TypeError, ValueError) as error:  # From another package's kind.
        if all(types):
            raise BadInput(f"{error}.") from None


def _within(form: str, settings: dict[str, Any], error: float) -> dict[str, Any]:
    if form == ROLLUP or not (given := create(form, **settings)).bound:
        raise BadInput(f"The form {form!r} is exact. Leave out `error`.")
    if error >= 1 and given.error_is_a_share:
        raise BadInput(
            f"The error of {form!r} is a share, so {error:g} would allow {error:.0%}. "
            "Give less than 1, such as 0.05 or 5%."
        )
    if both := sorted(settings.keys() & given.finest.keys()):
        raise BadInput(f"Give either `error` or the setting {both[0]!r}, which decides it.")
    steps = _ladder(form, settings_key(settings))
    if steps[0].bound > error:
        least = _rounded_up(steps[0].bound)
        raise BadInput(f"The least error of {form!r} is {least:g}. Allow that or more.")
    return [step for step in steps if step.bound <= error][-1].settings


# These cache no aggregator, since DataSketches reports one that is alive at exit as a leak.
@lru_cache(maxsize=1024)
def _ladder(form: str, given: bytes) -> list[_Step]:
    settings = orjson.loads(given)
    finest = create(form, **settings | create(form, **settings).finest)
    return [_Step(create(form, **step).bound, step) for step in finest.steps()]


@lru_cache(maxsize=4096)
def _estimate(form: str, settings: bytes, rows: float) -> float:
    return create(form, **orjson.loads(settings)).estimate_bytes(rows)


def _rounded_up(error: float) -> float:
    """To two digits."""
    if (near := float(f"{error:.2g}")) >= error:
        return near
    return float(f"{near + 10 ** (math.floor(math.log10(error)) - 1):.2g}")
