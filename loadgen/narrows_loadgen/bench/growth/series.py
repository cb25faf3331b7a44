"""More machines, which each report a few times, all at the same moments."""

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from narrows_loadgen.bench.growth.probe import PATIENT, STREAM, Figure, post, query_ms, usage_of
from narrows_loadgen.fleet import Fleet
from narrows_loadgen.plant import Plant, line_protocol

_REPORTS = 3
_LINES_PER_REQUEST = 10_000


def measure(fleet: Fleet, series: int) -> Iterator[Figure]:
    site, plant = fleet.start("plant", **PATIENT), Plant(series)
    reports = [plant.advance(1) for _ in range(_REPORTS)]
    with usage_of(site) as usage:
        for report in reports:
            for first in range(0, series, _LINES_PER_REQUEST):
                lines = line_protocol(STREAM, report[first : first + _LINES_PER_REQUEST])
                post(site, "/write", content=lines)
        site.client.flush()
    yield Figure("Writing them as line protocol, CPU-s", usage.cpu_s, grows=True)
    yield Figure("Peak while writing, MB", usage.peak_bytes / 1e6)

    known = np.stack([np.asarray(report["temperature"]) for report in reports])
    by_name = np.asarray(pc.sort_indices(reports[0]["machine"]))
    one = f"SELECT temperature FROM {STREAM} WHERE machine = 'machine-0007' ORDER BY time"
    yield Figure("One machine's rows, ms", query_ms(site, one, known[:, 7]))
    count = f"SELECT count(DISTINCT machine) FROM {STREAM}"
    latest = f"SELECT machine, arg_max(temperature, time) FROM {STREAM} GROUP BY 1 ORDER BY 1"
    top = f"SELECT machine, max(temperature) AS t FROM {STREAM} GROUP BY 1 ORDER BY t DESC LIMIT 10"
    with usage_of(site) as usage:
        for title, sql, right in (
            ("Counting the machines, ms", count, [series]),
            ("Each machine's last value, ms", latest, known[-1, by_name]),
            ("The ten hottest, ms", top, np.sort(known.max(axis=0))[:-11:-1]),
        ):
            yield Figure(title, query_ms(site, sql, right, runs=3), grows=True)
    yield Figure("Peak while querying, MB", usage.peak_bytes / 1e6, grows=True)
