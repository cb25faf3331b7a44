"""Runs one scenario on a real site, with a pipeline for each policy, and records each second."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from narrows.model.errors import NarrowsError
from narrows_loadgen.fleet import Site
from narrows_loadgen.processes import wait_until

LINES_PER_S, WORDS_A_LINE = 40, 20

_WRITES_PER_S, _VOCABULARY = 10, 3000
_START_WITHIN_S = 4, 15, 60
"""For each pipeline, at each try."""


class Phases(NamedTuple):
    """In seconds."""

    before: int
    slow: int
    after: int


@dataclass
class Trace:
    """Each list has a value for each second. Rows are words."""

    output: list[float] = field(default_factory=list)
    latency_s: list[float] = field(default_factory=list)
    queued_s: list[float] = field(default_factory=list)
    dropped: list[float] = field(default_factory=list)
    wasted_s: list[float] = field(default_factory=list)
    planned: list[dict[str, float]] = field(default_factory=list)


def pipeline(policy: str, slow: str, during: tuple[float, float], stream: str) -> dict[str, Any]:
    """Each stage's work is a pause, as in the thesis. The slow one's first task takes double."""

    def stage(name: str, ms: float, parallel: int, **more: str) -> dict[str, Any]:
        params = {"ms": ms, "column": f"{name}_at"}
        params |= {"slow": 0, "during": during} if name == slow else {}
        return {name: {"python": "pause", "params": params, "parallel": parallel, **more}}

    boxes = {
        "lines": {"source": stream, "columns": {"line": "varchar"}},
        **stage("split", 3, 3),
        "words": {"flat_map": {"word": "string_split(line, ' ')"}, "parallel": 3},
        **stage("map", 3, 3),
        **stage("reduce", 3, 3, by="word"),
        **stage("sink", 1, 1),
    }
    output = {"stream": f"{stream}_{policy}", "columns": ["word", "sink_at"]}
    spec = {"boxes": boxes, "outputs": {"out": output}, "optimise": False}
    return spec | {"shedding": policy}


def run(site: Site, slow: str, policies: Sequence[str], phases: Phases) -> dict[str, Trace]:
    """The pipelines read one stream side by side. Their work is sleep, so they hardly compete."""
    url, stream = f"{site.url_of('analytics')}/v1/pipelines", f"slow_{slow}"

    def statuses() -> dict[str, Any]:
        return {policy: site.http.get(f"{url}/{policy}").json()["status"] for policy in policies}

    # The pipelines are told when to slow down, so their start has to be foreseen.
    for allowance_s in _START_WITHIN_S:
        start = int(time.time()) + allowance_s * len(policies)
        during = start + phases.before, start + phases.before + phases.slow
        for policy in policies:
            spec = pipeline(policy, slow, during, stream)
            site.http.put(f"{url}/{policy}", json=spec).raise_for_status()
        wait_until(lambda: all(one["running"] for one in statuses().values()), 60, site.log)
        if time.time() < start:
            break
    else:
        raise NarrowsError("The pipelines take too long to start. Use a quieter machine.")
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(_write, site, stream, start, sum(phases))
        seen = [statuses() for _ in _ticks(start, sum(phases) + 1, 1)]
        writing.result()
    traces = {policy: _trace([each[policy] for each in seen]) for policy in policies}
    time.sleep(1)
    for policy, trace in traces.items():
        site.http.delete(f"{url}/{policy}").raise_for_status()
        _add_results(site, f"{stream}_{policy}", start, trace)
    return traces


def _ticks(start: float, count: int, per_s: float) -> Iterator[int]:
    for number in range(count):
        time.sleep(max(0, start + number / per_s - time.time()))
        yield number


def _write(site: Site, stream: str, start: float, seconds: int) -> None:
    random, shape = np.random.default_rng(0), (LINES_PER_S // _WRITES_PER_S, WORDS_A_LINE)
    for _ in _ticks(start, seconds * _WRITES_PER_S, _WRITES_PER_S):
        lines = random.integers(_VOCABULARY, size=shape).astype(str)
        rows = [{"line": " ".join(line)} for line in lines]
        site.http.post(f"{site.url}/v1/streams/{stream}/rows", json=rows).raise_for_status()


def _trace(statuses: Sequence[dict[str, Any]]) -> Trace:
    trace, before = Trace(), Counter[str]()
    for status in statuses[1:]:
        totals = Counter[str]()
        for task in status["tasks"]:
            is_of_lines = task["task"] in ("lines", "split", "words")
            totals["dropped"] += task["dropped"] * (WORDS_A_LINE if is_of_lines else 1)
            totals["wasted"] += task["wasted_s"]
        trace.dropped.append(totals["dropped"] - before["dropped"])
        trace.wasted_s.append(totals["wasted"] - before["wasted"])
        trace.queued_s.append(max(task["queued_s"] for task in status["tasks"]))
        trace.planned.append((status["drops"] or {"keep": {}})["keep"])
        before = totals
    return trace


def _add_results(site: Site, stream: str, start: int, trace: Trace) -> None:
    """From the rows that were stored: a line's arrival, and when the sink ended with its word."""
    sql = (
        f"SELECT floor(epoch(sink_at))::BIGINT - {start}, count(*), "
        f'avg(epoch(sink_at) - epoch(time)) FROM "{stream}" GROUP BY 1'
    )
    found = {second: figures for second, *figures in site.client.query(sql)["rows"]}
    for second in range(len(trace.dropped)):
        rows, latency_s = found.get(second, (0, np.nan))
        trace.output.append(rows)
        trace.latency_s.append(latency_s)
