"""The pipeline operator `pause`, which stands for slow work."""

import math
import time
from collections.abc import Sequence

import pyarrow as pa


class Pause:
    """Takes `ms` a row. The task numbered `slow` takes twice that, `during` two Unix times."""

    reads = ("time",)

    def __init__(
        self,
        ms: float = 1,
        column: str = "paused_at",
        slow: int | None = None,
        during: Sequence[float] = (0, math.inf),
    ) -> None:
        self.adds = {column: pa.timestamp("us", "UTC")}
        self._row_s, self._column, self._slow = float(ms) / 1000, column, slow
        self._first, self._last = map(float, during)
        self._is_slow = False

    def begin(self, task: int) -> None:
        self._is_slow = task == self._slow

    def __call__(self, rows: pa.Table) -> dict[str, pa.Array]:
        # A long batch may span a change of pace.
        now, left_s = time.time(), len(rows) * self._row_s
        before_s = min(left_s, max(0, self._first - now))
        slowed_s = min(left_s - before_s, max(0, self._last - now - before_s) / 2)
        time.sleep(left_s + slowed_s * self._is_slow)
        ended = pa.scalar(time.time_ns() // 1000, self.adds[self._column])
        return {self._column: pa.repeat(ended, len(rows))}
