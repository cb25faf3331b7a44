"""Where a manager reads the metrics of its own site."""

from collections.abc import Sequence
from typing import Protocol

Figures = dict[tuple[str, ...], float]
"""By the values of the labels asked for. A label that a series lacks has the value ""."""


class MetricSource(Protocol):
    """Sums a metric over the site's processes and over every label but those in `by`.

    A metric is named as it is exposed, so a counter's name ends in `_total`. One that no process
    exposes gives no figures. A failure raises Unavailable.
    """

    async def values(self, metric: str, by: Sequence[str] = ()) -> Figures:
        """The latest values. A process that is down adds nothing."""

    async def snapshot(self, metrics: Sequence[str], by: Sequence[str] = ()) -> dict[str, Figures]:
        """As `values` for each, all from the same reading of each process."""

    async def rates(self, metric: str, window_s: float, by: Sequence[str] = ()) -> Figures:
        """A counter's increase per second over the last `window_s`, across restarts.

        A series gives nothing until it has been read twice.
        """

    async def check(self) -> None:
        """Raises Unavailable, with the cause and the remedy, unless the source has this site."""

    async def close(self) -> None: ...
