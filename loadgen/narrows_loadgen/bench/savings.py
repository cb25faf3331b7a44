"""What the link carries with default settings, on workloads where little needs to cross it."""

from dataclasses import dataclass
from pathlib import Path

from narrows.model.errors import NarrowsError
from narrows_loadgen.demo.oracle import Oracle
from narrows_loadgen.demo.run import Outcome, Run
from narrows_loadgen.demo.simulated import (
    ANALYSED,
    ROUND_S,
    WATCHED,
    next_write,
    simulated_workload,
    sql_time,
)
from narrows_loadgen.demo.workload import Round, Workload
from narrows_loadgen.fleet import Fleet
from narrows_loadgen.plant import START_S, Plant

_PLANT = "plant"
_HOUR_S, _MINUTE_S = 3600, 60
# More than an hour, and no whole number of minutes, so both edges of the window cut a group.
_HEAD_START_S = 77


@dataclass(frozen=True)
class TenStreams:
    machines: int
    rows: int
    forwarding_bytes: int
    socket_bytes: int
    meter_by_purpose: dict[str, int]
    replicated_rows: dict[str, int]


@dataclass(frozen=True)
class Dashboard:
    machines: int
    first_bytes: int
    unsealed_bytes: int
    """A refresh, with all that crossed the link while its minute was written."""
    sealed_bytes: int


def ten_streams(folder: Path, machines: int) -> TenStreams:
    """An analyst reads two fields of one stream raw, a dashboard another, and nobody the rest."""
    workload = simulated_workload([_PLANT], machines, _two_fields)
    outcome = _play(folder, workload)
    return TenStreams(
        machines,
        sum(len(write.table) for write in workload.writes()),
        workload.forwarding_bytes(),
        outcome.socket_bytes,
        outcome.meter_by_purpose,
        outcome.replicated_rows,
    )


def dashboard(folder: Path, machines: int) -> Dashboard:
    """A panel by machine and minute over the last hour: at first, and after each of two minutes."""
    hall, now_s, rounds = Plant(machines), START_S, []
    history = [_HEAD_START_S] + [ROUND_S] * (_HOUR_S // ROUND_S)
    for spans, sealed in (history, True), ([_MINUTE_S], False), ([_MINUTE_S], True):
        now_s += sum(spans)
        panel = (
            "SELECT machine, time_bucket(INTERVAL 1 MINUTE, time) AS minute, "
            f"avg(temperature) AS mean, max(vibration) AS peak FROM {WATCHED} "
            f"WHERE time >= {sql_time(now_s - _HOUR_S)} AND time < {sql_time(now_s)} GROUP BY ALL"
        )
        writes = [next_write(_PLANT, WATCHED, hall, seconds) for seconds in spans]
        rounds.append(Round(writes, [panel], sealed))
    outcome = _play(folder, Workload(rounds, WATCHED, WATCHED, as_lines=True))
    asking, writing = outcome.bytes_while_asking, outcome.bytes_while_writing
    return Dashboard(machines, asking[0], writing[1] + asking[1], writing[2] + asking[2])


def _two_fields(n: int) -> list[str]:
    """Questions that need raw rows, mostly of all history. No two are the same."""
    a, b = ("temperature", "vibration")[:: -1 if n % 2 else 1]
    by_machine = "PARTITION BY machine ORDER BY time"
    return [
        f"SELECT model, median({a}) AS median, quantile_cont({b}, 0.9{n}) AS high "
        f"FROM {ANALYSED} GROUP BY ALL",
        f"SELECT machine, max(abs(step)) AS largest_step FROM (SELECT machine, "
        f"{a} - lag({a}, {n + 1}) OVER ({by_machine}) AS step FROM {ANALYSED}) GROUP BY ALL",
        f"SELECT machine, corr({a}, later) AS correlation FROM (SELECT machine, {a}, "
        f"lead({b}, {30 + n}) OVER ({by_machine}) AS later FROM {ANALYSED}) GROUP BY ALL",
        f"SELECT time, {a}, {b} FROM {ANALYSED} WHERE machine = 'machine-{n:04}'",
    ]


def _play(folder: Path, workload: Workload) -> Outcome:
    with Fleet(folder) as fleet:
        run = Run(fleet, None, [_PLANT])
        outcome = run.play(workload, Oracle(workload))
    if outcome.wrong_answers:
        raise NarrowsError("\n".join(["Answers differ from DuckDB's.", *outcome.wrong_answers]))
    return outcome
