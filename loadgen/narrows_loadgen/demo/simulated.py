"""The built-in workload: ten equal streams, of which an analyst reads one and a dashboard one."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from narrows_loadgen.demo.workload import PLANTS, Round, Workload, Write
from narrows_loadgen.plant import START_S, TAGS, Plant, line_protocol

STREAMS = tuple(f"hall_{n:02}" for n in range(1, 11))
ANALYSED, WATCHED = STREAMS[:2]
MACHINES = 10
ROUNDS = 6
# A site's default for sealing.
ROUND_S = 300


def simulated_workload(
    plants: Sequence[str] = PLANTS,
    machines: int = MACHINES,
    analysis: Callable[[int], list[str]] | None = None,
) -> Workload:
    """`analysis` gives the analyst's queries in each round."""
    halls = {
        (plant, stream): Plant(machines, seed=(p, s))
        for p, plant in enumerate(plants)
        for s, stream in enumerate(STREAMS)
    }
    rounds = []
    for n in range(ROUNDS):
        writes = [next_write(*place, hall, ROUND_S) for place, hall in halls.items()]
        queries = _dashboard(START_S + n * ROUND_S) + (analysis or _analysis)(n)
        rounds.append(Round(writes, queries))
    return Workload(rounds, ANALYSED, WATCHED, as_lines=True)


def next_write(plant: str, stream: str, hall: Plant, seconds: int) -> Write:
    table = hall.advance(seconds)
    return Write(plant, stream, table, TAGS, line_protocol(stream, table))


def sql_time(seconds: int) -> str:
    return f"'{datetime.fromtimestamp(seconds, UTC).isoformat()}'"


def _dashboard(since_s: int) -> list[str]:
    """The same three panels at every refresh."""
    recent = f"time >= {sql_time(since_s)}"
    return [
        f"SELECT _site, time_bucket(INTERVAL 1 MINUTE, time) AS minute, avg(temperature) AS mean, "
        f"max(vibration) AS peak FROM {WATCHED} GROUP BY ALL",
        f"SELECT _site, machine, arg_max(status, time) AS status, arg_max(speed, time) AS speed "
        f"FROM {WATCHED} WHERE {recent} GROUP BY ALL",
        f"SELECT _site, count(*) FILTER (status = 2) AS fault_seconds, avg(current) AS current "
        f"FROM {WATCHED} WHERE {recent} GROUP BY ALL",
    ]


def _analysis(n: int) -> list[str]:
    """Questions about all history, most of which need its raw rows. No two rounds ask the same."""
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
