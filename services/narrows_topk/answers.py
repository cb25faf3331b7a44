"""A ranking as JSON, with values written as a query writes them."""

import math
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import orjson
import pyarrow as pa

from narrows.algorithms.topk.rows import is_whole, keys_of, scores_of
from narrows.model.batch import rfc3339
from narrows.model.limits import complete_until
from narrows.model.sources import facts_of
from narrows_topk.coordinator import Outcome


def answer(outcome: Outcome, k: int, elapsed_s: float, *, keys_as_lists: bool) -> bytes:
    progress = outcome.progress
    sources = facts_of(progress.sources)
    has_every_row = not progress.missing and sources.pop("exact", True)
    exact = outcome.ranking.highs is None and has_every_row
    rows = outcome.ranking.rows[:k]
    keys = zip(*map(_values, keys_of(rows).columns), strict=True)
    items = [
        {"key": key if keys_as_lists else key[0], "score": score}
        for key, score in zip(keys, _values(scores_of(rows)), strict=True)
    ]
    if not exact:
        for item, high in zip(items, _highs(outcome, items, has_every_row), strict=False):
            item |= {"low": item["score"], "high": high}
    facts: dict[str, Any] = {"items": items, "exact": exact, "rounds": progress.rounds}
    facts["missing_sites"] = sorted(progress.missing)
    if progress.missing:
        facts["complete_until"] = complete_until(progress.missing)
    facts["stats"] = {
        "items": progress.items,
        "link_bytes": progress.link_bytes,
        "elapsed_ms": round(elapsed_s * 1000, 1),
    }
    return orjson.dumps(facts | sources)


def _highs(outcome: Outcome, items: list[dict[str, Any]], has_every_row: bool) -> Iterator[Any]:
    """Nothing bounds what a missing site, or a row that has aged, may add."""
    ranking = outcome.ranking
    whole = is_whole(ranking.rows.schema.types[-1])
    for place, item in enumerate(items):
        if ranking.highs is None or not has_every_row:
            yield None
        elif math.isnan(high := float(ranking.highs[place])):
            yield item["score"]
        else:
            yield _number(math.floor(high) if whole else high)


def _values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    if pa.types.is_timestamp(column.type):
        return [None if us is None else _time(us) for us in column.cast("int64").to_pylist()]
    return list(map(_number, column.to_pylist()))


def _time(microseconds: int) -> str:
    return re.sub(r"(\.\d*?)0+Z", r"\1Z", rfc3339(microseconds))


def _number(value: Any) -> Any:
    if isinstance(value, Decimal) or type(value) is int:
        return orjson.Fragment(str(value))
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value
