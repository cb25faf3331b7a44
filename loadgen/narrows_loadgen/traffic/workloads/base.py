"""What every workload provides.

A site's rows are numbered from 1970: at `rate` rows a second, row `n` has the time `n / rate`. A
row's values depend only on the seed, the site, the rate and that number. So any range can be made
at any moment, and a writer that falls behind has nothing to queue.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Protocol

import numpy as np
import pyarrow as pa

from narrows.model.names import sql_name
from narrows.model.schema import Identity

_DASHBOARD_S = 300
_ANALYSIS_S = 900
_PANELS_PER_QUESTION = 3


class Rows(Protocol):
    def take(self, first: int, count: int) -> pa.Table:
        """The `count` rows from number `first` on. `count` is at least 1."""


@dataclass(frozen=True)
class Workload:
    identity: Identity
    tags: tuple[str, ...]
    rows: Callable[[int, str, int], Rows]
    """From the seed, the site's name and the rate."""
    panels: Callable[[str], dict[str, str]]
    """SQL by name, from the `FROM … WHERE …` that picks the rows."""
    questions: Callable[[str, int], dict[str, str]]
    """The same, for each round of an analyst's."""

    def dashboard(self, stream: str, now_s: int) -> dict[str, str]:
        """Queries that the sites can aggregate."""
        return self.panels(_window(stream, now_s, _DASHBOARD_S))

    def analysis(self, stream: str, now_s: int, round_number: int) -> dict[str, str]:
        """Queries that need raw rows."""
        return self.questions(_window(stream, now_s, _ANALYSIS_S), round_number)

    def query(self, stream: str, now_s: int, number: int) -> tuple[str, str]:
        """The name and SQL of a run's query: a few panels, then a question, each in rotation."""
        asked, place = divmod(number, _PANELS_PER_QUESTION + 1)
        if place < _PANELS_PER_QUESTION:
            panels = list(self.dashboard(stream, now_s).items())
            return panels[(number - asked) % len(panels)]
        round_number, turn = divmod(asked, len(self.analysis(stream, now_s, 0)))
        return list(self.analysis(stream, now_s, round_number).items())[turn]


def times_us(numbers: np.ndarray, rate: int) -> np.ndarray:
    seconds, within = np.divmod(numbers, rate)
    times: np.ndarray = seconds * 1_000_000 + within * 1_000_000 // rate
    return times


def _window(stream: str, now_s: int, span_s: int) -> str:
    since, until = (datetime.fromtimestamp(s, UTC).isoformat() for s in (now_s - span_s, now_s))
    return f"FROM {sql_name(stream)} WHERE time BETWEEN '{since}' AND '{until}'"
