"""The built-in workload: ten equal streams, of which an analyst reads one and a dashboard one."""

from datetime import UTC, datetime

from narrows_loadgen.demo.workload import PLANTS, Round, Workload, Write
from narrows_loadgen.plant import START_S, TAGS, Plant, line_protocol

STREAMS = tuple(f"hall_{n:02}" for n in range(1, 11))
ANALYSED, WATCHED = STREAMS[:2]
MACHINES = 10
ROUNDS = 6
# A site's default for sealing.
ROUND_S = 300


def simulated_workload() -> Workload:
    halls = {
        (plant, stream): Plant(MACHINES, seed=(p, s))
        for p, plant in enumerate(PLANTS)
        for s, stream in enumerate(STREAMS)
    }
    rounds = []
    for n in range(ROUNDS):
        writes = []
        for (plant, stream), hall in halls.items():
            table = hall.advance(ROUND_S)
            writes.append(Write(plant, stream, table, TAGS, line_protocol(stream, table)))
        rounds.append(Round(writes, _dashboard(START_S + n * ROUND_S) + _analysis(n)))
    return Workload(rounds, ANALYSED, WATCHED, as_lines=True)


def _dashboard(since_s: int) -> list[str]:
    """The same three panels at every refresh."""
    recent = f"time >= '{datetime.fromtimestamp(since_s, UTC).isoformat()}'"
    return [
        f"SELECT _site, time_bucket(INTERVAL 1 MINUTE, time) AS minute, avg(temperature) AS mean, "
        f"max(vibration) AS peak FROM {WATCHED} GROUP BY ALL",
        f"SELECT _site, machine, arg_max(status, time) AS status, arg_max(speed, time) AS speed "
        f"FROM {WATCHED} WHERE {recent} GROUP BY ALL",
        f"SELECT _site, count(*) FILTER (status = 2) AS fault_seconds, avg(current) AS current "
        f"FROM {WATCHED} WHERE {recent} GROUP BY ALL",
    ]


def _analysis(n: int) -> list[str]:
    """Questions that need the raw rows of all history. No two rounds ask the same."""
    fields = ("vibration", "temperature", "pressure", "current", "speed", "flow")
    a, b, c, d = (fields[(n + step) % len(fields)] for step in range(4))
    by_machine = "PARTITION BY _site, machine ORDER BY time"
    return [
        f"SELECT _site, model, median({a}) AS median, quantile_cont({a}, 0.99) AS p99 "
        f"FROM {ANALYSED} GROUP BY ALL",
        f"SELECT _site, machine, max(abs(step)) AS largest_step FROM (SELECT _site, machine, "
        f"{b} - lag({b}) OVER ({by_machine}) AS step FROM {ANALYSED}) GROUP BY ALL",
        f"SELECT _site, machine, corr({c}, later) AS correlation FROM (SELECT _site, machine, {c}, "
        f"lead({d}, 30) OVER ({by_machine}) AS later FROM {ANALYSED}) GROUP BY ALL",
        f"SELECT * FROM {ANALYSED} WHERE machine = 'machine-{n:04}'",
    ]
