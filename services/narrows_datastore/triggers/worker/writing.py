"""Writes changes of state out as firings."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from narrows.algorithms.alarms import Turns, edges
from narrows.model.batch import MAX_TIME_US, rfc3339
from narrows_datastore.triggers.jobs import Fired, Loss, Verdict

MAX_AT_ONCE = 50_000
MAX_TEXT = 1000
MAX_VALUES_BYTES = 8192


@dataclass(frozen=True)
class Writer:
    trigger: str
    site: str
    stream: str

    def within_limit(self, turns: Turns, verdict: Verdict, *, has_state: bool) -> Turns:
        """The first of them, and those that leave each series in its true state."""
        if len(turns.rows) <= MAX_AT_ONCE:
            return turns
        kept = np.arange(len(turns.rows)) < MAX_AT_ONCE
        if has_state:
            # A series' turns alternate, so an even number of them can go.
            first, last = edges(turns.series)
            lasts = np.flatnonzero(last)
            kept[lasts[np.add.reduceat(~kept, np.flatnonzero(first), dtype=int) % 2 == 1]] = True
        if lost := int((~kept).sum()):
            reason = f"One batch of rows fired over {MAX_AT_ONCE} times. Narrow the condition."
            verdict.losses.append(Loss("when", reason, lost))
        return Turns._make(values[kept] for values in turns)

    def write(
        self,
        turns: Turns,
        keys: Sequence[str],
        values: Sequence[dict[str, Any]],
        *,
        has_state: bool,
    ) -> list[Fired]:
        batch, fired = secrets.token_hex(8), list[Fired]()
        series = {key: _plain(json.loads(key)) for key in set(keys)}
        times, states = np.minimum(turns.times, MAX_TIME_US).tolist(), turns.firing.tolist()
        for key, time_us, is_firing, some in zip(keys, times, states, values, strict=True):
            identity = f"{batch}-{len(fired)}"
            firing = {
                "id": identity,
                "trigger": self.trigger,
                "state": "firing" if is_firing else "resolved",
                "site": self.site,
                "stream": self.stream,
                "time": rfc3339(time_us),
                "series": series[key],
                "values": some,
            }
            about = key if has_state else None
            fired.append(Fired(identity, self.stream, time_us, as_json(firing), about, is_firing))
        return fired


def plain_rows(rows: pa.Table, count: int) -> list[dict[str, Any]]:
    """Without NULLs, and of bounded size. `count` is for a table that has no columns."""
    return list(map(_plain, rows.to_pylist())) if rows.num_columns else [{}] * count


def as_json(value: object) -> bytes:
    return orjson.dumps(value, default=str, option=orjson.OPT_UTC_Z)


def _plain(row: dict[str, Any]) -> dict[str, Any]:
    kept, room = {}, MAX_VALUES_BYTES
    for name, value in row.items():
        if isinstance(value, str):
            value = value[:MAX_TEXT]
            room -= len(value.encode())
        elif isinstance(value, Decimal):
            value = int(value) if value == int(value) and abs(value) < 2**63 else float(value)
        elif isinstance(value, float) and value - value:  # As a query's answer writes them.
            value = json.dumps(value)
        if value is not None and (room >= 0 or not isinstance(value, str)):
            kept[name] = value
    return kept
