"""What is written and asked, and how that is spelled."""

import json
from datetime import UTC, datetime, timedelta
from random import Random
from typing import get_args

from narrows_loadgen.faults.history import BUCKET_MS, Query, Row, Shape
from narrows_loadgen.faults.layout import APPEND, SERIES, STREAMS

WRITERS = {"batches": (SERIES, 8), "singles": (SERIES, 1), "keyed": (APPEND, 8)}
"""At each site: the stream, and the most rows in a write."""

_START = datetime(2025, 1, 1, tzinfo=UTC)
_START_MS = int(_START.timestamp()) * 1000
_RECENT_ROWS = 60
_WINDOW_MS = 8000
_SELECTED: dict[Shape, str] = {
    "rows": f"epoch_ms(time) - {_START_MS}, a, b",
    "field": f"epoch_ms(time) - {_START_MS}, a",
    "totals": f"epoch_ms(time_bucket(INTERVAL {BUCKET_MS // 1000} SECOND, time)) - {_START_MS}, "
    "count(*), sum(a), sum(b)",
    "latest": f"0, epoch_ms(max(time)) - {_START_MS}, last(a, time), last(b, time)",
}
_GROUPED = {"totals": " GROUP BY 1, 2, 3", "latest": " GROUP BY 1, 2"}


class Author:
    """One writer's rows: most are new, some are late, and in a series stream some overwrite."""

    def __init__(self, pick: Random, stream: str, most_rows: int) -> None:
        self._pick, self._stream, self._most_rows = pick, stream, most_rows
        self._times: list[int] = []
        self._used: set[int] = set()

    def rows(self, now_ms: int) -> list[Row]:
        pick, rows = self._pick, dict[int, Row]()
        earlier = len(self._times)
        for _ in range(pick.randint(1, self._most_rows)):
            a, b, luck = pick.getrandbits(30), pick.getrandbits(30), pick.random()
            if luck < 0.08 and earlier and self._stream == SERIES:
                first = 0 if luck < 0.01 else max(0, earlier - _RECENT_ROWS)
                ms = self._times[pick.randrange(first, earlier)]
                rows[ms] = pick.choice([Row(ms, a, b), Row(ms, a, None), Row(ms, None, b)])
                continue
            ms = pick.randint(0, now_ms) if luck > 0.96 else now_ms
            while ms in self._used:
                ms += 1
            self._used.add(ms)
            self._times.append(ms)
            rows[ms] = Row(ms, a, b)
        return list(rows.values())


def body(stream: str, writer: str, rows: list[Row]) -> str:
    """Line protocol or JSON, with times in milliseconds."""
    if stream == APPEND:
        return json.dumps(
            [{"time": _START_MS + ms, "writer": writer, "a": a, "b": b} for ms, a, b in rows]
        )
    lines = []
    for ms, a, b in rows:
        fields = ",".join(f"{k}={v}i" for k, v in (("a", a), ("b", b)) if v is not None)
        lines.append(f"{stream},writer={writer} {fields} {_START_MS + ms}")
    return "\n".join(lines)


def question(pick: Random, site: str, now_ms: int) -> Query:
    shape: Shape = pick.choice(get_args(Shape))
    first = pick.choice([now_ms - _WINDOW_MS // 2, pick.randint(0, now_ms)])
    window = None if shape in _GROUPED else (first, first + _WINDOW_MS)
    return Query(site, pick.choice(STREAMS), shape, window, allow_partial=pick.random() < 0.5)


def sql(query: Query) -> str:
    text = f"SELECT _site, writer, {_SELECTED[query.shape]} FROM {query.stream}"
    if query.window_ms:
        first, end = (_START + timedelta(milliseconds=ms) for ms in query.window_ms)
        text += f" WHERE time >= TIMESTAMPTZ '{first}' AND time < TIMESTAMPTZ '{end}'"
    return text + _GROUPED.get(query.shape, "")


def ms_of(time: str) -> float:
    return (datetime.fromisoformat(time) - _START) / timedelta(milliseconds=1)
