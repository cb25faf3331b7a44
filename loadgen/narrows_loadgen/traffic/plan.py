"""What one run is asked to do."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Target:
    url: str
    token: str | None = field(repr=False)


@dataclass(frozen=True)
class Plan:
    workload: str
    stream: str
    writes: list[Target]
    reads: Target | None
    ca: str | None
    seed: int
    rate: int
    """Rows a second, to each site."""
    query_rate: float
    duration_s: int | None
    rows: int | None
    backfill_s: int
    start_s: int | None
    """The time of the first paced row; None for the wall clock's."""
    wait_s: int
    """How long a URL may stay silent before the run begins."""

    @property
    def paced_rows(self) -> int | None:
        """What each site is to get after its history; None if the run has no end."""
        by_time = None if self.duration_s is None else self.duration_s * self.rate
        return min((rows for rows in (by_time, self.rows) if rows is not None), default=None)

    @property
    def span_s(self) -> float | None:
        """How long the paced part is to take; None if the run has no end."""
        return None if self.paced_rows is None else self.paced_rows / self.rate
