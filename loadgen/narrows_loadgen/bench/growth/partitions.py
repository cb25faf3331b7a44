"""A longer history: more partitions at a site, and as many replicas at its parent."""

import time
from collections.abc import Iterator

from narrows.model.coverage import Position
from narrows_loadgen.bench.growth import history
from narrows_loadgen.bench.growth.history import SECONDS, TEMPERATURES
from narrows_loadgen.bench.growth.probe import (
    STREAM,
    Figure,
    get_ms,
    median_ms,
    query_ms,
    since,
    stalls,
    usage_of,
    write,
)
from narrows_loadgen.fleet import Fleet, Site

_RECENT = 6
# So long that nothing expires.
_RETENTION = {"stream": STREAM, "mode": "expire", "after": "36500d"}


def measure(fleet: Fleet, partitions: int, rest_s: float = 10, more: int = 50) -> Iterator[Figure]:
    cloud, plant = history.lay_out(fleet, partitions)
    yield Figure("Starting, s", median_ms(plant.restart, runs=1) / 1000, grows=True)
    rule = f"{plant.url}/v1/resources/retention/{STREAM}"
    plant.http.put(rule, json=_RETENTION).raise_for_status()
    yield from _at_rest(plant, "At rest", rest_s)
    with usage_of(plant) as usage:
        for number in range(partitions, partitions + more):
            write(plant, history.rows_of(number))
            plant.client.flush()
    yield Figure("Sealing one more, CPU-ms", 1000 * usage.cpu_s / more)
    total = partitions + more
    recent = f"SELECT avg(temperature) FROM {STREAM} WHERE {since((total - _RECENT) * SECONDS)}"
    mean = [TEMPERATURES.mean()]
    yield Figure("The mean of the last minute, ms", query_ms(plant, recent, mean))
    latest = f"SELECT machine, arg_max(temperature, time) FROM {STREAM} GROUP BY 1 ORDER BY 1"
    yield Figure("Each machine's last value, ms", query_ms(plant, latest, TEMPERATURES[-1]))
    yield Figure("The end of the change feed, ms", _feed_ms(plant, total))
    yield Figure("Its metrics, ms", get_ms(plant, "/metrics"))

    cloud.restart(replication="ship-only")
    yield from _at_rest(cloud, "The parent at rest", rest_s)
    yield Figure("The last minute, asked at the parent, ms", query_ms(cloud, recent, mean))
    pin = f"{cloud.url}/v1/resources/pin/{STREAM}"
    with usage_of(cloud) as above, usage_of(plant) as below:
        cloud.http.put(pin, json={"stream": STREAM}).raise_for_status()
        history.await_copies(cloud, total)
    yield Figure("Copying one more, CPU-ms at both", 1000 * (above.cpu_s + below.cpu_s) / more)
    yield Figure("The last minute, from the replicas, ms", query_ms(cloud, recent, mean))
    cloud.stop()

    every = f"SELECT count(temperature) FROM {STREAM}"
    with usage_of(plant) as usage, stalls(plant) as waits:
        count = [total * TEMPERATURES.size]
        yield Figure("Reading them all, s", query_ms(plant, every, count, 1) / 1000, grows=True)
        yield Figure("Listing them, ms", get_ms(plant, "/v1/partitions", runs=1), grows=True)
    yield Figure("Peak during those two, MB", usage.peak_bytes / 1e6, grows=True)
    yield Figure("The longest that /healthz waits meanwhile, ms", max(waits))


def _at_rest(site: Site, title: str, rest_s: float) -> Iterator[Figure]:
    with usage_of(site) as usage:
        time.sleep(rest_s)
    yield Figure(f"{title}, MB", usage.peak_bytes / 1e6, grows=True)
    yield Figure(f"{title}, % of a core", 100 * usage.cpu_s / usage.wall_s)


def _feed_ms(site: Site, seq: int) -> float:
    """For the last commit's rows."""
    rows = history.rows_of(seq - 1)
    epoch = Position.parse(site.client.write(STREAM, rows[:1])["position"] or "").epoch
    return get_ms(site, f"/v1/streams/{STREAM}/changes", {"after": f"{epoch}-{seq - 1}"})
