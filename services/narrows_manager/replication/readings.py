"""The figures that steer replication, as the site's metrics give them."""

import asyncio
import math
from collections.abc import Sequence

from narrows.algorithms.replication.steering import Budget, Link, Storage
from narrows.backends.metrics import MetricSource
from narrows.model.errors import Unavailable


async def read_storage(source: MetricSource, min_free_bytes: int) -> Storage:
    """Raises Unavailable where the source lacks the datastore."""
    free, size, held, quota = await asyncio.gather(
        source.values("narrows_disk_free_bytes", ["service"]),
        source.values("narrows_disk_size_bytes", ["service"]),
        source.values("narrows_replica_bytes"),
        source.values("narrows_replica_quota_bytes"),
    )
    if (datastore := ("datastore",)) not in free.keys() & size.keys():
        raise Unavailable("the datastore's metrics are missing")
    return Storage(
        # The datastore stops copying at twice the floor for writes.
        spare_bytes=free[datastore] - 2 * min_free_bytes,
        disk_bytes=size[datastore],
        quota_used=held.get((), 0) / (quota.get(()) or math.inf),
    )


async def read_links(
    source: MetricSource, children: Sequence[str], window_s: float
) -> dict[str, Link]:
    """Of those `children` that the source knows. One that has just joined may be missing."""
    by_period = ["site", "period"]
    unmetered, limits, rates, budgets, used, lasts = await asyncio.gather(
        source.values("narrows_link_unmetered", ["site"]),
        source.values("narrows_link_rate_limit_bytes_per_second", ["site"]),
        source.rates("narrows_link_bytes_total", window_s, ["site", "direction"]),
        source.values("narrows_link_budget_bytes", by_period),
        source.values("narrows_link_budget_used_bytes", by_period),
        source.values("narrows_link_budget_lasts_seconds", by_period),
    )

    def link(child: str) -> Link:
        ways = [rates[key] for way in ("up", "down") if (key := (child, way)) in rates]
        return Link(
            unmetered=bool(unmetered[child,]),
            bytes_per_s=max(ways, default=None),
            limit_bytes_per_s=limits.get((child,)),
            budgets=tuple(
                Budget(used.get(key, 0) / budgets[key], lasts.get(key, math.inf) < math.inf)
                for period in ("day", "month")
                if budgets.get(key := (child, period))
            ),
        )

    return {child: link(child) for child in children if (child,) in unmetered}
